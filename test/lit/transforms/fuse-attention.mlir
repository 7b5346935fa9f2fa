// RUN: ascir-opt %s --fuse-attention | filecheck %s
// The two passes never undo each other.
// RUN: ascir-opt %s --fuse-attention --decompose --fuse-attention --decompose | filecheck %s

!q = !torch.tensor<[batch, 4, seq, 64], f16>
!kv = !torch.tensor<[batch, 2, keys, 64], f16>
!flat = !torch.tensor<[batch, 16, 64], bf16>

// CHECK-LABEL: @default_scale(
// CHECK-NEXT: %r = npu.attention(%q, %k, %v, scale=0.125) : !torch.tensor<[batch, 4, seq, 64], f16>
// CHECK-NEXT: func.return %r
func.func @default_scale(%q: !q, %k: !q, %v: !q) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// CHECK-LABEL: @causal_with_a_scale(
// CHECK-NEXT: %r = npu.attention(%q, %k, %v, scale=0.5, causal=true) : !torch.tensor<[batch, 4, seq, 64], f16>
// CHECK-NEXT: func.return %r
func.func @causal_with_a_scale(%q: !q, %k: !q, %v: !q) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=0.5) : !q
  func.return %r : !q
}

// CHECK-LABEL: @grouped_heads_and_a_mask(
// CHECK-NEXT: %reshape = torch.aten.reshape(%m, [1, 1, seq, keys])
// CHECK-NEXT: %attention = npu.attention(%q, %k, %v, mask=%reshape, scale=0.125, zeroes_empty=false) : !torch.tensor<[batch, 4, seq, 64], f16>
// CHECK-NEXT: torch.aten.any.dim(%reshape, 3, keepdim=true)
// CHECK: torch.aten.where.self
func.func @grouped_heads_and_a_mask(%q: !q, %k: !kv, %v: !kv, %m: !torch.tensor<[seq, keys], bool>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, enable_gqa=true) : !q
  func.return %r : !q
}

// CHECK-LABEL: @rank_3_gets_one_head(
// CHECK-NEXT: %reshape = torch.aten.reshape(%q, [batch, 1, 16, 64])
// CHECK-NEXT: %reshape_1 = torch.aten.reshape(%k, [batch, 1, 16, 64])
// CHECK-NEXT: %reshape_2 = torch.aten.reshape(%v, [batch, 1, 16, 64])
// CHECK-NEXT: %attention = npu.attention(%reshape, %reshape_1, %reshape_2, scale=0.125) : !torch.tensor<[batch, 1, 16, 64], bf16>
// CHECK-NEXT: %r = torch.aten.reshape(%attention, [batch, 16, 64])
// CHECK-NEXT: func.return %r
func.func @rank_3_gets_one_head(%q: !flat, %k: !flat, %v: !flat) -> !flat {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !flat
  func.return %r : !flat
}
