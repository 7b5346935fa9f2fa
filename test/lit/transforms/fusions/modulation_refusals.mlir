// RUN: ascir-opt %s --fuse-ada-layer-norm --fuse-gated-residual --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!w = !torch.tensor<[8], f16>
!h = !torch.tensor<[2, 4, 8], f16>
!sample = !torch.tensor<[2, 1, 8], f16>

// The norm is over two axes.
func.func @two_axes(%x: !x, %factor: !w, %shift: !w) -> !x {
  %normed = torch.aten.layer_norm(%x, [8, 8]) : !x
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !x
  // expected-remark @below {{missed ada_layer_norm: the norm is not over the last axis alone}}
  %r = torch.aten.add.Tensor(%scaled, %shift) : !x
  func.return %r : !x
}

// The shift has an axis that the hidden states lack.
func.func @shift_adds_an_axis(
    %x: !x, %factor: !w, %shift: !sample
) -> !torch.tensor<[2, 8, 8], f16> {
  %normed = torch.aten.layer_norm(%x, [8]) : !x
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !x
  // expected-remark @below {{missed ada_layer_norm: the modulation enlarges the result}}
  %r = torch.aten.add.Tensor(%scaled, %shift) : !torch.tensor<[2, 8, 8], f16>
  func.return %r : !torch.tensor<[2, 8, 8], f16>
}

// The norm is returned too, so it would be computed twice.
func.func @norm_is_returned(%x: !x, %factor: !w, %shift: !w) -> (!x, !x) {
  %normed = torch.aten.layer_norm(%x, [8]) : !x
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !x
  // expected-remark @below {{missed ada_layer_norm: aten.layer_norm has another user, func.return}}
  %r = torch.aten.add.Tensor(%scaled, %shift) : !x
  func.return %r, %normed : !x, !x
}

// The shift is subtracted, which is no match.
func.func @subtracted_shift(%x: !x, %factor: !w, %shift: !w) -> !x {
  %normed = torch.aten.layer_norm(%x, [8]) : !x
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !x
  %r = torch.aten.sub.Tensor(%scaled, %shift) : !x
  func.return %r : !x
}

// The product is returned too.
func.func @update_is_returned(%x: !h, %y: !h, %gate: !sample) -> (!h, !h) {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  // expected-remark @below {{missed gated_residual: aten.mul.Tensor has another user, func.return}}
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r, %update : !h, !h
}

// `x + y * gate` is common, so those that are no residual of hidden states get no remark.

// The operands are matrices.
func.func @matrices(%x: !x, %y: !x, %gate: !w) -> !x {
  %update = torch.aten.mul.Tensor(%y, %gate) : !x
  %r = torch.aten.add.Tensor(%x, %update) : !x
  func.return %r : !x
}

// The gate is a number.
func.func @number(%x: !h, %y: !h) -> !h {
  %update = torch.aten.mul.Tensor(%y, 0.5) : !h
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r : !h
}

// The gate is a mask.
func.func @mask(%x: !h, %y: !h, %gate: !torch.tensor<[2, 1, 8], bool>) -> !h {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r : !h
}

// What is added is a bias, smaller than the result.
func.func @broadcast_residual(%x: !w, %y: !h, %gate: !sample) -> !h {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r : !h
}

// Neither factor has the shape of the result.
func.func @outer_product(%x: !h, %y: !torch.tensor<[2, 4, 1], f16>, %gate: !sample) -> !h {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r : !h
}

// The add has an alpha.
func.func @alpha(%x: !h, %y: !h, %gate: !sample) -> !h {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  %r = torch.aten.add.Tensor(%x, %update, alpha=2) : !h
  func.return %r : !h
}
