// RUN: ascir-opt %s --target=ascend910_93 --fuse-group-norm-silu --verify-diagnostics --verify-unchanged

!w = !torch.tensor<[8], f16>
!image = !torch.tensor<[2, 8, 4, 4], f16>

// The vendor does not list the operator for this series.
func.func @no_operator(%x: !image, %w: !w, %b: !w) -> !image {
  %normed = torch.aten.group_norm(%x, 2, %w, %b, 0.1) : !image
  // expected-remark @below {{missed group_norm_silu: npu_group_norm_silu: ascend910_93 has no documented GroupNorm with SiLU}}
  %r = torch.aten.silu(%normed) : !image
  func.return %r : !image
}
