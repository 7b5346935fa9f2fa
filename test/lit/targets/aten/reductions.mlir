// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

!floats = !torch.tensor<[8], f32>
!x = !torch.tensor<[4, 8], f32>

// Sums, means and extremes may be over any one axis.
func.func @any_axis(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.sum.dim_IntList
  // CHECK-NEXT: total_kernel: chosen (kernel)
  %sum = torch.aten.sum.dim_IntList(%x, [1]) : !torch.tensor<[4], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.mean.dim
  // CHECK-NEXT: total_kernel: chosen (kernel)
  %mean = torch.aten.mean.dim(%x, [0]) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.amin
  // CHECK-NEXT: extreme_kernel: chosen (kernel)
  %amin = torch.aten.amin(%x, [0]) : !floats
  func.return
}

// These are over the last axis.
func.func @last_axis(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.log_softmax.int
  // CHECK-NEXT: softmax_kernel: chosen (kernel)
  %log_softmax = torch.aten.log_softmax.int(%x, -1) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.layer_norm
  // CHECK-NEXT: layer_norm_kernel: chosen (kernel)
  %layer_norm = torch.aten.layer_norm(%x, [8]) : !x
  func.return
}

// `any` is the maximum of a row of bools.
func.func @any(%x: !torch.tensor<[4, 8], bool>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.any.dim
  // CHECK-NEXT: any_kernel: chosen (kernel)
  %any = torch.aten.any.dim(%x, 1) : !torch.tensor<[4], bool>
  func.return
}
