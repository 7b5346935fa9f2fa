// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!floats = !torch.tensor<[8], f32>
!bools = !torch.tensor<[8], bool>
!x = !torch.tensor<[4, 8], f32>

// A kernel reduces one axis.
func.func @two_axes(%x: !torch.tensor<[8, 1, 8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.sum.dim_IntList
  // CHECK: total_kernel: chosen
  %taken = torch.aten.sum.dim_IntList(%x, [2]) : !torch.tensor<[8, 1], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.sum.dim_IntList
  // CHECK: total_kernel: refused: it is not over one axis
  %refused = torch.aten.sum.dim_IntList(%x, [2, 1]) : !floats
  func.return
}

// A kernel's reductions are on floats.
func.func @sum_of_integers(%x: !x, %x_i64: !torch.tensor<[4, 8], i64>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.sum.dim_IntList
  // CHECK: total_kernel: chosen
  %taken = torch.aten.sum.dim_IntList(%x, [1]) : !torch.tensor<[4], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.sum.dim_IntList
  // CHECK: total_kernel: refused: the result is not floating point
  %refused = torch.aten.sum.dim_IntList(%x_i64, [1]) : !torch.tensor<[4], i64>
  func.return
}

// A kernel would give -inf for an empty row.
func.func @empty_axis(%x: !torch.tensor<[4, n + 1], f32>, %x_n: !torch.tensor<[4, n], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.amax
  // CHECK: extreme_kernel: chosen
  %taken = torch.aten.amax(%x, [1]) : !torch.tensor<[4], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.amax
  // CHECK: extreme_kernel: refused: the axis may be empty, where eager raises
  %refused = torch.aten.amax(%x_n, [1]) : !torch.tensor<[4], f32>
  func.return
}

// It is over the first axis.
func.func @any_of_columns(%x: !torch.tensor<[8, 8], bool>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.any.dim
  // CHECK: any_kernel: chosen
  %taken = torch.aten.any.dim(%x, 1) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.any.dim
  // CHECK: any_kernel: refused: it is not over the last axis
  %refused = torch.aten.any.dim(%x, 0) : !bools
  func.return
}

// It is over the first axis.
func.func @softmax_of_columns(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.softmax.int
  // CHECK: softmax_kernel: chosen
  %taken = torch.aten.softmax.int(%x, 1) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.softmax.int
  // CHECK: softmax_kernel: refused: it is not over the last axis
  %refused = torch.aten.softmax.int(%x, 0) : !x
  func.return
}

// It normalises the whole matrix.
func.func @norm_of_two_axes(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.layer_norm
  // CHECK: layer_norm_kernel: chosen
  %taken = torch.aten.layer_norm(%x, [8]) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.layer_norm
  // CHECK: layer_norm_kernel: refused: it is not over the last axis
  %refused = torch.aten.layer_norm(%x, [4, 8]) : !x
  func.return
}
