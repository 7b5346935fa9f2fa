// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!floats = !torch.tensor<[8], f32>
!halves = !torch.tensor<[8], f16>
!ints = !torch.tensor<[8], i32>
!bools = !torch.tensor<[8], bool>
!x = !torch.tensor<[4, 8], f32>

// Only ReLU's threshold is exact in every dtype.
func.func @threshold(%gradient: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.threshold_backward
  // CHECK: threshold_backward_kernel: chosen
  %taken = torch.aten.threshold_backward(%gradient, %gradient, 0) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.threshold_backward
  // CHECK: threshold_backward_kernel: refused: the threshold is not 0
  %refused = torch.aten.threshold_backward(%gradient, %gradient, 1) : !floats
  func.return
}

// The gradient is i32.
func.func @integers(%gradient: !ints) {
  // CHECK: :[[# @LINE + 2]]:3: aten.threshold_backward
  // CHECK: threshold_backward_kernel: refused: the result is not floating point
  %refused = torch.aten.threshold_backward(%gradient, %gradient, 0) : !ints
  func.return
}

// The input is narrower than the gradient.
func.func @mixed_dtypes(%gradient: !floats, %x: !halves) {
  // CHECK: :[[# @LINE + 2]]:3: aten.silu_backward
  // CHECK: silu_backward_kernel: chosen
  %taken = torch.aten.silu_backward(%gradient, %gradient) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.silu_backward
  // CHECK: silu_backward_kernel: refused: the dtypes differ
  %refused = torch.aten.silu_backward(%gradient, %x) : !floats
  func.return
}

// The mask is f32.
func.func @float_mask(%gradient: !floats, %mask: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.native_dropout_backward
  // CHECK: dropout_backward_kernel: chosen
  %taken = torch.aten.native_dropout_backward(%gradient, %mask, 2.0) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.native_dropout_backward
  // CHECK: dropout_backward_kernel: refused: the mask is not bool
  %refused = torch.aten.native_dropout_backward(%gradient, %gradient, 2.0) : !floats
  func.return
}

// It is over the first axis.
func.func @softmax_of_columns(%gradient: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten._softmax_backward_data
  // CHECK: softmax_backward_kernel: chosen
  %taken = torch.aten._softmax_backward_data(%gradient, %gradient, 1, f32) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten._softmax_backward_data
  // CHECK: softmax_backward_kernel: refused: it is not over the last axis
  %refused = torch.aten._softmax_backward_data(%gradient, %gradient, 0, f32) : !x
  func.return
}

// The other activations get a generated kernel.
func.func @tanh_gelu(%gradient: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: npu.activation_backward
  // CHECK: library_gelu_backward: chosen
  %taken = npu.activation_backward(%gradient, %gradient, activation="erf") : !floats
  // CHECK: :[[# @LINE + 2]]:3: npu.activation_backward
  // CHECK: library_gelu_backward: refused: it was measured to beat a kernel for erf GELU only
  %refused = npu.activation_backward(%gradient, %gradient, activation="tanh") : !floats
  func.return
}

// ATen's operator takes one dtype.
func.func @narrow_gradient(%gradient: !halves, %x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: npu.activation_backward
  // CHECK: library_gelu_backward: refused: the dtypes differ
  %refused = npu.activation_backward(%gradient, %x, activation="erf") : !floats
  func.return
}
