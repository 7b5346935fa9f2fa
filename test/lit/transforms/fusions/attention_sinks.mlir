// RUN: ascir-opt %s --fuse-attention-sinks | filecheck %s
// RUN: ascir-opt %s --fuse-attention-sinks --expand-npu | filecheck %s --check-prefix=VENDOR
// RUN: ascir-opt %s --target=cpu --fuse-sink-softmax | filecheck %s --check-prefix=CPU

!t = !torch.tensor<[2, 4, 16, 16], bf16>
!joint = !torch.tensor<[2, 4, 16, 17], bf16>
!column = !torch.tensor<[2, 4, 16, 1], bf16>
!sinks = !torch.tensor<[1, 4, 1, 1], bf16>

// The sink is one more score, whose weight is dropped. Without attention, the softmax takes it in.
// CHECK-LABEL:  func.func @appended(
// CHECK:        %[[SINKS:.*]] = torch.aten._to_copy({{.*}}) : !torch.tensor<[4], f32>
// CHECK-NEXT:   %[[R:.*]] = npu.attention(%q, %k, %v, scale=1.0, sinks=%[[SINKS]])
// CHECK-NEXT:   func.return %[[R]]
// VENDOR-LABEL: func.func @appended(
// VENDOR:       torch.npu.npu_fusion_attention({{.*}}sink=%
// CPU-LABEL:    func.func @appended(
// CPU:          %[[WEIGHTS:.*]] = npu.sink_softmax(%scores, %sinks)
// CPU-NEXT:     torch.aten.matmul(%[[WEIGHTS]], %v)
func.func @appended(%q: !t, %k: !t, %v: !t, %sinks: !sinks) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %column = torch.aten.expand(%sinks, [2, 4, 16, 1]) : !column
  %joint = torch.aten.cat([%scores, %column], dim=3) : !joint
  %all = torch.aten.softmax.int(%joint, 3) : !joint
  %weights = torch.aten.slice.Tensor(%all, dim=3, start=0, end=16) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The sink takes all of a query with no key, so that gives zeros even under a finite mask.
// CHECK-LABEL: func.func @masked(
// CHECK:       npu.attention({{.*}}mask={{.*}}sinks=
// CHECK-NOT:   mean
// CHECK:       torch.aten.full([], 0.0,
// CHECK-NEXT:  torch.aten.where.self
func.func @masked(%q: !t, %k: !t, %v: !t, %sinks: !sinks, %keep: !torch.tensor<[16, 16], bool>) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %lowest = torch.aten.full([], -3.0e+38, dtype=bf16, device=device) : !torch.tensor<[], bf16>
  %masked = torch.aten.where.self(%keep, %scores, %lowest) : !t
  %column = torch.aten.expand(%sinks, [2, 4, 16, 1]) : !column
  %joint = torch.aten.cat([%masked, %column], dim=3) : !joint
  %all = torch.aten.softmax.int(%joint, 3) : !joint
  %weights = torch.aten.slice.Tensor(%all, dim=3, start=0, end=16) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// Ordinary attention is scaled by the share that the sink leaves.
// CHECK-LABEL: func.func @rescaled(
// CHECK:       %[[R:.*]] = npu.attention(%q, %k, %v, scale=1.0, sinks=
// CHECK-NEXT:  func.return %[[R]]
func.func @rescaled(%q: !t, %k: !t, %v: !t, %sinks: !sinks) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %total = torch.aten.logsumexp(%scores, [3], true) : !column
  %margin = torch.aten.sub.Tensor(%total, %sinks) : !column
  %share = torch.aten.sigmoid(%margin) : !column
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  %plain = torch.aten.matmul(%weights, %v) : !t
  %r = torch.aten.mul.Tensor(%plain, %share) : !t
  func.return %r : !t
}

// The operator for one query has no sinks in this layout, but returns the log-sum-exp.
// VENDOR-LABEL: func.func @one_query(
// VENDOR:       %{{.*}}, %[[TOTAL:.*]] = torch.npu.npu_fused_infer_attention_score({{.*}}softmax_lse_flag=true)
// VENDOR:       %[[MARGIN:.*]] = torch.aten.sub.Tensor(%[[TOTAL]],
// VENDOR-NEXT:  torch.aten.sigmoid(%[[MARGIN]])
!one = !torch.tensor<[2, 4, 1, 16], bf16>
func.func @one_query(%q: !one, %k: !t, %v: !t, %sinks: !torch.tensor<[4], f32>) -> !one {
  %r = npu.attention(%q, %k, %v, scale=1.0, sinks=%sinks) : !one
  func.return %r : !one
}
