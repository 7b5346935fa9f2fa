// RUN: ascir-opt %s --fuse-gelu --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!double = !torch.tensor<[8, 8], f64>

// The fused operation computes in f32.
func.func @f64(%x: !double) -> !double {
  // expected-remark @below {{missed gelu: a dtype is not f16, bf16 or f32}}
  %r = torch.aten.gelu(%x) : !double
  func.return %r : !double
}

// The operation takes no 0-d tensor.
func.func @scalar(%x: !torch.tensor<[], f16>) -> !torch.tensor<[], f16> {
  // expected-remark @below {{missed gelu: the operand has no axis}}
  %r = torch.aten.gelu(%x) : !torch.tensor<[], f16>
  func.return %r : !torch.tensor<[], f16>
}

// The erf is returned too, so it would be computed twice.
func.func @erf_is_returned(%x: !x) -> (!x, !x) {
  %scaled = torch.aten.div.Tensor(%x, 1.41421) : !x
  %erf = torch.aten.erf(%scaled) : !x
  %shifted = torch.aten.add.Tensor(%erf, 1.0) : !x
  %half = torch.aten.mul.Tensor(%x, 0.5) : !x
  // expected-remark @below {{missed gelu: aten.erf has another user, func.return}}
  %r = torch.aten.mul.Tensor(%half, %shifted) : !x
  func.return %r, %erf : !x, !x
}

// The erf is of another tensor, so this is another function and there is no remark.
func.func @another_tensor(%x: !x, %y: !x) -> !x {
  %scaled = torch.aten.div.Tensor(%y, 1.41421) : !x
  %erf = torch.aten.erf(%scaled) : !x
  %shifted = torch.aten.add.Tensor(%erf, 1.0) : !x
  %half = torch.aten.mul.Tensor(%x, 0.5) : !x
  %r = torch.aten.mul.Tensor(%half, %shifted) : !x
  func.return %r : !x
}
