// RUN: ascir-opt %s --sink-views | filecheck %s

!x = !torch.tensor<[4, 8], f16>
!t = !torch.tensor<[8, 4], f16>
!half = !torch.tensor<[4, 4], f16>

// A view waits for the first of its users.
// CHECK-LABEL: func.func @to_its_first_user(
// CHECK-NEXT:    torch.aten.neg(%y)
// CHECK-NEXT:    %[[VIEW:.*]] = torch.aten.permute(%x,
// CHECK-NEXT:    torch.aten.exp(%[[VIEW]])
// CHECK-NEXT:    torch.aten.relu(%[[VIEW]])
func.func @to_its_first_user(%x: !x, %y: !x) -> (!x, !t, !t) {
  %view = torch.aten.permute(%x, [1, 0]) : !t
  %other = torch.aten.neg(%y) : !x
  %first = torch.aten.exp(%view) : !t
  %second = torch.aten.relu(%view) : !t
  func.return %other, %first, %second : !x, !t, !t
}

// A chain of views moves as a whole, and keeps its order.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT:    torch.aten.neg(%y)
// CHECK-NEXT:    %[[TURNED:.*]] = torch.aten.permute(%x,
// CHECK-NEXT:    %[[PART:.*]] = torch.aten.slice.Tensor(%[[TURNED]],
// CHECK-NEXT:    torch.aten.exp(%[[PART]])
func.func @chain(%x: !x, %y: !x) -> (!x, !half) {
  %turned = torch.aten.permute(%x, [1, 0]) : !t
  %part = torch.aten.slice.Tensor(%turned, 0, 0, 4) : !half
  %other = torch.aten.neg(%y) : !x
  %r = torch.aten.exp(%part) : !half
  func.return %other, %r : !x, !half
}

// A write to another tensor is no obstacle.
// CHECK-LABEL: func.func @past_an_unrelated_write(
// CHECK:         torch.aten.relu_(
// CHECK-NEXT:    torch.aten.reshape(%x,
func.func @past_an_unrelated_write(%x: !x, %y: !x) -> (!x, !t) {
  %other = torch.aten.neg(%y) : !x
  %view = torch.aten.reshape(%x, [8, 4]) : !t
  %written = torch.aten.relu_(%other) : !x
  %r = torch.aten.exp(%view) : !t
  func.return %written, %r : !x, !t
}
