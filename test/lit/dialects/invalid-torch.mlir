// RUN: not ascir-opt %s --split-input-file 2>&1 | filecheck %s

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: argument 'self' is missing
  %r = torch.aten.relu() : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: Operation has 2 results, but was given 1 to bind.
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 8], f32>, !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: a result is no tensor
  %r = torch.aten.relu(%x) : !torch.int
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: the result has shape [4, 8], not [4, 9]
  %r = torch.aten.relu(%x) : !torch.tensor<[4, 9], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: argument 'self' is not a Tensor
  %r = torch.aten.relu("x") : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: argument 'tensors' is not a Tensor[]
  %r = torch.aten.cat(%x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: there is nothing to concatenate
  %r = torch.aten.cat([]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: the operands differ on an axis other than 1
  %r = torch.aten.cat([%x, %w], dim=1) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.cat: axis 2 is out of range for rank 2
  %r = torch.aten.cat([%x, %x], dim=2) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.stack: the operands do not have one shape
  %r = torch.aten.stack([%x, %w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.add.Tensor: shapes [4, 8] and [8, 8] do not broadcast
  %r = torch.aten.add.Tensor(%x, %w) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.mm: [4, 8] cannot be multiplied by [4, 8]
  %r = torch.aten.mm(%x, %x) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.mm: argument 'mat2' is not a tensor
  %r = torch.aten.mm(%x, 2) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.narrow: argument 'self' is not a Tensor
  %r = torch.aten.narrow(1, 1, 0, 8) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%n: !torch.int) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.t: argument 'self' is not a Tensor
  %r = torch.aten.t(%n) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.masked_fill.Scalar: argument 'mask' is not a Tensor
  %r = torch.aten.masked_fill.Scalar(%x, true, 0) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.slice.Tensor: argument 'end' is not a SymInt?
  %r = torch.aten.slice.Tensor(%x, dim=1, end=i64) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.slice.Tensor: the step is not positive
  %r = torch.aten.slice.Tensor(%x, step=0) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.select.int: index 4 is out of range for size 4
  %r = torch.aten.select.int(%x, 0, 4) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.permute: [0, 0] is not a permutation of 2 axes
  %r = torch.aten.permute(%x, [0, 0]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.reshape: argument 'shape' is not a SymInt[]
  %r = torch.aten.reshape(%x, [4, f32]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.reshape: [4, 8] does not have the elements of [4, 9]
  %r = torch.aten.reshape(%x, [4, 9]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.expand: [4, 8] does not expand to [5, 8]
  %r = torch.aten.expand(%x, [5, 8]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: 'torch.order' is not a permutation of 2 axes
  %r = torch.aten.relu(%x) attributes {torch.order = #torch.literal<[0, 0]>} : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: 'torch.guards' is not a list of sizes
  %r = torch.aten.relu(%x) attributes {torch.guards = #torch.literal<"x">} : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: 'torch.order' is not a #torch.literal
  %r = torch.aten.relu(%x) attributes {torch.order = 1} : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.constant: a constant is no tensor; weights are arguments
  %r = torch.constant(1) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.scalar: unknown function; did you mean 'and'?
  %r = torch.scalar("ad", [1, 2]) : !torch.int
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.scalar: 'add' takes 2 operands
  %r = torch.scalar("add", [1]) : !torch.int
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %m: !torch.tensor<[4, 1], bool>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.higher_order.cond: names 2 regions but has 0
  %r = torch.higher_order.cond([%m, region, region, [%x]]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.higher_order.wrap: a region does not end in torch.yield
  %r = torch.higher_order.wrap([region]) {
    %c = torch.constant(1) : !torch.int
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.higher_order.wrap: a keyword is not a [name, value] pair
  %r = torch.higher_order.wrap([%x], keywords=[1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = torch.higher_order.wrap([region]) {
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.yield: an operand is used before it is defined
    torch.yield(%x)
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: has 2 operands for 1 slots
  %r = "torch.aten.relu"(%x, %x) <{self = #torch.literal<_>}> : (!torch.tensor<[4, 8], f32>, !torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: 'self' is not a #torch.literal
  %r = "torch.aten.relu"(%x) <{self = 1}> : (!torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: has no argument 'slef'; did you mean 'self'?
  %r = "torch.aten.relu"(%x) <{slef = #torch.literal<_>}> : (!torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.relu: an operand is used before it is defined
  %r = "torch.aten.relu"(%r) <{self = #torch.literal<_>}> : (!torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.return: it does not end its block
  func.return
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.call: ascir does not know this operation
  func.call @f() : () -> ()
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: i32 is not a torch type
func.func @f(%x: i32) {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: it needs a body of one block
func.func private @f()

// -----

func.func @f(%x: !torch.int) -> !torch.float {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.return: Expected arguments to have the same types as the function output types: expected [!torch.float], got [!torch.int]
  func.return %x : !torch.int
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: it does not end in func.return
func.func @f() {
  %c = torch.constant(1) : !torch.int
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.constant: it is outside a function
%c = torch.constant(1) : !torch.int

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: no input has the size 'n'
func.func @f() attributes {torch.ranges = #torch.literal<[["n", 0, 8]]>} {
  func.return
}

// -----

// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: an entry of 'torch.ranges' is not [name, lowest, highest]
func.func @f() attributes {torch.ranges = #torch.literal<[1]>} {
  func.return
}

// -----

func.func @f() {
  func.return
}
// CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: func.func: @f is defined twice
func.func @f() {
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @symbolic_axis(%x: !t) -> !t {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.concat: argument 'dim' is not a int
  %c = torch.aten.concat([%x], dim=batch) : !t
  func.return %c : !t
}

// -----

!t = !torch.tensor<[4], f32>
func.func @number_among_tensors(%x: !t) -> !t {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: torch.aten.concat: argument 'tensors' is not a Tensor[]
  %c = torch.aten.concat([1, %x]) : !t
  func.return %c : !t
}
