// RUN: ascir-opt %s --target=cpu --keep-statistics --verify-unchanged

!x = !torch.tensor<[batch, 64], f16>

// With no vendor operator, RMSNorm stays: its gradient computes the statistic again.
func.func @no_vendor_operator(%x: !x, %w: !torch.tensor<[64], f16>) -> !x {
  %r = npu.rms_norm(%x, weight=%w, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}
