// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 16], f16>
!short = !torch.tensor<[4, 15], f16>
!statistic = !torch.tensor<[4, 1], f32>

// Fifteen elements of f16 are 30 bytes.
func.func @short_rows(%x: !x, %x_15: !short) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm
  // CHECK: npu_rms_norm: chosen
  %taken = npu.rms_norm(%x, eps=0.1, dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm
  // CHECK: npu_rms_norm: refused: on 310P a row holds at least 32 bytes
  %refused = npu.rms_norm(%x_15, eps=0.1, dtype=f16) : !short
  func.return
}

// Only training asks for the statistics.
func.func @statistics(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm_forward
  // CHECK: npu_rms_norm: refused: 310P is not for training
  %refused:2 = npu.rms_norm_forward(%x, eps=0.1, dtype=f16) : !x, !statistic
  func.return
}

// The same limit holds with a residual add.
func.func @add_norm_short_rows(%x: !x, %x_15: !short) {
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: chosen
  %taken:2 = npu.add_rms_norm(%x, %x, eps=0.1) : !x, !x
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: refused: on 310P a row holds at least 32 bytes
  %refused:2 = npu.add_rms_norm(%x_15, %x_15, eps=0.1) : !short, !short
  func.return
}

// Only training asks for the statistics.
func.func @add_norm_statistics(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm_forward
  // CHECK: npu_add_norm: refused: 310P is not for training
  %refused:3 = npu.add_rms_norm_forward(%x, %x, eps=0.1) : !x, !x, !statistic
  func.return
}
