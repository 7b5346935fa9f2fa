// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

!floats = !torch.tensor<[8], f32>
!bools = !torch.tensor<[8], bool>
!x = !torch.tensor<[4, 8], f32>

// The other operand is a tensor or a number.
func.func @arithmetic(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK-NEXT: add_kernel: chosen (kernel)
  %add = torch.aten.add.Tensor(%x, %x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.rsub.Scalar
  // CHECK-NEXT: add_kernel: chosen (kernel)
  %rsub = torch.aten.rsub.Scalar(%x, 1) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.mul.Tensor
  // CHECK-NEXT: multiply_kernel: chosen (kernel)
  %mul = torch.aten.mul.Tensor(%x, %x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.div.Scalar
  // CHECK-NEXT: divide_kernel: chosen (kernel)
  %div = torch.aten.div.Scalar(%x, 2.0) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.neg
  // CHECK-NEXT: negate_kernel: chosen (kernel)
  %neg = torch.aten.neg(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.pow.Tensor_Scalar
  // CHECK-NEXT: power_kernel: chosen (kernel)
  %pow = torch.aten.pow.Tensor_Scalar(%x, 2) : !floats
  func.return
}

// Each function of one float that kernels have stands for ATen's of its name.
func.func @functions(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.exp
  // CHECK-NEXT: function_kernel: chosen (kernel)
  %exp = torch.aten.exp(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.floor
  // CHECK-NEXT: exact_function_kernel: chosen (kernel)
  %floor = torch.aten.floor(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.round
  // CHECK-NEXT: round_kernel: chosen (kernel)
  %round = torch.aten.round(%x) : !floats
  func.return
}

// Activations are written in those functions.
func.func @activations(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.sigmoid
  // CHECK-NEXT: activation_kernel: chosen (kernel)
  %sigmoid = torch.aten.sigmoid(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.gelu
  // CHECK-NEXT: gelu_kernel: chosen (kernel)
  %gelu = torch.aten.gelu(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.relu
  // CHECK-NEXT: relu_kernel: chosen (kernel)
  %relu = torch.aten.relu(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.leaky_relu
  // CHECK-NEXT: leaky_relu_kernel: chosen (kernel)
  %leaky_relu = torch.aten.leaky_relu(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.softplus
  // CHECK-NEXT: soft_plus_kernel: chosen (kernel)
  %softplus = torch.aten.softplus(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.softplus
  // CHECK: soft_plus_kernel: refused: beta is not 1
  %steep = torch.aten.softplus(%x, 2) : !floats
  func.return
}

// Bounds keep NaN, as eager's do.
func.func @bounds(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.maximum
  // CHECK-NEXT: extremum_kernel: chosen (kernel)
  %maximum = torch.aten.maximum(%x, %x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.clamp
  // CHECK-NEXT: clamp_kernel: chosen (kernel)
  %clamp = torch.aten.clamp(%x, 0, 6) : !floats
  func.return
}

// A condition is made, combined and used.
func.func @conditions(%x: !floats, %condition: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Scalar
  // CHECK-NEXT: compare_kernel: chosen (kernel)
  %lt = torch.aten.lt.Scalar(%x, 0) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.where.self
  // CHECK-NEXT: where_kernel: chosen (kernel)
  %where = torch.aten.where.self(%condition, %x, %x) : !floats
  func.return
}

// Bitwise operators on bools are logic.
func.func @logic(%x: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.bitwise_and.Tensor
  // CHECK-NEXT: logic_kernel: chosen (kernel)
  %bitwise_and = torch.aten.bitwise_and.Tensor(%x, %x) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.logical_not
  // CHECK-NEXT: invert_kernel: chosen (kernel)
  %logical_not = torch.aten.logical_not(%x) : !bools
  func.return
}

// With running statistics, BatchNorm is elementwise.
func.func @batch_norm(%x: !x, %weight: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.batch_norm
  // CHECK-NEXT: batch_norm_kernel: chosen (kernel)
  %batch_norm = torch.aten.batch_norm(%x, %weight, none, %weight, %weight, false, 0.1, 0.1, false)
      : !x
  func.return
}
