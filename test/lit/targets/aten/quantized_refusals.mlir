// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// Each column has two scales.
func.func @groups(%x: !x, %weight: !weight, %scale: !scale, %scale_2: !torch.tensor<[2, 8], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: int8_linear: chosen
  %taken = npu.weight_only_matmul(%x, %weight, %scale) : !result
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: int8_linear: refused: torch's int8 matmul takes no groups
  %refused = npu.weight_only_matmul(%x, %weight, %scale_2) : !result
  func.return
}

// The quantisation is asymmetric.
func.func @zero_point(%x: !x, %weight: !weight, %scale: !scale) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: int8_linear: refused: torch's int8 matmul takes no zero point
  %refused = npu.weight_only_matmul(%x, %weight, %scale, %scale) : !result
  func.return
}

// The weights have four bits.
func.func @int4(%x: !x, %weight: !weight, %scale: !scale) {
  // CHECK: :[[# @LINE + 2]]:3: npu.weight_only_matmul
  // CHECK: int8_linear: refused: 'bits' is not at its default
  %refused = npu.weight_only_matmul(%x, %weight, %scale, bits=4) : !result
  func.return
}
