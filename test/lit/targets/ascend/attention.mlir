// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>
!mask = !torch.tensor<[2, 1, 16, 16], bool>

// Dense operands are read as they are, in the layout BNSD.
// CHECK-LABEL: @plain(
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK: %[[R:[a-z_]+]], {{.*}} = torch.npu.npu_fusion_attention(%[[Q]], %[[K]], %[[V]], 4,
// CHECK-SAME: "BNSD", scale=0.5)
// CHECK-NEXT: func.return %[[R]]
func.func @plain(%q: !q, %k: !q, %v: !q) -> !q {
  %r = npu.attention(%q, %k, %v, scale=0.5) : !q
  func.return %r : !q
}

// Heads that are views of a projection are read with no copy, in the layout BSND.
// CHECK-LABEL: @heads_as_views(
// CHECK: torch.npu.npu_fusion_attention({{.*}}, 4, "BSND", scale=0.5)
func.func @heads_as_views(%x: !torch.tensor<[2, 16, 4, 64], f16>) -> !q {
  %q = torch.aten.permute(%x, [0, 2, 1, 3]) : !q
  %r = npu.attention(%q, %q, %q, scale=0.5) : !q
  func.return %r : !q
}

// The causal mode takes one fixed mask for every length.
// CHECK-LABEL: @causal(
// CHECK-DAG: %[[ALL:.*]] = torch.aten.full([2048, 2048], true
// CHECK-DAG: %[[FUTURE:.*]] = torch.aten.triu(%[[ALL]], diagonal=1)
// CHECK: torch.npu.npu_fusion_attention({{.*}}, atten_mask=%[[FUTURE]], scale=0.5,
// CHECK-SAME: next_tockens=0, sparse_mode=2)
func.func @causal(%q: !q) -> !q {
  %r = npu.attention(%q, %q, %q, scale=0.5, causal=true) : !q
  func.return %r : !q
}

// A sliding window is the band mode.
// CHECK-LABEL: @window(
// CHECK: torch.npu.npu_fusion_attention({{.*}}, pre_tockens=3, next_tockens=0, sparse_mode=4)
func.func @window(%q: !q) -> !q {
  %r = npu.attention(%q, %q, %q, scale=0.5, before=3, after=0, zeroes_empty=false) : !q
  func.return %r : !q
}

// The vendor's mask drops a key where it is true, and a query with no key is zeroed afterwards.
// CHECK-LABEL: @mask(
// CHECK-DAG: %[[DROPPED:.*]] = torch.aten.logical_not(%mask)
// CHECK-DAG: %[[DENSE_DROPPED:.*]] = torch.aten.contiguous(%[[DROPPED]])
// CHECK: torch.npu.npu_fusion_attention({{.*}}, atten_mask=%[[DENSE_DROPPED]], scale=0.5,
// CHECK-SAME: inner_precise=2)
// CHECK: %[[KEEPS:.*]] = torch.aten.any.dim(%mask, 3, keepdim=true)
// CHECK: %[[R:.*]] = torch.aten.where.self(%[[KEEPS]],
// CHECK-NEXT: func.return %[[R]]
func.func @mask(%q: !q, %mask: !mask) -> !q {
  %r = npu.attention(%q, %q, %q, %mask, scale=0.5) : !q
  func.return %r : !q
}

// An additive bias is the operator's position encoding.
// CHECK-LABEL: @bias(
// CHECK: %[[BIAS:.*]] = torch.aten.contiguous(%bias)
// CHECK: torch.npu.npu_fusion_attention({{.*}}, pse=%[[BIAS]])
func.func @bias(%q: !q, %bias: !torch.tensor<[1, 4, 16, 16], f16>) -> !q {
  %r = npu.attention(%q, %q, %q, scale=1.0, bias=%bias) : !q
  func.return %r : !q
}

// Values that are shallower than the keys are padded, and the result is cut back.
// CHECK-LABEL: @shallow_values(
// CHECK-DAG: %[[PADDED:.*]] = torch.aten.cat([%v, %{{.*}}], dim=3)
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%[[PADDED]])
// CHECK: %[[WIDE:[a-z_]+]], {{.*}} = torch.npu.npu_fusion_attention(%[[Q]], %[[Q]], %[[V]],
// CHECK-NEXT: torch.aten.slice.Tensor(%[[WIDE]], dim=3, start=0, end=32)
func.func @shallow_values(%q: !q, %v: !torch.tensor<[2, 4, 16, 32], f16>)
    -> !torch.tensor<[2, 4, 16, 32], f16> {
  %r = npu.attention(%q, %q, %v, scale=0.5) : !torch.tensor<[2, 4, 16, 32], f16>
  func.return %r : !torch.tensor<[2, 4, 16, 32], f16>
}
