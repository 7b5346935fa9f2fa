// RUN: ascir-opt %s --partition | filecheck %s --check-prefixes=CHECK,TYPICAL
// RUN: ascir-opt %s --partition --size-hint batch=2 | filecheck %s --check-prefixes=CHECK,SMALL

!x = !torch.tensor<[4, 8], f32>
!t = !torch.tensor<[8, 4], f32>
!w = !torch.tensor<[8, 8], f32>
!row = !torch.tensor<[8], f32>
!stat = !torch.tensor<[4, 1], f32>
!n = !torch.tensor<[batch], f32>

// The forward returns what the backward reads. An input is saved as it is, and a view is made again.
// CHECK-LABEL: func.func @saved_forward(
// CHECK-SAME:    torch.saved_bytes = #torch.literal<128>
// CHECK:         func.return %y, %e :
// CHECK-LABEL: func.func @saved_backward(
// CHECK-SAME:    %tangent: {{.*}} {torch.tangent = #torch.literal<0>}
// CHECK-SAME:    %w: {{.*}} {torch.saved = #torch.literal<0>, torch.saved_input = #torch.literal<1>}
// CHECK-SAME:    %e: {{.*}} {torch.saved = #torch.literal<1>})
// CHECK-NEXT:    %et = torch.aten.t(%e)
// CHECK-NEXT:    %dw = torch.aten.mm(%et, %tangent)
// CHECK-NEXT:    %dx = torch.aten.mm(%tangent, %w)
// CHECK-NEXT:    func.return %dx, %dw
func.func @saved(%x: !x, %w: !w) -> (!x, !w) {
  %e = torch.aten.cumsum(%x, 1) : !x
  %et = torch.aten.t(%e) : !t
  %y = torch.aten.mm(%e, %w) : !x
  %g = torch.boundary([%y]) : !x
  %dw = torch.aten.mm(%et, %g) : !w
  %unused = torch.aten.mul.Tensor(%g, %y) : !x
  %dx = torch.aten.mm(%g, %w) : !x
  func.return %dx, %dw : !x, !w
}

// What the caller may overwrite is copied, and of a tensor only the part that is read.
// CHECK-LABEL: func.func @copied_forward(
// CHECK:         %[[X:.*]] = torch.aten.clone(%x)
// CHECK-NEXT:    %[[ROW:.*]] = torch.aten.clone(%row)
// CHECK-NEXT:    func.return %y, %[[X]], %[[ROW]] :
// CHECK-LABEL: func.func @copied_backward(
// CHECK-SAME:    torch.copied_input = #torch.literal<0>
// CHECK-NEXT:    torch.aten.mul.Tensor(%tangent, %x)
func.func @copied(%x: !x, %z: !x) -> !x {
  %row = torch.aten.select.int(%z, 0, 0) : !row
  %y = torch.aten.mul.Tensor(%x, %row) : !x
  %g = torch.boundary([%y], writable=[%x, %z]) : !x
  %a = torch.aten.mul.Tensor(%g, %x) : !x
  %b = torch.aten.mul.Tensor(%a, %row) : !x
  func.return %b : !x
}

// A cheap value is recomputed if saving it would exceed eager's bytes at the hinted size.
// CHECK-LABEL: func.func @budget_forward(
// CHECK:         %[[SIZE:.*]] = torch.constant(batch)
// TYPICAL-NEXT:  func.return %y, %[[SIZE]] :
// SMALL-NEXT:    func.return %y, %[[SIZE]], %e :
// CHECK-LABEL: func.func @budget_backward(
// CHECK-SAME:    torch.value = #torch.literal<batch>
// TYPICAL-NEXT:  %e = torch.aten.exp(%x)
// CHECK-NEXT:    %dx = torch.aten.mul.Tensor(%tangent, %e)
func.func @budget(%x: !n) -> !n {
  %e = torch.aten.exp(%x) : !n
  %y = torch.aten.cumsum(%e, 0) : !n
  %g = torch.boundary([%y], eager_bytes=8) : !n
  %dx = torch.aten.mul.Tensor(%g, %e) : !n
  func.return %dx : !n
}

// A value is not recomputed from an input that the forward writes, here by way of another.
// CHECK-LABEL: func.func @written_backward(
// CHECK-NEXT:    torch.aten.mul.Tensor(%tangent, %e)
func.func @written(%x: !x, %same: !x) -> !x {
  %e = torch.aten.exp(%x) : !x
  %zeroed = torch.aten.zero_(%same) : !x
  %y = torch.aten.cumsum(%e, 0) : !x
  %g = torch.boundary([%y], shared=[[%x, %same]]) : !x
  %dx = torch.aten.mul.Tensor(%g, %e) : !x
  func.return %dx : !x
}

// A constant is made again, but random numbers are saved.
// CHECK-LABEL: func.func @constants_backward(
// CHECK-NEXT:    %ones = torch.aten.ones(
// CHECK-NEXT:    torch.aten.mul.Tensor(%tangent, %ones)
// CHECK-NEXT:    torch.aten.mul.Tensor(%a, %noise)
func.func @constants(%x: !x) -> !x {
  %ones = torch.aten.ones([8]) : !row
  %noise = torch.aten.rand([8]) : !row
  %y = torch.aten.mul.Tensor(%x, %noise) : !x
  %g = torch.boundary([%y]) : !x
  %a = torch.aten.mul.Tensor(%g, %ones) : !x
  %b = torch.aten.mul.Tensor(%a, %noise) : !x
  func.return %b : !x
}

// The result of an add-and-norm is recomputed from the sum alone.
// CHECK-LABEL: func.func @norm_backward(
// CHECK-NEXT:    %[[NORMED:.*]] = torch.aten.rms_norm(%sum, [8], weight=%w, eps=
// CHECK-NEXT:    torch.aten.mul.Tensor(%tangent, %[[NORMED]])
func.func @norm(%x: !x, %z: !x, %w: !row) -> !x {
  %normed, %sum, %rstd = npu.add_rms_norm_forward(%x, %z, weight=%w, eps=1.0e-06) : !x, !x, !stat
  %y = torch.aten.cumsum(%normed, 0) : !x
  %g = torch.boundary([%y], eager_bytes=128) : !x
  %a = torch.aten.mul.Tensor(%g, %normed) : !x
  %b = torch.aten.mul.Tensor(%a, %sum) : !x
  func.return %b : !x
}

// The forward returns the results without a gradient, and each size that it has bound.
// CHECK-LABEL: func.func @bound_forward(
// CHECK:         %[[SEVEN:.*]] = torch.constant(7)
// CHECK-NEXT:    %[[SIZE:.*]] = torch.constant(count)
// CHECK-NEXT:    func.return %y, %place, %[[SEVEN]], %[[SIZE]] :
// CHECK-LABEL: func.func @bound_backward(
// CHECK-SAME:    torch.value = #torch.literal<count>
// CHECK-NEXT:    torch.aten.mul.Tensor(%tangent, count)
func.func @bound(%x: !x) -> !x {
  %place = torch.aten.argmax(%x) : !torch.tensor<[], i64>
  %number = torch.aten.item(%place) : !torch.int
  torch.bind(%number, count)
  %y = torch.aten.mul.Tensor(%x, count) : !x
  %g = torch.boundary([%y], others=[%place, 7]) : !x
  %dx = torch.aten.mul.Tensor(%g, count) : !x
  func.return %dx : !x
}
