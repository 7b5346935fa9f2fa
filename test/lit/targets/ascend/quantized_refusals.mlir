// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// The inner size is one above the limit.
func.func @long_inner_axis(%x: !torch.tensor<[4, 65535], i8>,
    %weight: !torch.tensor<[65535, 4], i8>, %x_65536: !torch.tensor<[4, 65536], i8>,
    %weight_65536: !torch.tensor<[65536, 4], i8>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: chosen
  %taken = npu.int8_matmul(%x, %weight, dtype=i32) : !torch.tensor<[4, 4], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: refused: the inner size, 65536, is above 65535
  %refused = npu.int8_matmul(%x_65536, %weight_65536, dtype=i32) : !torch.tensor<[4, 4], i32>
  func.return
}

// A weight of any width can be stored transposed, but it must have a column.
func.func @empty_weight(%x: !torch.tensor<[4, 4], i8>, %weight: !torch.tensor<[4, 65536], i8>,
    %weight_0: !torch.tensor<[4, 0], i8>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: chosen
  %taken = npu.int8_matmul(%x, %weight, dtype=i32) : !torch.tensor<[4, 65536], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: refused: the weight is empty
  %refused = npu.int8_matmul(%x, %weight_0, dtype=i32) : !torch.tensor<[4, 0], i32>
  func.return
}

// The weight's layout is chosen from its sizes.
func.func @symbolic_weight(%x: !torch.tensor<[4, 4], i8>, %weight: !torch.tensor<[4, n], i8>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: chosen
  %taken = npu.int8_matmul(%x, %x, dtype=i32) : !torch.tensor<[4, 4], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_matmul
  // CHECK: npu_quant_matmul: refused: the weight's size is symbolic
  %refused = npu.int8_matmul(%x, %weight, dtype=i32) : !torch.tensor<[4, n], i32>
  func.return
}

// The input must be in half precision.
func.func @weight_only_f32(%x: !x, %weight: !weight, %scale: !scale,
    %x_f32: !torch.tensor<[4, 64], f32>, %scale_f32: !torch.tensor<[1, 8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: it takes f16 or bf16, not f32
  %refused = npu.weight_only_matmul(%x_f32, %weight, %scale_f32) : !torch.tensor<[4, 8], f32>
  func.return
}

// The output width is one above the limit.
func.func @weight_only_wide_weight(%x: !x, %weight: !torch.tensor<[64, 65535], i8>,
    %scale: !torch.tensor<[1, 65535], f16>, %weight_65536: !torch.tensor<[64, 65536], i8>,
    %scale_65536: !torch.tensor<[1, 65536], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !torch.tensor<[4, 65535], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: a size of the weight is not a constant from 1 to 65535
  %refused = npu.weight_only_matmul(%x, %weight_65536, %scale_65536)
      : !torch.tensor<[4, 65536], f16>
  func.return
}

// Four groups of 64 weights hold 16 each.
func.func @small_groups(%x: !x, %weight: !weight, %scale: !torch.tensor<[2, 8], f16>,
    %scale_4: !result) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: a group holds 16 weights, not a multiple of 32
  %refused = npu.weight_only_matmul(%x, %weight, %scale_4) : !result
  func.return
}

// Eight values of int4 are packed into each i32.
func.func @unpackable_int4(%x: !x, %weight: !weight, %scale: !scale,
    %weight_12: !torch.tensor<[64, 12], i8>, %scale_12: !torch.tensor<[1, 12], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale, bits=4) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: the columns of int4 are no multiple of 8
  %refused = npu.weight_only_matmul(%x, %weight_12, %scale_12, bits=4) : !torch.tensor<[4, 12], f16>
  func.return
}
