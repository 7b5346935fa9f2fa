// RUN: ascir-opt %s --fuse-group-norm-silu --verify-diagnostics --verify-unchanged

!w = !torch.tensor<[8], f16>
!image = !torch.tensor<[2, 8, 4, 4], f16>

// The vendor's operator wants a positive eps.
func.func @zero_eps(%x: !image, %w: !w, %b: !w) -> !image {
  %normed = torch.aten.group_norm(%x, 2, %w, %b, 0.0) : !image
  // expected-remark @below {{missed group_norm_silu: npu_group_norm_silu: eps is not positive}}
  %r = torch.aten.silu(%normed) : !image
  func.return %r : !image
}

// The fused operation computes in f32.
func.func @f64(%x: !torch.tensor<[2, 8, 4, 4], f64>) -> !torch.tensor<[2, 8, 4, 4], f64> {
  %normed = torch.aten.group_norm(%x, 2) : !torch.tensor<[2, 8, 4, 4], f64>
  // expected-remark @below {{missed group_norm_silu: a dtype is not f16, bf16 or f32}}
  %r = torch.aten.silu(%normed) : !torch.tensor<[2, 8, 4, 4], f64>
  func.return %r : !torch.tensor<[2, 8, 4, 4], f64>
}

// The norm is returned too, so it would be computed twice.
func.func @norm_is_returned(%x: !image, %w: !w, %b: !w) -> (!image, !image) {
  %normed = torch.aten.group_norm(%x, 2, %w, %b, 0.1) : !image
  // expected-remark @below {{missed group_norm_silu: aten.group_norm has another user, func.return}}
  %r = torch.aten.silu(%normed) : !image
  func.return %r, %normed : !image, !image
}

// The sigmoid is of another tensor, so this is no SiLU.
func.func @another_gate(%x: !image, %y: !image) -> !image {
  %normed = torch.aten.group_norm(%x, 2) : !image
  %gate = torch.aten.sigmoid(%y) : !image
  %r = torch.aten.mul.Tensor(%gate, %normed) : !image
  func.return %r : !image
}
