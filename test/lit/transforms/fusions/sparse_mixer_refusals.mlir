// RUN: ascir-opt %s --fuse-sparse-mixer --verify-diagnostics --verify-unchanged

!s = !torch.tensor<[4, 16], f32>
!far = !torch.tensor<[4, 16], bool>
!one = !torch.tensor<[4, 1], f32>
!id = !torch.tensor<[4, 1], i64>
!weights = !torch.tensor<[4, 2], f32>
!ids = !torch.tensor<[4, 2], i32>

// The first expert stays in the running, with a logit of 0.
func.func @not_removed(%logits: !s) -> (!weights, !ids) {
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
  %left = torch.aten.scatter.value(%logits, -1, %id0, 0.0) : !s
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
  // expected-remark @below {{missed sparse_mixer: it picks from other logits}}
  %ids = npu.checked_index(%both, 0, 16, i32) : !ids
  func.return %weights, %ids : !weights, !ids
}

// The second pick counts more experts as near.
func.func @two_thresholds(%logits: !s) -> (!weights, !ids) {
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
  %far1 = torch.aten.gt.Scalar(%gap1, 0.5) : !far
  %near1 = torch.aten.where.self(%far1, %lowest, %left) : !s
  %shares1 = torch.aten.softmax.int(%near1, 1) : !s
  %weight1 = torch.aten.gather(%shares1, -1, %id1) : !one
  %weights = torch.aten.cat([%weight0, %weight1], dim=1) : !weights
  %both = torch.aten.cat([%id0, %id1], dim=1) : !torch.tensor<[4, 2], i64>
  // expected-remark @below {{missed sparse_mixer: the two picks have different thresholds}}
  %ids = npu.checked_index(%both, 0, 16, i32) : !ids
  func.return %weights, %ids : !weights, !ids
}

// There are more logits than experts.
func.func @few_experts(%logits: !s) -> (!weights, !ids) {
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
  // expected-remark @below {{missed sparse_mixer: an id may name no expert}}
  %ids = npu.checked_index(%both, 0, 8, i32) : !ids
  func.return %weights, %ids : !weights, !ids
}
