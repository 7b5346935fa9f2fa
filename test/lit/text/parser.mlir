// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// Text that is no IR is refused with its place.

!x = !torch.tensor<[4, 8], f32>
func.func @use_before_definition(%x: !x) {
  // expected-error @below {{%later is used before it is defined}}
  %r = torch.aten.relu(%later) : !x
  %later = torch.aten.neg(%x) : !x
  func.return
}

// -----

func.func @use_of_itself() {
  // expected-error @below {{%r is used before it is defined}}
  %r = torch.aten.relu(%r) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @redefinition(%x: !x) {
  %r = torch.aten.neg(%x) : !x
  // expected-error @below {{SSA value %r is already defined}}
  %r = torch.aten.relu(%x) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @misspelt_operator(%x: !x) {
  // expected-error @below {{torch.aten.reul: unknown operation, and it has no 'torch.schema' attribute; did you mean 'torch.aten.relu'?}}
  %r = torch.aten.reul(%x) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @misspelt_operation(%x: !x) {
  // expected-error @below {{unknown operation 'npu.atention'; did you mean 'npu.attention'?}}
  %r = npu.atention(%x) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_schema(%x: !x) {
  // expected-error @below {{torch.demo.scale: unknown operation, and it has no 'torch.schema' attribute; did you mean 'torch.aten.q_scale'?}}
  %r = torch.demo.scale(%x) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @malformed_schema(%x: !x) {
  // expected-error @below {{torch.demo.scale: its schema is malformed: expected 'namespace::name(arguments) -> results'}}
  %r = torch.demo.scale(%x) attributes {torch.schema = #torch.literal<"scale">} : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @schema_of_another(%x: !x) {
  // expected-error @below {{torch.demo.scale: its schema is that of demo.shift}}
  %r = torch.demo.scale(%x) attributes {torch.schema = #torch.literal<"demo::shift(Tensor x) -> Tensor">} : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @misspelt_argument(%x: !x) {
  // expected-error @below {{torch.aten.cat: has no argument 'dims'; did you mean 'dim'?}}
  %r = torch.aten.cat([%x], dims=1) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @repeated_argument(%x: !x) {
  // expected-error @below {{torch.aten.cat: argument 'dim' is given twice}}
  %r = torch.aten.cat([%x], 0, dim=0) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @too_many_arguments(%x: !x) {
  // expected-error @below {{torch.aten.relu: takes at most 1 positional arguments}}
  %r = torch.aten.relu(%x, %x) : !x
  func.return
}

// -----

func.func @slot_in_custom_form() {
  // expected-error @below {{'_' belongs to the generic form; name the value}}
  %r = torch.aten.relu(_) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @missing_comma(%x: !x) {
  // expected-error @below {{Expected ',' or ']'}}
  %r = torch.aten.cat([%x %x]) : !x
  func.return
}

// -----

func.func @unknown_dtype(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{unknown element type 'float32'}}
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 8], float32>
  func.return
}

// -----

func.func @negative_size(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{a size is negative; give an unknown size a name}}
  %r = torch.aten.relu(%x) : !torch.tensor<[-1, 8], f32>
  func.return
}

// -----

func.func @unnamed_size(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{expected a value}}
  %r = torch.aten.relu(%x) : !torch.tensor<[?, 8], f32>
  func.return
}

// -----

func.func @fractional_size(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{expected a size, found 1.5}}
  %r = torch.aten.relu(%x) : !torch.tensor<[1.5, 8], f32>
  func.return
}

// -----

func.func @division_by_zero(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{a size is divided by zero}}
  %r = torch.aten.relu(%x) : !torch.tensor<[floordiv(n, 0), 8], f32>
  func.return
}

// -----

func.func @unknown_size_function(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{unknown function 'sqrt' for these operands}}
  %r = torch.aten.relu(%x) : !torch.tensor<[sqrt(n, 2), 8], f32>
  func.return
}

// -----

func.func @undefined_alias(%x: !torch.tensor<[4, 8], f32>) {
  %r = torch.aten.relu(%x) : !undefined
  // expected-error @below {{undefined symbol alias '!undefined'}}
  func.return
}

// -----

func.func @torch_mlir(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @unknown {{this is IR from torch-mlir, whose torch dialect is not ascir's}}
  %r = torch.aten.relu(%x) : !torch.vtensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @too_many_names(%x: !x) {
  // expected-error @below {{Operation has 1 results, but was given 2 to bind.}}
  %r, %t = torch.aten.relu(%x) : !x
  func.return
}

// -----

func.func @unknown_constant() {
  // expected-error @below {{'torch.load' is neither a size nor a known constant}}
  %r = torch.constant(torch.load) : !torch.object
  func.return
}

// -----

func.func @bad_utf8() {
  // expected-error @below {{the string is not valid UTF-8}}
  %r = torch.constant("\FF") : !torch.object
  func.return
}

// -----

func.func @open_string() {
  // expected-error @below {{End of file reached before closing string literal.}}
  %r = torch.constant("open) : !torch.object
  func.return
}

// -----

func.func @deep_literal() {
  // expected-error @below {{a literal nests more than 32 deep}}
  %r = torch.constant([[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]) : !torch.object
  func.return
}

// -----

func.func @value_without_a_name() {
  // expected-error @below {{expected a name after '%'}}
  %r = torch.aten.relu(%) : !torch.tensor<[4], f32>
  func.return
}

// -----

func.func @unknown_escape() {
  // expected-error @below {{unknown escape; write a backslash as \\}}
  %r = torch.constant("C:\models") : !torch.object
  func.return
}

// -----

func.func @full_width_comma() {
  // expected-error @below {{Unexpected character: U+FF0C FULLWIDTH COMMA}}
  %r = torch.constant([1，2]) : !torch.object
  func.return
}

// -----

// expected-error @below {{the IR holds no tensor data; weights are arguments}}
func.func @tensor_data() attributes {data = dense<0> : tensor<4xi32>} {
  func.return
}

// -----

// expected-error @below {{the number of elements does not fit in 64 bits}}
func.func @too_many_elements(%x: !torch.tensor<[4294967296, 4294967296], f32>) {
  func.return
}
