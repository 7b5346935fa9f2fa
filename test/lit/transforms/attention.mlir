// RUN: ascir-opt %s --fuse-attention | filecheck %s

// The two passes never undo each other.
// RUN: ascir-opt %s --fuse-attention --decompose --fuse-attention --decompose | filecheck %s

!q = !torch.tensor<[batch, 4, seq, 64], f16>
!kv = !torch.tensor<[batch, 2, keys, 64], f16>
!flat = !torch.tensor<[batch, 16, 64], bf16>

// The scale becomes explicit: one over the root of the depth.
// CHECK-LABEL: func.func @default_scale(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125)
// CHECK-NEXT:  func.return %[[R]]
func.func @default_scale(%q: !q, %k: !q, %v: !q) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// The caller's own scale and `is_causal` are kept.
// CHECK-LABEL: func.func @causal_with_a_scale(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.5, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @causal_with_a_scale(%q: !q, %k: !q, %v: !q) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=0.5) : !q
  func.return %r : !q
}

// The vendor leaves a query with no key undefined, so a `where` gives it eager's zeros.
// CHECK-LABEL: func.func @grouped_heads_and_a_mask(
// CHECK:       %[[MASK:.*]] = torch.aten.reshape(%m, [1, 1, seq, keys])
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[MASK]], scale=0.125, zeroes_empty=false)
// CHECK-NEXT:  torch.aten.any.dim(%[[MASK]], 3, keepdim=true)
// CHECK:       torch.aten.where.self(
func.func @grouped_heads_and_a_mask(%q: !q, %k: !kv, %v: !kv, %m: !torch.tensor<[seq, keys], bool>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, enable_gqa=true) : !q
  func.return %r : !q
}

// The operation takes rank 4 only.
// CHECK-LABEL: func.func @rank_3_gets_one_head(
// CHECK-NEXT:  %[[Q_RESHAPE:.*]] = torch.aten.reshape(%q, [batch, 1, 16, 64])
// CHECK-NEXT:  %[[K_RESHAPE:.*]] = torch.aten.reshape(%k, [batch, 1, 16, 64])
// CHECK-NEXT:  %[[V_RESHAPE:.*]] = torch.aten.reshape(%v, [batch, 1, 16, 64])
// CHECK-NEXT:  %[[ATTENTION:.*]] = npu.attention(%[[Q_RESHAPE]], %[[K_RESHAPE]], %[[V_RESHAPE]], scale=0.125)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[ATTENTION]], [batch, 16, 64])
// CHECK-NEXT:  func.return %[[R]]
func.func @rank_3_gets_one_head(%q: !flat, %k: !flat, %v: !flat) -> !flat {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !flat
  func.return %r : !flat
}

// transformers' `repeat_kv` copies each head of keys and values, which the vendor does not need.
// CHECK-LABEL: func.func @repeated_heads(
// CHECK-NEXT:  %[[K_RESHAPE:.*]] = torch.aten.reshape(%k, [batch, 2, seq, 64])
// CHECK-NEXT:  %[[V_RESHAPE:.*]] = torch.aten.reshape(%v, [batch, 2, seq, 64])
// CHECK-NEXT:  npu.attention(%q, %[[K_RESHAPE]], %[[V_RESHAPE]], scale=0.125)
func.func @repeated_heads(
    %q: !q, %k: !torch.tensor<[batch, 2, 1, seq, 64], f16>,
    %v: !torch.tensor<[batch, 2, 1, seq, 64], f16>
) -> !q {
  %k_twice = torch.aten.expand(%k, [batch, 2, 2, seq, 64]) : !torch.tensor<[batch, 2, 2, seq, 64], f16>
  %keys = torch.aten.reshape(%k_twice, [batch, 4, seq, 64]) : !q
  %v_twice = torch.aten.expand(%v, [batch, 2, 2, seq, 64]) : !torch.tensor<[batch, 2, 2, seq, 64], f16>
  %values = torch.aten.reshape(%v_twice, [batch, 4, seq, 64]) : !q
  %r = torch.aten.scaled_dot_product_attention(%q, %keys, %values) : !q
  func.return %r : !q
}

// Heads that are tiled, 0 1 0 1, are not in the order that grouped attention reads.
// CHECK-LABEL: func.func @tiled_heads_stay(
// CHECK:       %[[KEYS:.*]] = torch.aten.reshape(%{{.*}}, [batch, 4, seq, 64])
// CHECK-NEXT:  npu.attention(%q, %[[KEYS]], %[[KEYS]], scale=0.125)
func.func @tiled_heads_stay(%q: !q, %kv: !torch.tensor<[batch, 1, 2, seq, 64], f16>) -> !q {
  %twice = torch.aten.expand(%kv, [batch, 2, 2, seq, 64]) : !torch.tensor<[batch, 2, 2, seq, 64], f16>
  %keys = torch.aten.reshape(%twice, [batch, 4, seq, 64]) : !q
  %r = torch.aten.scaled_dot_product_attention(%q, %keys, %keys) : !q
  func.return %r : !q
}

// A copy that the model makes for another kernel goes, and its factor joins the scale.
// CHECK-LABEL: func.func @query_is_scaled_and_copied(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%x, %k, %v, scale=0.0625)
// CHECK-NEXT:  func.return %[[R]]
func.func @query_is_scaled_and_copied(%x: !q, %k: !q, %v: !q) -> !q {
  %scaled = torch.aten.mul.Tensor(%x, 0.5) : !q
  %q = torch.aten.clone(%scaled) : !q
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// A factor above one may overflow in the query, as it does in eager.
// CHECK-LABEL: func.func @large_factor_stays(
// CHECK-NEXT:  %[[Q:.*]] = torch.aten.mul.Tensor(%x, 3.0)
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%[[Q]], %k, %v, scale=0.125)
// CHECK-NEXT:  func.return %[[R]]
func.func @large_factor_stays(%x: !q, %k: !q, %v: !q) -> !q {
  %q = torch.aten.mul.Tensor(%x, 3.0) : !q
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// With a mask over keys that the program writes, the vendor can be told how much of them is in use.
// CHECK-LABEL: func.func @static_cache(
// CHECK:       npu.attention(%q, %{{.*}}, %values, mask=%mask, scale=0.125, zeroes_empty=false, cached=true)
func.func @static_cache(
    %q: !torch.tensor<[2, 4, 1, 64], f16>, %keys: !torch.tensor<[2, 4, 32, 64], f16>,
    %values: !torch.tensor<[2, 4, 32, 64], f16>, %k: !torch.tensor<[2, 4, 1, 64], f16>,
    %place: !torch.tensor<[1], i64>, %mask: !torch.tensor<[2, 1, 1, 32], bool>
) -> !torch.tensor<[2, 4, 1, 64], f16> {
  %written = torch.aten.index_copy_(%keys, 2, %place, %k) : !torch.tensor<[2, 4, 32, 64], f16>
  %r = torch.aten.scaled_dot_product_attention(%q, %written, %values, attn_mask=%mask) : !torch.tensor<[2, 4, 1, 64], f16>
  func.return %r : !torch.tensor<[2, 4, 1, 64], f16>
}
