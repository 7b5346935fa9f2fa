// RUN: ascir-opt %s --hoist-router-inputs | filecheck %s

!x = !torch.tensor<[4, 64], f16>
!wide = !torch.tensor<[4, 64], f32>
!w = !torch.tensor<[64, 64], f16>
!router = !torch.tensor<[64, 8], f32>
!logits = !torch.tensor<[4, 8], f32>
!rows = !torch.tensor<[8, 64], f16>
!places = !torch.tensor<[8], i32>
!counts = !torch.tensor<[8], i64>

// The router's cast moves above the shared expert, next to the norm.
// CHECK-LABEL: func.func @cast(
// CHECK-NEXT:  %[[NORMED:.*]] = npu.rms_norm
// CHECK-NEXT:  torch.aten._to_copy(%[[NORMED]], dtype=f32)
// CHECK-NEXT:  torch.aten.mm(%[[NORMED]], %w)
func.func @cast(%x: !x, %w: !w, %router: !router) -> (!x, !rows) {
  %normed = npu.rms_norm(%x, eps=1.0e-06, dtype=f16) : !x
  %shared = torch.aten.mm(%normed, %w) : !x
  %wide = torch.aten._to_copy(%normed, dtype=f32) : !wide
  %logits = torch.aten.mm(%wide, %router) : !logits
  %weights, %ids = npu.softmax_gate(%logits, k=2) : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  %rows, %places, %counts = npu.route(%normed, %ids, experts=8) : !rows, !places, !counts
  func.return %shared, %rows : !x, !rows
}

// The cast would read the tensor before it is written.
// CHECK-LABEL: func.func @written(
// CHECK:       torch.aten.add_.Tensor
// CHECK-NEXT:  torch.aten._to_copy
func.func @written(%x: !x, %w: !w, %router: !router) -> !rows {
  %normed = npu.rms_norm(%x, eps=1.0e-06, dtype=f16) : !x
  %shared = torch.aten.mm(%normed, %w) : !x
  %sum = torch.aten.add_.Tensor(%normed, %shared) : !x
  %wide = torch.aten._to_copy(%normed, dtype=f32) : !wide
  %logits = torch.aten.mm(%wide, %router) : !logits
  %weights, %ids = npu.softmax_gate(%logits, k=2) : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  %rows, %places, %counts = npu.route(%normed, %ids, experts=8) : !rows, !places, !counts
  func.return %rows : !rows
}
