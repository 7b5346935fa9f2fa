// RUN: ascir-opt %s --fuse-attention --verify-diagnostics

// Attention is fused in each of these, and a remark says what still costs time.

!q = !torch.tensor<[2, 4, 16, 64], f16>

// Nothing is known of a mask that is an input.
func.func @dense_mask(%q: !q, %k: !q, %v: !q, %mask: !torch.tensor<[16, 16], bool>) -> !q {
  // expected-remark @below {{missed attention: the mask is not proved causal or banded, so no block is skipped}}
  // expected-remark @below {{applied attention: npu_fusion_attention}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Keys and values must have the same number of heads.
func.func @only_keys_are_repeated(%q: !q, %v: !q, %k: !torch.tensor<[2, 2, 1, 16, 64], f16>) -> !q {
  %twice = torch.aten.expand(%k, [2, 2, 2, 16, 64]) : !torch.tensor<[2, 2, 2, 16, 64], f16>
  %keys = torch.aten.reshape(%twice, [2, 4, 16, 64]) : !q
  // expected-remark @below {{missed attention: the heads of K or V are copied, since the other's are not repeated alike}}
  // expected-remark @below {{applied attention: npu_fusion_attention}}
  %r = torch.aten.scaled_dot_product_attention(%q, %keys, %v) : !q
  func.return %r : !q
}

// The operator that takes lengths has no f32.
func.func @cache_of_f32(
    %q: !torch.tensor<[2, 4, 1, 64], f32>, %k: !torch.tensor<[2, 4, 1, 64], f32>,
    %keys: !torch.tensor<[2, 4, 32, 64], f32>, %values: !torch.tensor<[2, 4, 32, 64], f32>,
    %place: !torch.tensor<[1], i64>, %mask: !torch.tensor<[2, 1, 1, 32], bool>
) -> !torch.tensor<[2, 4, 1, 64], f32> {
  %written = torch.aten.index_copy_(%keys, 2, %place, %k) : !torch.tensor<[2, 4, 32, 64], f32>
  // expected-remark @below {{missed attention: all of the cache is read: npu_fused_infer_attention_score: it takes f16 or bf16, not f32; npu_fusion_attention: it takes no lengths for a cache}}
  // expected-remark @below {{applied attention: npu_fusion_attention}}
  %r = torch.aten.scaled_dot_product_attention(%q, %written, %values, attn_mask=%mask) : !torch.tensor<[2, 4, 1, 64], f32>
  func.return %r : !torch.tensor<[2, 4, 1, 64], f32>
}
