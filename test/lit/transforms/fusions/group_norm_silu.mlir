// RUN: ascir-opt %s --fuse-group-norm-silu | filecheck %s

!w = !torch.tensor<[8], f16>
!image = !torch.tensor<[2, 8, 4, 4], f16>

// SiLU is called.
// CHECK-LABEL: func.func @silu(
// CHECK-NEXT:  %[[R:.*]] = npu.group_norm_silu(%x, weight=%w, bias=%b, groups=2, eps=0.1)
// CHECK-NEXT:  func.return %[[R]]
func.func @silu(%x: !image, %w: !w, %b: !w) -> !image {
  %normed = torch.aten.group_norm(%x, 2, %w, %b, 0.1) : !image
  %r = torch.aten.silu(%normed) : !image
  func.return %r : !image
}

// SiLU is written out, and the norm has no parameters.
// CHECK-LABEL: func.func @sigmoid(
// CHECK-NEXT:  %[[R:.*]] = npu.group_norm_silu(%x, groups=2, eps=1.0e-05)
// CHECK-NEXT:  func.return %[[R]]
func.func @sigmoid(%x: !image) -> !image {
  %normed = torch.aten.group_norm(%x, 2) : !image
  %gate = torch.aten.sigmoid(%normed) : !image
  %r = torch.aten.mul.Tensor(%gate, %normed) : !image
  func.return %r : !image
}
