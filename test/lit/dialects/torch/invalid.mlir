// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// A call is held against its schema and its operands' shapes, and a function against its attributes.

func.func @missing_argument() {
  // expected-error @below {{torch.aten.relu: argument 'self' is missing}}
  %r = torch.aten.relu() : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @too_few_names(%x: !x) {
  // expected-error @below {{Operation has 2 results, but was given 1 to bind.}}
  %r = torch.aten.relu(%x) : !x, !x
  func.return
}

// -----

func.func @number_result(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{torch.aten.relu: a result is no tensor}}
  %r = torch.aten.relu(%x) : !torch.int
  func.return
}

// -----

func.func @wrong_shape(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{torch.aten.relu: the result has shape [4, 8], not [4, 9]}}
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 9], f32>
  func.return
}

// -----

func.func @string_for_a_tensor() {
  // expected-error @below {{torch.aten.relu: argument 'self' is not a Tensor}}
  %r = torch.aten.relu("x") : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @tensor_for_a_list(%x: !x) {
  // expected-error @below {{torch.aten.cat: argument 'tensors' is not a Tensor[]}}
  %r = torch.aten.cat(%x) : !x
  func.return
}

// -----

func.func @empty_cat() {
  // expected-error @below {{torch.aten.cat: there is nothing to concatenate}}
  %r = torch.aten.cat([]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @uneven_cat(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{torch.aten.cat: the operands differ on an axis other than 1}}
  %r = torch.aten.cat([%x, %w], dim=1) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @axis_out_of_range(%x: !x) {
  // expected-error @below {{torch.aten.cat: axis 2 is out of range for rank 2}}
  %r = torch.aten.cat([%x, %x], dim=2) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @uneven_stack(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{torch.aten.stack: the operands do not have one shape}}
  %r = torch.aten.stack([%x, %w]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_broadcast(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{torch.aten.add.Tensor: shapes [4, 8] and [8, 8] do not broadcast}}
  %r = torch.aten.add.Tensor(%x, %w) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @inner_sizes(%x: !x) {
  // expected-error @below {{torch.aten.mm: [4, 8] cannot be multiplied by [4, 8]}}
  %r = torch.aten.mm(%x, %x) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @number_for_a_matrix(%x: !x) {
  // expected-error @below {{torch.aten.mm: argument 'mat2' is not a tensor}}
  %r = torch.aten.mm(%x, 2) : !x
  func.return
}

// -----

func.func @number_as_self() {
  // expected-error @below {{torch.aten.narrow: argument 'self' is not a Tensor}}
  %r = torch.aten.narrow(1, 1, 0, 8) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @int_as_self(%n: !torch.int) {
  // expected-error @below {{torch.aten.t: argument 'self' is not a Tensor}}
  %r = torch.aten.t(%n) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @number_as_mask(%x: !x) {
  // expected-error @below {{torch.aten.masked_fill.Scalar: argument 'mask' is not a Tensor}}
  %r = torch.aten.masked_fill.Scalar(%x, true, 0) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @dtype_as_a_size(%x: !x) {
  // expected-error @below {{torch.aten.slice.Tensor: argument 'end' is not a SymInt?}}
  %r = torch.aten.slice.Tensor(%x, dim=1, end=i64) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @zero_step(%x: !x) {
  // expected-error @below {{torch.aten.slice.Tensor: the step is not positive}}
  %r = torch.aten.slice.Tensor(%x, step=0) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @index_out_of_range(%x: !x) {
  // expected-error @below {{torch.aten.select.int: index 4 is out of range for size 4}}
  %r = torch.aten.select.int(%x, 0, 4) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @repeated_axis(%x: !x) {
  // expected-error @below {{torch.aten.permute: [0, 0] is not a permutation of 2 axes}}
  %r = torch.aten.permute(%x, [0, 0]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @dtype_in_a_shape(%x: !x) {
  // expected-error @below {{torch.aten.reshape: argument 'shape' is not a SymInt[]}}
  %r = torch.aten.reshape(%x, [4, f32]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @element_count(%x: !x) {
  // expected-error @below {{torch.aten.reshape: [4, 8] does not have the elements of [4, 9]}}
  %r = torch.aten.reshape(%x, [4, 9]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @bad_expansion(%x: !x) {
  // expected-error @below {{torch.aten.expand: [4, 8] does not expand to [5, 8]}}
  %r = torch.aten.expand(%x, [5, 8]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @bad_order(%x: !x) {
  // expected-error @below {{torch.aten.relu: 'torch.order' is not a permutation of 2 axes}}
  %r = torch.aten.relu(%x) attributes {torch.order = #torch.literal<[0, 0]>} : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @bad_guards(%x: !x) {
  // expected-error @below {{torch.aten.relu: 'torch.guards' is not a list of sizes}}
  %r = torch.aten.relu(%x) attributes {torch.guards = #torch.literal<"x">} : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @attribute_is_no_literal(%x: !x) {
  // expected-error @below {{torch.aten.relu: 'torch.order' is not a #torch.literal}}
  %r = torch.aten.relu(%x) attributes {torch.order = 1} : !x
  func.return
}

// -----

func.func @tensor_constant() {
  // expected-error @below {{torch.constant: a constant is no tensor; weights are arguments}}
  %r = torch.constant(1) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @unknown_scalar_function() {
  // expected-error @below {{torch.scalar: unknown function; did you mean 'and'?}}
  %r = torch.scalar("ad", [1, 2]) : !torch.int
  func.return
}

// -----

func.func @scalar_arity() {
  // expected-error @below {{torch.scalar: 'add' takes 2 operands}}
  %r = torch.scalar("add", [1]) : !torch.int
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @missing_regions(%x: !x, %m: !torch.tensor<[4, 1], bool>) {
  // expected-error @below {{torch.higher_order.cond: names 2 regions but has 0}}
  %r = torch.higher_order.cond([%m, region, region, [%x]]) : !x
  func.return
}

// -----

func.func @no_yield() {
  // expected-error @below {{torch.higher_order.wrap: a region does not end in torch.yield}}
  %r = torch.higher_order.wrap([region]) {
    %c = torch.constant(1) : !torch.int
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @bad_keyword(%x: !x) {
  // expected-error @below {{torch.higher_order.wrap: a keyword is not a [name, value] pair}}
  %r = torch.higher_order.wrap([%x], keywords=[1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @captured_value(%x: !x) {
  %r = torch.higher_order.wrap([region]) {
    // expected-error @below {{torch.yield: an operand is used before it is defined}}
    torch.yield(%x)
  } : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @extra_operand(%x: !x) {
  // expected-error @below {{torch.aten.relu: has 2 operands for 1 slots}}
  %r = "torch.aten.relu"(%x, %x) <{self = #torch.literal<_>}> : (!x, !x) -> !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @property_is_no_literal(%x: !x) {
  // expected-error @below {{torch.aten.relu: 'self' is not a #torch.literal}}
  %r = "torch.aten.relu"(%x) <{self = 1}> : (!x) -> !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @misspelt_property(%x: !x) {
  // expected-error @below {{torch.aten.relu: has no argument 'slef'; did you mean 'self'?}}
  %r = "torch.aten.relu"(%x) <{slef = #torch.literal<_>}> : (!x) -> !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @cycle() {
  // expected-error @below {{torch.aten.relu: an operand is used before it is defined}}
  %r = "torch.aten.relu"(%r) <{self = #torch.literal<_>}> : (!x) -> !x
  func.return
}

// -----

func.func @early_return() {
  // expected-error @below {{func.return: it does not end its block}}
  func.return
  func.return
}

// -----

func.func @foreign_operation() {
  // expected-error @below {{builtin.unrealized_conversion_cast: ascir does not know this operation}}
  %x = builtin.unrealized_conversion_cast to !torch.int
  func.return
}

// -----

// expected-error @below {{func.func: i32 is not a torch type}}
func.func @foreign_type(%x: i32) {
  func.return
}

// -----

// expected-error @below {{func.func: it needs a body of one block}}
func.func private @declaration()

// -----

func.func @wrong_return_type(%x: !torch.int) -> !torch.float {
  // expected-error @below {{func.return: Expected arguments to have the same types as the function output types: expected [!torch.float], got [!torch.int]}}
  func.return %x : !torch.int
}

// -----

// expected-error @below {{func.func: it does not end in func.return}}
func.func @no_return() {
  %c = torch.constant(1) : !torch.int
}

// -----

// expected-error @below {{torch.constant: it is outside a function}}
%c = torch.constant(1) : !torch.int

// -----

// expected-error @below {{func.func: no input has the size 'n'}}
func.func @range_of_no_size() attributes {torch.ranges = #torch.literal<[["n", 0, 8]]>} {
  func.return
}

// -----

// expected-error @below {{func.func: an entry of 'torch.ranges' is not [name, lowest, highest]}}
func.func @bad_range() attributes {torch.ranges = #torch.literal<[1]>} {
  func.return
}

// -----

func.func @defined_twice() {
  func.return
}
// expected-error @below {{func.func: @defined_twice is defined twice}}
func.func @defined_twice() {
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @symbolic_axis(%x: !t) -> !t {
  // expected-error @below {{torch.aten.concat: argument 'dim' is not a int}}
  %c = torch.aten.concat([%x], dim=batch) : !t
  func.return %c : !t
}

// -----

!t = !torch.tensor<[4], f32>
func.func @number_among_tensors(%x: !t) -> !t {
  // expected-error @below {{torch.aten.concat: argument 'tensors' is not a Tensor[]}}
  %c = torch.aten.concat([1, %x]) : !t
  func.return %c : !t
}

// -----

!t = !torch.tensor<[], f32>
func.func @cat_of_scalars(%x: !t) {
  // expected-error @below {{torch.aten.cat: a tensor of rank 0 cannot be concatenated}}
  %r = torch.aten.cat([%x]) : !t
  func.return
}

// -----

!t = !torch.tensor<[], f32>
func.func @slice_of_a_scalar(%x: !t) {
  // expected-error @below {{torch.aten.slice.Tensor: a tensor of rank 0 has no axis}}
  %r = torch.aten.slice.Tensor(%x) : !t
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @mm_of_vectors(%x: !t) {
  // expected-error @below {{torch.aten.mm: the operands are not matrices}}
  %r = torch.aten.mm(%x, %x) : !t
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @attention_of_vectors(%q: !t) {
  // expected-error @below {{torch.aten.scaled_dot_product_attention: query, key and value need two axes or more}}
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @attention_depths(%q: !t, %k: !torch.tensor<[4, 4], f32>) {
  // expected-error @below {{torch.aten.scaled_dot_product_attention: the key does not fit the query and the value}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %q) : !t
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @result_count(%x: !t) {
  // expected-error @below {{torch.aten.relu: has 2 results, not 1}}
  %r:2 = torch.aten.relu(%x) : !t, !t
  func.return
}

// -----

func.func @bind_a_tensor(%x: !torch.tensor<[], i64>) {
  // expected-error @below {{torch.bind: it takes a number}}
  torch.bind(%x, n)
  func.return
}

// -----

func.func @bind_a_constant(%count: !torch.int) {
  // expected-error @below {{torch.bind: the size is not symbolic}}
  torch.bind(%count, 4)
  func.return
}

// -----

func.func @symbolic_lowest(%count: !torch.int) {
  // expected-error @below {{torch.bind: 'lowest' is not a constant}}
  torch.bind(%count, n, lowest=m)
  func.return
}

// -----

// expected-error @below {{func.func: the range of 'n' is empty}}
func.func @empty_range(%x: !torch.tensor<[n], f32>) attributes {torch.ranges = #torch.literal<[["n", 8, 2]]>} {
  func.return
}

// -----

// expected-error @below {{func.func: 'torch.ranges' is not a list}}
func.func @ranges_are_no_list() attributes {torch.ranges = #torch.literal<1>} {
  func.return
}

// -----

// expected-error @below {{func.func: an attribute holds '_' or 'region'}}
func.func @slot_in_an_attribute() attributes {note = #torch.literal<_>} {
  func.return
}

// -----

func.func @region_as_a_constant() {
  // expected-error @below {{torch.constant: it takes no region}}
  %r = torch.constant(region) : !torch.object
  func.return
}

// -----

func.func @way_out_of_torch_ops() {
  // expected-error @below {{torch.constant: aten.__class__ is no name for an operator}}
  %r = torch.constant(torch.ops.aten.__class__) : !torch.object
  func.return
}

// -----

func.func @needless_region() {
  // expected-error @below {{torch.constant: takes 0 regions}}
  %r = "torch.constant"() <{value = #torch.literal<1>}> ({^bb0:}) : () -> !torch.int
  func.return
}

// -----

func.func @region_without_a_block() {
  // expected-error @below {{torch.higher_order.wrap: a region needs one block}}
  "torch.higher_order.wrap"() <{arguments = #torch.literal<[region]>}> ({}) : () -> ()
  func.return
}

// -----

// expected-error @below {{func.func: the argument attributes are miscounted}}
"func.func"() <{sym_name = "extra_attributes", function_type = () -> (), arg_attrs = [{}]}> ({
  func.return
}) : () -> ()
