// RUN: ascir-opt %s --add-skipped-gradients --verify-unchanged

!x = !torch.tensor<[batch, 64], f16>
!row = !torch.tensor<[batch, 1], f32>
!w = !torch.tensor<[64], f32>

// The operator cannot scale what it adds.
func.func @alpha(%dy: !x, %x: !x, %skipped: !x, %mean: !row, %rstd: !row) -> !x {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dx, %skipped, alpha=2) : !x
  func.return %r : !x
}

// A number is no residual.
func.func @number(%dy: !x, %x: !x, %mean: !row, %rstd: !row) -> !x {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dx, 1.0) : !x
  func.return %r : !x
}

// The operator does not broadcast what it adds.
func.func @broadcast(
    %dy: !x, %x: !x, %skipped: !torch.tensor<[64], f16>, %mean: !row, %rstd: !row
) -> !x {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dx, %skipped) : !x
  func.return %r : !x
}

// The gradient is also needed without the residual's.
func.func @another_user(%dy: !x, %x: !x, %skipped: !x, %mean: !row, %rstd: !row) -> (!x, !x) {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dx, %skipped) : !x
  func.return %r, %dx : !x, !x
}

// The operator has room for one addend.
func.func @already_adds_one(%dy: !x, %x: !x, %skipped: !x, %mean: !row, %rstd: !row) -> !x {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd, skipped=%dy) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dx, %skipped) : !x
  func.return %r : !x
}

// The add is on the weight's gradient, not on the operand's.
func.func @weight_gradient(%dy: !x, %x: !x, %earlier: !w, %mean: !row, %rstd: !row) -> !w {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%dw, %earlier) : !w
  func.return %r : !w
}

// The addend is computed from a result of the norm's backward operator.
func.func @addend_depends_on_the_norm(%dy: !x, %x: !x, %scale: !w, %mean: !row, %rstd: !row) -> !x {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %narrow = torch.aten._to_copy(%dw, dtype=f16) : !torch.tensor<[64], f16>
  %skipped = torch.aten.mul.Tensor(%x, %narrow) : !x
  %r = torch.aten.add.Tensor(%dx, %skipped) : !x
  func.return %r : !x
}
