// RUN: ascir-opt %s --target=cpu --fuse-add-rms-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>

// Only the vendor has this operator. Elsewhere --fuse-kernels joins the two.
func.func @no_operator(%x: !x, %y: !x) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  // expected-remark @below {{missed add_rms_norm: npu_add_norm: cpu has no fused add and norm}}
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}
