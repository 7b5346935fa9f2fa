// RUN: ascir-opt %s --fuse-attention --verify-diagnostics --verify-unchanged

// torch's own kernels have nothing to gain here either.
// RUN: ascir-opt %s --fuse-attention --target=cpu --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=CPU
// CPU: missed attention: it has dropout

!q = !torch.tensor<[batch, 4, 16, 64], f16>

// The vendor would draw other random numbers than eager does.
func.func @dropout(%q: !q, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed attention: it has dropout}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, dropout_p=0.1) : !q
  func.return %r : !q
}

// There are two batch axes.
func.func @rank_5(%q: !torch.tensor<[2, 2, 4, 16, 64], f16>, %k: !torch.tensor<[2, 2, 4, 16, 64], f16>, %v: !torch.tensor<[2, 2, 4, 16, 64], f16>) -> !torch.tensor<[2, 2, 4, 16, 64], f16> {
  // expected-remark @below {{missed attention: the rank is above 4}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 2, 4, 16, 64], f16>
  func.return %r : !torch.tensor<[2, 2, 4, 16, 64], f16>
}

// The vendor adds a bias before it scales, and a query times 0.3 is rounded in f16.
func.func @additive_mask(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[16, 16], f16>) -> !q {
  // expected-remark @below {{missed attention: the mask is additive, and not proved to be only 0 or -inf; under a bias, the scale of 0.3 must go into the query or key and be rounded there, which takes fast_math}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, scale=0.3) : !q
  func.return %r : !q
}

// The operation's scale is a constant.
func.func @symbolic_depth(%q: !torch.tensor<[2, 4, 16, depth], f16>, %k: !torch.tensor<[2, 4, 16, depth], f16>, %v: !torch.tensor<[2, 4, 16, depth], f16>) -> !torch.tensor<[2, 4, 16, depth], f16> {
  // expected-remark @below {{missed attention: the default scale is no constant}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, depth], f16>
  func.return %r : !torch.tensor<[2, 4, 16, depth], f16>
}

// One head of queries is broadcast over four of keys.
func.func @heads_differ(%q: !torch.tensor<[batch, 1, 16, 64], f16>, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed attention: the heads differ without enable_gqa}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// One batch of keys serves every batch of queries.
func.func @broadcast_batch(%q: !q, %k: !torch.tensor<[1, 4, 16, 64], f16>, %v: !torch.tensor<[1, 4, 16, 64], f16>) -> !q {
  // expected-remark @below {{missed attention: the batch sizes differ}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// The operation takes a mask or is causal, not both.
func.func @mask_and_causal(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[16, 16], bool>) -> !q {
  // expected-remark @below {{missed attention: it has a mask and is causal too}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, is_causal=true) : !q
  func.return %r : !q
}

// The vendor takes values that are shallower than the keys, but not deeper.
func.func @deeper_values(%q: !q, %k: !q, %v: !torch.tensor<[batch, 4, 16, 128], f16>) -> !torch.tensor<[batch, 4, 16, 128], f16> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the values are deeper than the keys}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[batch, 4, 16, 128], f16>
  func.return %r : !torch.tensor<[batch, 4, 16, 128], f16>
}

// The number of heads is a constant argument of the vendor's operators.
func.func @symbolic_heads(%q: !torch.tensor<[2, heads, 16, 64], f16>, %k: !torch.tensor<[2, heads, 16, 64], f16>, %v: !torch.tensor<[2, heads, 16, 64], f16>) -> !torch.tensor<[2, heads, 16, 64], f16> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the number or the depth of the heads is symbolic}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, heads, 16, 64], f16>
  func.return %r : !torch.tensor<[2, heads, 16, 64], f16>
}

// One head more than the vendor takes.
func.func @too_many_heads(%q: !torch.tensor<[2, 257, 16, 64], f16>, %k: !torch.tensor<[2, 257, 16, 64], f16>, %v: !torch.tensor<[2, 257, 16, 64], f16>) -> !torch.tensor<[2, 257, 16, 64], f16> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score, npu_fusion_attention: there are 257 heads, not 1 to 256}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 257, 16, 64], f16>
  func.return %r : !torch.tensor<[2, 257, 16, 64], f16>
}

