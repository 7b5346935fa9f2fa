// RUN: ascir-opt %s --fuse-attention --verify-diagnostics | filecheck %s

!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[8, 16, 4, 64], f16>
!table = !torch.tensor<[2, 3], i64>
!blocks = !torch.tensor<[2, 3, 16, 4, 64], f16>
!tokens = !torch.tensor<[2, 48, 4, 64], f16>
!kv = !torch.tensor<[2, 4, 48, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 48], bool>

// Keys and values that are gathered through a block table are read where they are.
// CHECK-LABEL: func.func @gathered_by_index(
// CHECK-NOT:   torch.aten.index
// CHECK-NEXT:  %[[KEYS_PERMUTE:.*]] = torch.aten.permute(%keys, [0, 2, 1, 3])
// CHECK-NEXT:  %[[VALUES_PERMUTE:.*]] = torch.aten.permute(%values, [0, 2, 1, 3])
// CHECK-NEXT:  npu.paged_attention(%q, %[[KEYS_PERMUTE]], %[[VALUES_PERMUTE]], %table, %mask, scale=0.125)
func.func @gathered_by_index(
    %q: !q, %keys: !cache, %values: !cache, %table: !table, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !blocks
  %k_tokens = torch.aten.reshape(%k_blocks, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%table]) : !blocks
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{applied attention: npu_paged_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// `index_select` raises for a negative entry, so the operation must too.
// CHECK-LABEL: func.func @gathered_by_index_select(
// CHECK-NOT:   torch.aten.index_select
// CHECK:       %[[RESHAPE:.*]] = torch.aten.reshape(%table, [2, 3])
// CHECK:       npu.paged_attention(%q, %{{.*}}, %{{.*}}, %[[RESHAPE]], %mask, scale=0.125, wraps=false)
func.func @gathered_by_index_select(
    %q: !q, %keys: !cache, %values: !cache, %table: !torch.tensor<[6], i64>, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index_select(%keys, 0, %table) : !torch.tensor<[6, 16, 4, 64], f16>
  %k_tokens = torch.aten.reshape(%k_blocks, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index_select(%values, 0, %table) : !torch.tensor<[6, 16, 4, 64], f16>
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{applied attention: npu_paged_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// A cache that keeps each head's tokens together needs no permute.
// CHECK-LABEL: func.func @stored_by_head(
// CHECK-NEXT:  npu.paged_attention(%q, %keys, %values, %table, %mask, scale=0.125)
func.func @stored_by_head(
    %q: !q, %keys: !torch.tensor<[8, 4, 16, 64], f16>, %values: !torch.tensor<[8, 4, 16, 64], f16>,
    %table: !table, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !torch.tensor<[2, 3, 4, 16, 64], f16>
  %k_heads = torch.aten.permute(%k_blocks, [0, 2, 1, 3, 4]) : !torch.tensor<[2, 4, 3, 16, 64], f16>
  %k = torch.aten.reshape(%k_heads, [2, 4, 48, 64]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%table]) : !torch.tensor<[2, 3, 4, 16, 64], f16>
  %v_heads = torch.aten.permute(%v_blocks, [0, 2, 1, 3, 4]) : !torch.tensor<[2, 4, 3, 16, 64], f16>
  %v = torch.aten.reshape(%v_heads, [2, 4, 48, 64]) : !kv
  // expected-remark @below {{applied attention: npu_paged_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The operation has one table. Here and below, attention is fused but the gathers stay.
// CHECK-LABEL: func.func @two_tables(
// CHECK-NEXT:  torch.aten.index.Tensor(%keys, [%table])
// CHECK:       torch.aten.index.Tensor(%values, [%other])
// CHECK:       npu.attention(%q, %{{.*}}, %{{.*}}, mask=%mask, scale=0.125, zeroes_empty=false)
func.func @two_tables(
    %q: !q, %keys: !cache, %values: !cache, %table: !table, %other: !table, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !blocks
  %k_tokens = torch.aten.reshape(%k_blocks, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%other]) : !blocks
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{missed attention: keys and values are gathered by different tables}}
  // expected-remark @below {{applied attention: npu_fused_infer_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The vendor's blocks hold a multiple of 16 tokens.
// CHECK-LABEL: func.func @block_size(
// CHECK-NEXT:  torch.aten.index.Tensor(%keys, [%table])
// CHECK:       torch.aten.index.Tensor(%values, [%table])
// CHECK:       npu.attention(%q, %{{.*}}, %{{.*}}, mask=%mask, scale=0.125, zeroes_empty=false)
func.func @block_size(
    %q: !q, %keys: !torch.tensor<[8, 12, 4, 64], f16>, %values: !torch.tensor<[8, 12, 4, 64], f16>,
    %table: !torch.tensor<[2, 4], i64>, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !torch.tensor<[2, 4, 12, 4, 64], f16>
  %k_tokens = torch.aten.reshape(%k_blocks, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%table]) : !torch.tensor<[2, 4, 12, 4, 64], f16>
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{missed attention: the blocks of the cache are copied: npu_paged_attention_score: a block holds 12 tokens, not a multiple of 16 up to 512}}
  // expected-remark @below {{applied attention: npu_fused_infer_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The keys' blocks are interleaved, not laid end to end.
// CHECK-LABEL: func.func @interleaved_blocks(
// CHECK-NEXT:  torch.aten.index.Tensor(%keys, [%table])
// CHECK:       torch.aten.index.Tensor(%values, [%table])
// CHECK:       npu.attention(%q, %{{.*}}, %{{.*}}, mask=%mask, scale=0.125, zeroes_empty=false)
func.func @interleaved_blocks(
    %q: !q, %keys: !cache, %values: !cache, %table: !table, %mask: !mask
) -> !q {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !blocks
  %k_turned = torch.aten.permute(%k_blocks, [0, 2, 1, 3, 4]) : !torch.tensor<[2, 16, 3, 4, 64], f16>
  %k_tokens = torch.aten.reshape(%k_turned, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%table]) : !blocks
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{applied attention: npu_fused_infer_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The gathered keys are needed anyway.
// CHECK-LABEL: func.func @gather_has_another_user(
// CHECK-NEXT:  torch.aten.index.Tensor(%keys, [%table])
// CHECK:       torch.aten.index.Tensor(%values, [%table])
// CHECK:       npu.attention(%q, %{{.*}}, %{{.*}}, mask=%mask, scale=0.125, zeroes_empty=false)
func.func @gather_has_another_user(
    %q: !q, %keys: !cache, %values: !cache, %table: !table, %mask: !mask
) -> (!q, !blocks) {
  %k_blocks = torch.aten.index.Tensor(%keys, [%table]) : !blocks
  %k_tokens = torch.aten.reshape(%k_blocks, [2, 48, 4, 64]) : !tokens
  %k = torch.aten.permute(%k_tokens, [0, 2, 1, 3]) : !kv
  %v_blocks = torch.aten.index.Tensor(%values, [%table]) : !blocks
  %v_tokens = torch.aten.reshape(%v_blocks, [2, 48, 4, 64]) : !tokens
  %v = torch.aten.permute(%v_tokens, [0, 2, 1, 3]) : !kv
  // expected-remark @below {{applied attention: npu_fused_infer_attention_score}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r, %k_blocks : !q, !blocks
}
