// RUN: not ascir-opt %s --split-input-file 2>&1 | filecheck %s

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %later is used before it is defined
  %r = torch.aten.relu(%later) : !torch.tensor<[4, 8], f32>
  %later = torch.aten.neg(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: %r is used before it is defined
  %r = torch.aten.relu(%r) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = torch.aten.neg(%x) : !torch.tensor<[4, 8], f32>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: SSA value %r is already defined
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.reul: unknown operation, and it has no 'torch.schema' attribute; did you mean 'torch.aten.relu'?
  %r = torch.aten.reul(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: unknown operation 'npu.atention'; did you mean 'npu.attention'?
  %r = npu.atention(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.demo.scale: unknown operation, and it has no 'torch.schema' attribute; did you mean 'torch.aten.q_scale'?
  %r = torch.demo.scale(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.demo.scale: its schema is malformed: expected 'namespace::name(arguments) -> results'
  %r = torch.demo.scale(%x) attributes {torch.schema = #torch.literal<"scale">} : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.demo.scale: its schema is that of demo.shift
  %r = torch.demo.scale(%x) attributes {torch.schema = #torch.literal<"demo::shift(Tensor x) -> Tensor">} : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: has no argument 'dims'; did you mean 'dim'?
  %r = torch.aten.cat([%x], dims=1) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: argument 'dim' is given twice
  %r = torch.aten.cat([%x], 0, dim=0) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: takes at most 1 positional arguments
  %r = torch.aten.relu(%x, %x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: '_' belongs to the generic form; name the value
  %r = torch.aten.relu(_) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: Expected ',' or ']'
  %r = torch.aten.cat([%x %x]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: unknown element type 'float32'
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 8], float32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: a size is negative; give an unknown size a name
  %r = torch.aten.relu(%x) : !torch.tensor<[-1, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected a value
  %r = torch.aten.relu(%x) : !torch.tensor<[?, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: expected a size, found 1.5
  %r = torch.aten.relu(%x) : !torch.tensor<[1.5, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: a size is divided by zero
  %r = torch.aten.relu(%x) : !torch.tensor<[floordiv(n, 0), 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: unknown function 'sqrt' for these operands
  %r = torch.aten.relu(%x) : !torch.tensor<[sqrt(n, 2), 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = torch.aten.relu(%x) : !undefined
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: undefined symbol alias '!undefined'
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: this is IR from torch-mlir, {{.*}} give the .pt2
  %r = torch.aten.relu(%x) : !torch.vtensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: Operation has 1 results, but was given 2 to bind.
  %r, %t = torch.aten.relu(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: 'torch.load' is neither a size nor a known constant
  %r = torch.constant(torch.load) : !torch.object
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: the string is not valid UTF-8
  %r = torch.constant("\FF") : !torch.object
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: End of file reached before closing string literal.
  %r = torch.constant("open) : !torch.object
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: a literal nests more than 32 deep
  %r = torch.constant([[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]) : !torch.object
  func.return
}
