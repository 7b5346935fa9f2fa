// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// 310P takes one scale a column.
func.func @groups(%x: !x, %weight: !weight, %scale: !scale, %scale_2: !torch.tensor<[2, 8], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: 310P takes neither groups nor int4
  %refused = npu.weight_only_matmul(%x, %weight, %scale_2) : !result
  func.return
}

// 310P takes weights of 8 bits.
func.func @int4(%x: !x, %weight: !weight, %scale: !scale) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: npu_weight_quant_batchmatmul: refused: 310P takes neither groups nor int4
  %refused = npu.weight_only_matmul(%x, %weight, %scale, bits=4) : !result
  func.return
}
