// RUN: ascir-opt %s --target=ascend310p --fuse-rms-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>

// The vendor's operator refuses rows of 16 bytes, and this target has no generated kernels.
func.func @short_rows(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed rms_norm: npu_rms_norm: on 310P a row holds at least 32 bytes}}
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}
