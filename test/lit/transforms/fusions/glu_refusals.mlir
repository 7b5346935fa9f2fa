// RUN: ascir-opt %s --fuse-swiglu --fuse-geglu --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!double = !torch.tensor<[8, 8], f64>

// The fused operation computes in f32.
func.func @f64(%gate: !double, %up: !double) -> !double {
  %active = torch.aten.silu(%gate) : !double
  // expected-remark @below {{missed swiglu: a dtype is not f16, bf16 or f32}}
  %r = torch.aten.mul.Tensor(%active, %up) : !double
  func.return %r : !double
}

// The activation is rounded to f16 before an f32 product, and the fused operation would not round.
func.func @rounded_activation(%gate: !x, %up: !wide) -> !wide {
  %active = torch.aten.silu(%gate) : !x
  // expected-remark @below {{missed swiglu: it rounds to f16 on the way}}
  %r = torch.aten.mul.Tensor(%active, %up) : !wide
  func.return %r : !wide
}

// The activation is returned too, so it would be computed twice.
func.func @activation_is_returned(%gate: !x, %up: !x) -> (!x, !x) {
  %active = npu.gelu(%gate, kind="erf", dtype=f16) : !x
  // expected-remark @below {{missed geglu: npu.gelu has another user, func.return}}
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r, %active : !x, !x
}

// A factor that broadcasts is a scale, so this is no gated unit and there is no remark.
func.func @broadcast_factor(%gate: !x, %up: !w) -> !x {
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}
