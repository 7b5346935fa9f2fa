// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,NPU
// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,A310P
// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,CPU
// RUN: ascir-opt %s --target=cuda --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,CUDA

// What each target's kernels can compute. A refused operation stays an ATen call.

!floats = !torch.tensor<[8], f32>
!ints = !torch.tensor<[8], i32>
!bytes = !torch.tensor<[8], i8>

// Every target with a kernel compiler computes in f32.
func.func @f32(%x: !floats) {
  // CHECK: :[[# @LINE + 5]]:3: aten.exp
  // NPU: function_kernel: chosen
  // A310P: function_kernel: refused: ascend310p has no kernel compiler
  // CPU: function_kernel: chosen
  // CUDA: function_kernel: chosen
  %r = torch.aten.exp(%x) : !floats
  func.return
}

// Each computes in i32 too.
func.func @i32(%x: !ints) {
  // CHECK: :[[# @LINE + 5]]:3: aten.neg
  // NPU: negate_kernel: chosen
  // A310P: negate_kernel: refused: ascend310p has no kernel compiler
  // CPU: negate_kernel: chosen
  // CUDA: negate_kernel: chosen
  %r = torch.aten.neg(%x) : !ints
  func.return
}

// Ascend's kernels move i8, but do not compute in it.
func.func @i8(%x: !bytes) {
  // CHECK: :[[# @LINE + 5]]:3: aten.neg
  // NPU: negate_kernel: refused: kernels for ascend910b do not compute in i8
  // A310P: negate_kernel: refused: ascend310p has no kernel compiler
  // CPU: negate_kernel: chosen
  // CUDA: negate_kernel: chosen
  %r = torch.aten.neg(%x) : !bytes
  func.return
}

// Ascend's kernels take no f64, and no kernel has exp in it.
func.func @f64(%x: !torch.tensor<[8], f64>) {
  // CHECK: :[[# @LINE + 5]]:3: aten.exp
  // NPU: function_kernel: refused: kernels for ascend910b do not take f64
  // A310P: function_kernel: refused: ascend310p has no kernel compiler
  // CPU: function_kernel: refused: kernels have exp in f32 only
  // CUDA: function_kernel: refused: kernels have exp in f32 only
  %r = torch.aten.exp(%x) : !torch.tensor<[8], f64>
  func.return
}

// C's log is not vectorised.
func.func @slow_function(%x: !floats) {
  // CHECK: :[[# @LINE + 5]]:3: aten.log
  // NPU: function_kernel: chosen
  // A310P: function_kernel: refused: ascend310p has no kernel compiler
  // CPU: function_kernel: refused: ATen's log is faster on cpu
  // CUDA: function_kernel: chosen
  %r = torch.aten.log(%x) : !floats
  func.return
}

// One element is enough for a kernel.
func.func @one_element(%x: !torch.tensor<[1], f32>) {
  // CHECK: :[[# @LINE + 5]]:3: aten.neg
  // NPU: negate_kernel: chosen
  // A310P: negate_kernel: refused: ascend310p has no kernel compiler
  // CPU: negate_kernel: chosen
  // CUDA: negate_kernel: chosen
  %r = torch.aten.neg(%x) : !torch.tensor<[1], f32>
  func.return
}

// An empty tensor is not.
func.func @empty(%x: !torch.tensor<[0], f32>) {
  // CHECK: :[[# @LINE + 5]]:3: aten.neg
  // NPU: negate_kernel: refused: a tensor is empty
  // A310P: negate_kernel: refused: ascend310p has no kernel compiler
  // CPU: negate_kernel: refused: a tensor is empty
  // CUDA: negate_kernel: refused: a tensor is empty
  %r = torch.aten.neg(%x) : !torch.tensor<[0], f32>
  func.return
}
