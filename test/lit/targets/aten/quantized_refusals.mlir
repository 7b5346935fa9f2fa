// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// The four bits of each weight have a byte of their own.
func.func @unpacked_int4(%x: !x, %weight: !weight, %scale: !scale) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: quantized_linear: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: quantized_linear: refused: its int4 are not in Huawei's order
  %refused = npu.weight_only_matmul(%x, %weight, %scale, bits=4) : !result
  func.return
}

// Experts in floats are for torch's grouped matmul.
func.func @float_experts(%x: !x, %w: !torch.tensor<[2, 64, 8], f16>, %counts: !torch.tensor<[2], i64>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: quantized_experts: refused: it is for quantised weights without a bias
  %refused = npu.expert_matmul(%x, %w, %counts) : !result
  func.return
}

// The kernel takes 32 elements of int8 at a time, of two columns.
func.func @kernel(%x: !torch.tensor<[4, 64], f32>, %w: !torch.tensor<[8, 64], i8>,
    %two: !torch.tensor<[8, 2], f32>, %four: !torch.tensor<[8, 4], f32>,
    %odd: !torch.tensor<[7, 64], i8>, %seven: !torch.tensor<[7, 1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.few_rows_linear
  // CHECK: loop_kernel: chosen
  %taken = npu.few_rows_linear(%x, %w, %two, most=16) : !torch.tensor<[4, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.few_rows_linear
  // CHECK: loop_kernel: refused: a group is no multiple of 32
  %short = npu.few_rows_linear(%x, %w, %four, most=16) : !torch.tensor<[4, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.few_rows_linear
  // CHECK: loop_kernel: refused: the number of columns is odd
  %uneven = npu.few_rows_linear(%x, %odd, %seven, most=16) : !torch.tensor<[4, 7], f32>
  func.return
}
