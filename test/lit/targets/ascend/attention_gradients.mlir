// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>
!statistic = !torch.tensor<[2, 4, 16, 8], f32>

// The forward pass keeps the softmax's maxima and sums.
// CHECK-LABEL: @forward(
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK: %[[R:[a-z_]+]], %[[MAX:[a-z_]+]], %[[SUM:[a-z_]+]], {{.*}} = torch.npu.npu_fusion_attention(%[[Q]], %[[K]], %[[V]],
// CHECK-NEXT: func.return %[[R]], %[[MAX]], %[[SUM]]
func.func @forward(%q: !q, %k: !q, %v: !q) -> (!q, !statistic, !statistic) {
  %r, %max, %sum = npu.attention_forward(%q, %k, %v, scale=0.5) : !q, !statistic, !statistic
  func.return %r, %max, %sum : !q, !statistic, !statistic
}

// The gradient takes them back, with the forward result.
// CHECK-LABEL: @backward(
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK-DAG: %[[GRADIENT:.*]] = torch.aten.contiguous(%gradient)
// CHECK-DAG: %[[MAX:.*]] = torch.aten.contiguous(%max)
// CHECK-DAG: %[[SUM:.*]] = torch.aten.contiguous(%sum)
// CHECK-DAG: %[[ATTENDED:.*]] = torch.aten.contiguous(%attended)
// CHECK: torch.npu.npu_fusion_attention_grad(%[[Q]], %[[K]], %[[V]], %[[GRADIENT]], 4, "BNSD",
// CHECK-SAME: softmax_max=%[[MAX]], softmax_sum=%[[SUM]], attention_in=%[[ATTENDED]], scale_value=0.5)
func.func @backward(%gradient: !q, %attended: !q, %max: !statistic, %sum: !statistic, %q: !q,
    %k: !q, %v: !q) -> (!q, !q, !q) {
  %dq, %dk, %dv = npu.attention_backward(%gradient, %attended, %max, %sum, %q, %k, %v, scale=0.5)
      : !q, !q, !q
  func.return %dq, %dk, %dv : !q, !q, !q
}
