// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[2, 3, 5, 128], f16>
!table = !torch.tensor<[5, 128], f16>

// 310P has one depth.
func.func @depth_64(%x: !x, %cos: !table, %x_64: !torch.tensor<[2, 3, 5, 64], f16>,
    %cos_64: !torch.tensor<[5, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: chosen
  %taken = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: 310P turns halves of 128 only
  %refused = npu.rotary(%x_64, %cos_64, %cos_64, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 3, 5, 64], f16>
  func.return
}

// 310P does not pair neighbours.
func.func @interleaved(%x: !x, %cos: !table) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: 310P turns halves of 128 only
  %refused = npu.rotary(%x, %cos, %cos, interleaved=true, unit_tables=true, dtype=f16) : !x
  func.return
}
