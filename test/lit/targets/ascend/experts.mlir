// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!logits = !torch.tensor<[4, 8], f32>
!weights = !torch.tensor<[4, 2], f32>
!ids = !torch.tensor<[4, 2], i32>
!x = !torch.tensor<[4, 16], f16>
!rows = !torch.tensor<[8, 16], f16>
!places = !torch.tensor<[8], i32>
!counts = !torch.tensor<[8], i64>

// The softmax and the choice of the best experts are one call.
// CHECK-LABEL: @softmax_gate(
// CHECK: %[[LOGITS:.*]] = torch.aten.contiguous(%logits)
// CHECK: %[[WEIGHTS:.*]], %[[IDS:.*]], %{{.*}} = torch.npu.npu_moe_gating_top_k_softmax(%[[LOGITS]], k=2)
// CHECK-NEXT: func.return %[[WEIGHTS]], %[[IDS]]
func.func @softmax_gate(%logits: !logits) -> (!weights, !ids) {
  %weights, %ids = npu.softmax_gate(%logits, k=2) : !weights, !ids
  func.return %weights, %ids : !weights, !ids
}

// The sigmoid gate ranks its groups by their best two experts.
// CHECK-LABEL: @sigmoid_gate(
// CHECK-DAG: %[[LOGITS:.*]] = torch.aten.contiguous(%logits)
// CHECK-DAG: %[[BIAS:.*]] = torch.aten.contiguous(%bias)
// CHECK: torch.npu.npu_moe_gating_top_k(%[[LOGITS]], 2, bias=%[[BIAS]], group_count=2,
// CHECK-SAME: group_select_mode=1, norm_type=1, routed_scaling_factor=2.5, eps=0.0)
func.func @sigmoid_gate(%logits: !logits, %bias: !torch.tensor<[8], f32>) -> (!weights, !ids) {
  %weights, %ids = npu.sigmoid_gate(%logits, %bias, k=2, groups=2, factor=2.5) : !weights, !ids
  func.return %weights, %ids : !weights, !ids
}

// Routing also counts each expert's rows.
// CHECK-LABEL: @route(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[IDS:.*]] = torch.aten.contiguous(%ids)
// CHECK: torch.npu.npu_moe_init_routing_v2(%[[X]], %[[IDS]], active_num=8, expert_num=8,
// CHECK-SAME: expert_tokens_num_type=1, expert_tokens_num_flag=true, active_expert_range=[0, 8])
func.func @route(%x: !x, %ids: !ids) -> (!rows, !places, !counts) {
  %rows, %places, %counts = npu.route(%x, %ids, experts=8) : !rows, !places, !counts
  func.return %rows, %places, %counts : !rows, !places, !counts
}

// The grouped matmul reads those counts on the device.
// CHECK-LABEL: @expert_matmul(
// CHECK-DAG: %[[ROWS:.*]] = torch.aten.contiguous(%rows)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[COUNTS:.*]] = torch.aten.contiguous(%counts)
// CHECK: torch.npu.npu_grouped_matmul([%[[ROWS]]], [%[[W]]], group_list=%[[COUNTS]], split_item=2,
// CHECK-SAME: group_type=0, group_list_type=1)
func.func @expert_matmul(%rows: !rows, %w: !torch.tensor<[8, 16, 16], f16>, %counts: !counts)
    -> !rows {
  %r = npu.expert_matmul(%rows, %w, %counts) : !rows
  func.return %r : !rows
}

// It widens int8 experts itself.
// CHECK-LABEL: @int8_experts(
// CHECK-DAG: %[[ROWS:.*]] = torch.aten.contiguous(%rows)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK: torch.npu.npu_grouped_matmul([%[[ROWS]]], [%[[W]]], antiquant_scale=[%{{[^,]*}}],
// CHECK-SAME: antiquant_offset=[%{{.*}}],
func.func @int8_experts(%rows: !rows, %w: !torch.tensor<[8, 16, 16], i8>, %counts: !counts,
    %scale: !torch.tensor<[8, 1, 16], f16>) -> !rows {
  %r = npu.expert_matmul(%rows, %w, %counts, %scale) : !rows
  func.return %r : !rows
}

// The weighted sum undoes the routing.
// CHECK-LABEL: @combine(
// CHECK-DAG: %[[ROWS:.*]] = torch.aten.contiguous(%rows)
// CHECK-DAG: %[[PLACES:.*]] = torch.aten.contiguous(%places)
// CHECK-DAG: %[[WEIGHTS:.*]] = torch.aten.contiguous(%weights)
// CHECK: torch.npu.npu_moe_token_unpermute(%[[ROWS]], %[[PLACES]], probs=%[[WEIGHTS]])
func.func @combine(%rows: !rows, %places: !places, %weights: !weights) -> !x {
  %r = npu.combine(%rows, %places, %weights) : !x
  func.return %r : !x
}
