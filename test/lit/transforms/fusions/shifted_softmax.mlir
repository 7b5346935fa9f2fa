// RUN: ascir-opt %s --fuse-shifted-softmax | filecheck %s

!t = !torch.tensor<[4, 8], f16>
!top = !torch.tensor<[4, 1], f16>

// The softmax reads the scores themselves.
// CHECK-LABEL: func.func @by_max(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.softmax.int(%x, 1)
// CHECK-NEXT:  func.return %[[R]]
func.func @by_max(%x: !t) -> !t {
  %top, %where = torch.aten.max.dim(%x, -1, keepdim=true) : !top, !torch.tensor<[4, 1], i64>
  %shifted = torch.aten.sub.Tensor(%x, %top) : !t
  %r = torch.aten.softmax.int(%shifted, 1) : !t
  func.return %r : !t
}

// A softmax that widens still does.
// CHECK-LABEL: func.func @by_amax(
// CHECK-NEXT:  torch.aten.softmax.int(%x, 1, dtype=f32)
func.func @by_amax(%x: !t) -> !torch.tensor<[4, 8], f32> {
  %top = torch.aten.amax(%x, [1], true) : !top
  %shifted = torch.aten.sub.Tensor(%x, %top) : !t
  %r = torch.aten.softmax.int(%shifted, 1, dtype=f32) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
