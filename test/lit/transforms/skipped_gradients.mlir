// RUN: ascir-opt %s --add-skipped-gradients | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!row = !torch.tensor<[batch, 1], f32>
!w = !torch.tensor<[64], f32>

// The norm's backward operator takes the residual's gradient, so the add goes.
// CHECK-LABEL: func.func @residual(
// CHECK-NEXT:  %[[R:.*]], %[[DW:.*]], %[[DB:.*]] = npu.layer_norm_backward(%dy, %x, %mean, %rstd, skipped=%skipped)
// CHECK-NEXT:  func.return %[[R]], %[[DW]], %[[DB]]
func.func @residual(%dy: !x, %x: !x, %skipped: !x, %mean: !row, %rstd: !row) -> (!x, !w, !w) {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %r = torch.aten.add.Tensor(%skipped, %dx) : !x
  func.return %r, %dw, %db : !x, !w, !w
}

// The residual's gradient is ready only after the norm's, so the weight gradient's user moves down.
// CHECK-LABEL: func.func @late_residual(
// CHECK-NEXT:  %[[SKIPPED:.*]] = torch.aten.relu(%y)
// CHECK-NEXT:  %[[R:.*]], %[[DW:.*]], %{{.*}} = npu.layer_norm_backward(%dy, %x, %mean, %rstd, skipped=%[[SKIPPED]])
// CHECK-NEXT:  %[[STEP:.*]] = torch.aten.neg(%[[DW]])
// CHECK-NEXT:  func.return %[[R]], %[[STEP]]
func.func @late_residual(%dy: !x, %x: !x, %y: !x, %mean: !row, %rstd: !row) -> (!x, !w) {
  %dx, %dw, %db = npu.layer_norm_backward(%dy, %x, %mean, %rstd) : !x, !w, !w
  %step = torch.aten.neg(%dw) : !w
  %skipped = torch.aten.relu(%y) : !x
  %r = torch.aten.add.Tensor(%dx, %skipped) : !x
  func.return %r, %step : !x, !w
}