// The next aligned depth after the vendor's limit.
func.func @too_deep(%q: !torch.tensor<[2, 4, 16, 528], f16>, %k: !torch.tensor<[2, 4, 16, 528], f16>, %v: !torch.tensor<[2, 4, 16, 528], f16>) -> !torch.tensor<[2, 4, 16, 528], f16> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the depth, 528, is not 1 to 512}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 528], f16>
  func.return %r : !torch.tensor<[2, 4, 16, 528], f16>
}

// No operator takes double precision.
func.func @f64_operands(%q: !torch.tensor<[2, 4, 16, 64], f64>, %k: !torch.tensor<[2, 4, 16, 64], f64>, %v: !torch.tensor<[2, 4, 16, 64], f64>) -> !torch.tensor<[2, 4, 16, 64], f64> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score: it takes f16 or bf16, not f64; npu_fusion_attention: it takes f16 or bf16 or f32, not f64}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 64], f64>
  func.return %r : !torch.tensor<[2, 4, 16, 64], f64>
}

// The one operator that takes f32 needs aligned heads.
func.func @unaligned_f32_depth(%q: !torch.tensor<[2, 4, 16, 6], f32>, %k: !torch.tensor<[2, 4, 16, 6], f32>, %v: !torch.tensor<[2, 4, 16, 6], f32>) -> !torch.tensor<[2, 4, 16, 6], f32> {
  // expected-remark @below {{missed attention: npu_fused_infer_attention_score: it takes f16 or bf16, not f32; npu_fusion_attention: in f32 the depth must be a multiple of 4}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 6], f32>
  func.return %r : !torch.tensor<[2, 4, 16, 6], f32>
}

// `as_strided` depends on the layout of eager's result.
func.func @observed_strides(%q: !q) -> !torch.tensor<[4], f16> {
  // expected-remark @below {{missed attention: the program can observe the strides of the result}}
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f16>
  func.return %v : !torch.tensor<[4], f16>
}

// A causal kernel may mask before it scales, which would turn -inf into +inf.
func.func @negative_scale(%q: !q, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed attention: it is causal, and the scale is not positive}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=-0.5) : !q
  func.return %r : !q
}

// A scale above one could overflow the query that must take it.
func.func @bias_with_a_large_scale(
    %q: !q, %k: !q, %v: !q, %bias: !torch.tensor<[16, 16], f16>
) -> !q {
  // expected-remark @below {{missed attention: the mask is additive, and not proved to be only 0 or -inf; under a bias, the scale of 2 must go into the query or key, which could overflow}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%bias, scale=2.0) : !q
  func.return %r : !q
}

// The vendor's backward operator gives no gradient for a bias.
func.func @bias_in_training(
    %q: !q {torch.trained = #torch.literal<true>}, %k: !q, %v: !q,
    %bias: !torch.tensor<[16, 16], f16>
) -> !q {
  // expected-remark @below {{missed attention: it has a bias, and so is left to torch's own gradient}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%bias) : !q
  func.return %r : !q
}

// Under the lowest float, a query with no key averages the values, and that has a gradient.
func.func @finite_mask_in_training(
    %q: !torch.tensor<[2, 4, 16, 64], f32> {torch.trained = #torch.literal<true>},
    %k: !torch.tensor<[2, 4, 16, 64], f32>, %v: !torch.tensor<[2, 4, 16, 64], f32>,
    %keep: !torch.tensor<[16, 16], bool>
) -> !torch.tensor<[2, 4, 16, 64], f32> {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %lowest = torch.aten.full([], -3.0e+38, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%keep, %zero, %lowest) : !torch.tensor<[16, 16], f32>
  // expected-remark @below {{missed attention: under a finite mask, a query with no key has a gradient of its own}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !torch.tensor<[2, 4, 16, 64], f32>
  func.return %r : !torch.tensor<[2, 4, 16, 64], f32>
}
