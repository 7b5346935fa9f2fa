// RUN: ascir-opt %s --dense-rows | filecheck %s

!channels = !torch.tensor<[batch, 64, 16], f16>
!x = !torch.tensor<[batch, 16, 64], f16>

// A vision transformer's patches reach the norm through the add of their positions.
// CHECK-LABEL: func.func @layer_norm(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%patches, [0, 2, 1])
// CHECK-NEXT:  %[[TOKENS:.*]] = torch.aten.contiguous(%[[PERMUTE]])
// CHECK-NEXT:  %[[X:.*]] = torch.aten.add.Tensor(%[[TOKENS]], %positions)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%[[X]], [64])
// CHECK-NEXT:  func.return %[[R]]
func.func @layer_norm(%patches: !channels, %positions: !torch.tensor<[16, 64], f16>) -> !x {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %x = torch.aten.add.Tensor(%tokens, %positions) : !x
  %r = torch.aten.layer_norm(%x, [64]) : !x
  func.return %r : !x
}

// A mean over the last axis is a norm that is written out.
// CHECK-LABEL: func.func @mean_of_squares(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%patches, [0, 2, 1])
// CHECK-NEXT:  %[[TOKENS:.*]] = torch.aten.contiguous(%[[PERMUTE]])
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[TOKENS]], %[[TOKENS]])
func.func @mean_of_squares(%patches: !channels) -> !torch.tensor<[batch, 16, 1], f16> {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %squares = torch.aten.mul.Tensor(%tokens, %tokens) : !x
  %r = torch.aten.mean.dim(%squares, [2], true) : !torch.tensor<[batch, 16, 1], f16>
  func.return %r : !torch.tensor<[batch, 16, 1], f16>
}
