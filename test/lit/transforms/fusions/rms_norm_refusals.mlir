// RUN: ascir-opt %s --fuse-rms-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>

// Each column is normalised, not each row.
func.func @first_axis(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [0], true) : !torch.tensor<[1, 8], f16>
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !torch.tensor<[1, 8], f16>
  %scale = torch.aten.rsqrt(%padded) : !torch.tensor<[1, 8], f16>
  // expected-remark @below {{missed rms_norm: the mean is not over the last axis}}
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}
