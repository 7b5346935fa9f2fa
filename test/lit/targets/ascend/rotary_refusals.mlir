// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[2, 3, 5, 128], f16>
!table = !torch.tensor<[5, 128], f16>

// The vendor states the result only for true sines and cosines.
func.func @unbounded_tables(%x: !x, %cos: !table) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: chosen
  %taken = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: the tables are not proved to lie in [-1, 1]
  %refused = npu.rotary(%x, %cos, %cos, dtype=f16) : !x
  func.return
}

// There is one axis more than batch, heads, length and depth.
func.func @rank_5(%x: !torch.tensor<[2, 2, 3, 5, 128], f16>, %cos: !table) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: it takes ranks 1 to 4
  %refused = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 2, 3, 5, 128], f16>
  func.return
}

// The depth must stay below 896.
func.func @deep_heads(%x: !torch.tensor<[2, 3, 5, 894], f16>,
    %cos: !torch.tensor<[5, 894], f16>, %x_896: !torch.tensor<[2, 3, 5, 896], f16>,
    %cos_896: !torch.tensor<[5, 896], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: chosen
  %taken = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 3, 5, 894], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: the depth is 896 or more
  %refused = npu.rotary(%x_896, %cos_896, %cos_896, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 3, 5, 896], f16>
  func.return
}

// Tables that vary by head and not by sample fit none of the vendor's layouts.
func.func @a_table_for_each_head(%x: !x, %cos: !torch.tensor<[1, 5, 128], f16>,
    %cos_3: !torch.tensor<[3, 5, 128], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: chosen
  %taken = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: the tables broadcast in another way
  %refused = npu.rotary(%x, %cos_3, %cos_3, unit_tables=true, dtype=f16) : !x
  func.return
}

// The heads must stay below 1000.
func.func @many_heads(%x: !torch.tensor<[2, 999, 5, 128], f16>, %cos: !table,
    %x_1000: !torch.tensor<[2, 1000, 5, 128], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: chosen
  %taken = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 999, 5, 128], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary
  // CHECK: npu_rotary_mul: refused: the batch or the heads, 1000, is above 999
  %refused = npu.rotary(%x_1000, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 1000, 5, 128], f16>
  func.return
}

// The gradient is used for halves only.
func.func @backward_interleaved(%x: !x, %cos: !table) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary_backward
  // CHECK: npu_rotary_mul_backward: chosen
  %taken = npu.rotary_backward(%x, %cos, %cos, unit_tables=true, dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary_backward
  // CHECK: npu_rotary_mul_backward: refused: its limits for neighbours are not documented
  %refused = npu.rotary_backward(%x, %cos, %cos, interleaved=true, unit_tables=true, dtype=f16) : !x
  func.return
}

// Each sample has its own tables, and the batch reaches the length.
func.func @backward_large_batch(%x: !torch.tensor<[4, 3, 5, 128], f16>,
    %cos: !torch.tensor<[4, 1, 5, 128], f16>, %x_5: !torch.tensor<[5, 3, 5, 128], f16>,
    %cos_5: !torch.tensor<[5, 1, 5, 128], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary_backward
  // CHECK: npu_rotary_mul_backward: chosen
  %taken = npu.rotary_backward(%x, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[4, 3, 5, 128], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.rotary_backward
  // CHECK: npu_rotary_mul_backward: refused: with tables for each sample, the batch must be below the length
  %refused = npu.rotary_backward(%x_5, %cos_5, %cos_5, unit_tables=true, dtype=f16)
      : !torch.tensor<[5, 3, 5, 128], f16>
  func.return
}
