// RUN: ascir-opt %s --fuse-sparse-mixer | filecheck %s

!s = !torch.tensor<[4, 16], f32>
!far = !torch.tensor<[4, 16], bool>
!one = !torch.tensor<[4, 1], f32>
!id = !torch.tensor<[4, 1], i64>
!weights = !torch.tensor<[4, 2], f32>
!ids = !torch.tensor<[4, 2], i32>

// Both picks are one operation, whose ids need no check.
// CHECK-LABEL: func.func @two_picks(
// CHECK-NEXT:  %[[W:.*]], %[[IDS:.*]] = npu.sparse_mixer(%logits, threshold=0.02)
// CHECK-NEXT:  func.return %[[W]], %[[IDS]]
func.func @two_picks(%logits: !s) -> (!weights, !ids) {
  %abs = torch.aten.abs(%logits) : !s
  %lowest = torch.aten.full([], -inf, dtype=f32, device=device) : !torch.tensor<[], f32>
  %top0, %id0 = torch.aten.max.dim(%logits, -1, keepdim=true) : !one, !id
  %size0 = torch.aten.clamp.Tensor(%abs, min=%top0) : !s
  %below0 = torch.aten.sub.Tensor(%top0, %logits) : !s
  %gap0 = torch.aten.div.Tensor(%below0, %size0) : !s
  %far0 = torch.aten.gt.Scalar(%gap0, 0.02) : !far
  %near0 = torch.aten.where.self(%far0, %lowest, %logits) : !s
  %shares0 = torch.aten.softmax.int(%near0, 1) : !s
  %weight0 = torch.aten.gather(%shares0, -1, %id0) : !one
  %left = torch.aten.scatter.value(%logits, -1, %id0, -inf) : !s
  %top1, %id1 = torch.aten.max.dim(%left, -1, keepdim=true) : !one, !id
  %size1 = torch.aten.clamp.Tensor(%abs, min=%top1) : !s
  %below1 = torch.aten.sub.Tensor(%top1, %logits) : !s
  %gap1 = torch.aten.div.Tensor(%below1, %size1) : !s
  %far1 = torch.aten.gt.Scalar(%gap1, 0.02) : !far
  %near1 = torch.aten.where.self(%far1, %lowest, %left) : !s
  %shares1 = torch.aten.softmax.int(%near1, 1) : !s
  %weight1 = torch.aten.gather(%shares1, -1, %id1) : !one
  %weights = torch.aten.cat([%weight0, %weight1], dim=1) : !weights
  %both = torch.aten.cat([%id0, %id1], dim=1) : !torch.tensor<[4, 2], i64>
  %ids = npu.checked_index(%both, 0, 16, i32) : !ids
  func.return %weights, %ids : !weights, !ids
}
