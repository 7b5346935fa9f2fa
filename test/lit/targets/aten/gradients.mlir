// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

!floats = !torch.tensor<[8], f32>
!bools = !torch.tensor<[8], bool>
!x = !torch.tensor<[4, 8], f32>

// Autograd's elementwise operators can join their neighbours' kernel.
func.func @activations(%gradient: !floats, %mask: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.threshold_backward
  // CHECK-NEXT: threshold_backward_kernel: chosen (kernel)
  %threshold_backward = torch.aten.threshold_backward(%gradient, %gradient, 0) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.tanh_backward
  // CHECK-NEXT: backward_from_result_kernel: chosen (kernel)
  %tanh_backward = torch.aten.tanh_backward(%gradient, %gradient) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.silu_backward
  // CHECK-NEXT: silu_backward_kernel: chosen (kernel)
  %silu_backward = torch.aten.silu_backward(%gradient, %gradient) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.native_dropout_backward
  // CHECK-NEXT: dropout_backward_kernel: chosen (kernel)
  %native_dropout_backward = torch.aten.native_dropout_backward(%gradient, %mask, 2.0) : !floats
  func.return
}

// Softmax's gradient is a row reduction.
func.func @softmax(%gradient: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten._softmax_backward_data
  // CHECK-NEXT: softmax_backward_kernel: chosen (kernel)
  %softmax_backward_data = torch.aten._softmax_backward_data(%gradient, %gradient, -1, f32) : !x
  func.return
}

// On a CPU, ATen's own gradient of erf GELU is faster than a kernel.
func.func @erf_gelu(%gradient: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: npu.activation_backward
  // CHECK-NEXT: library_gelu_backward: chosen (vendor)
  %activation_backward = npu.activation_backward(%gradient, %gradient, activation="erf") : !floats
  func.return
}
