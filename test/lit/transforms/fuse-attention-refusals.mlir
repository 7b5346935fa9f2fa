// RUN: ascir-opt %s -o %t.before
// RUN: ascir-opt %s --fuse-attention --remarks -o %t.after 2>&1 | filecheck %s
// RUN: diff %t.before %t.after
// RUN: ascir-opt %s --target=cpu --fuse-attention --remarks -o %t.after 2>&1 | filecheck %s --check-prefix=CPU
// RUN: diff %t.before %t.after

// CPU: missed attention: it has dropout

!q = !torch.tensor<[batch, 4, 16, 64], f16>

func.func @dropout(%q: !q, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: it has dropout
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, dropout_p=0.1) : !q
  func.return %r : !q
}

func.func @rank_5(%q: !torch.tensor<[2, 2, 4, 16, 64], f16>, %k: !torch.tensor<[2, 2, 4, 16, 64], f16>, %v: !torch.tensor<[2, 2, 4, 16, 64], f16>) -> !torch.tensor<[2, 2, 4, 16, 64], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the rank is above 4
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 2, 4, 16, 64], f16>
  func.return %r : !torch.tensor<[2, 2, 4, 16, 64], f16>
}

func.func @additive_mask(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[16, 16], f16>) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the mask is additive, and not proved to be only 0 or -inf; under a bias, the scale of 0.3 must go into the query or key and be rounded there
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, scale=0.3) : !q
  func.return %r : !q
}

func.func @symbolic_depth(%q: !torch.tensor<[2, 4, 16, depth], f16>, %k: !torch.tensor<[2, 4, 16, depth], f16>, %v: !torch.tensor<[2, 4, 16, depth], f16>) -> !torch.tensor<[2, 4, 16, depth], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the default scale is no constant
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, depth], f16>
  func.return %r : !torch.tensor<[2, 4, 16, depth], f16>
}

func.func @heads_differ(%q: !torch.tensor<[batch, 1, 16, 64], f16>, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the heads differ without enable_gqa
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

func.func @broadcast_batch(%q: !q, %k: !torch.tensor<[1, 4, 16, 64], f16>, %v: !torch.tensor<[1, 4, 16, 64], f16>) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the batch sizes differ
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

func.func @mask_and_causal(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[16, 16], bool>) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: it has a mask and is causal too
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m, is_causal=true) : !q
  func.return %r : !q
}

func.func @deeper_values(%q: !q, %k: !q, %v: !torch.tensor<[batch, 4, 16, 128], f16>) -> !torch.tensor<[batch, 4, 16, 128], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the values are deeper than the keys
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[batch, 4, 16, 128], f16>
  func.return %r : !torch.tensor<[batch, 4, 16, 128], f16>
}

func.func @symbolic_heads(%q: !torch.tensor<[2, heads, 16, 64], f16>, %k: !torch.tensor<[2, heads, 16, 64], f16>, %v: !torch.tensor<[2, heads, 16, 64], f16>) -> !torch.tensor<[2, heads, 16, 64], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the number or the depth of the heads is symbolic
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, heads, 16, 64], f16>
  func.return %r : !torch.tensor<[2, heads, 16, 64], f16>
}

func.func @too_many_heads(%q: !torch.tensor<[2, 257, 16, 64], f16>, %k: !torch.tensor<[2, 257, 16, 64], f16>, %v: !torch.tensor<[2, 257, 16, 64], f16>) -> !torch.tensor<[2, 257, 16, 64], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score, npu_fusion_attention: there are 257 heads, not 1 to 256
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 257, 16, 64], f16>
  func.return %r : !torch.tensor<[2, 257, 16, 64], f16>
}

func.func @too_deep(%q: !torch.tensor<[2, 4, 16, 528], f16>, %k: !torch.tensor<[2, 4, 16, 528], f16>, %v: !torch.tensor<[2, 4, 16, 528], f16>) -> !torch.tensor<[2, 4, 16, 528], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score, npu_fusion_attention: the depth, 528, is not 1 to 512
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 528], f16>
  func.return %r : !torch.tensor<[2, 4, 16, 528], f16>
}

func.func @f64_operands(%q: !torch.tensor<[2, 4, 16, 64], f64>, %k: !torch.tensor<[2, 4, 16, 64], f64>, %v: !torch.tensor<[2, 4, 16, 64], f64>) -> !torch.tensor<[2, 4, 16, 64], f64> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score: it takes f16 or bf16, not f64; npu_fusion_attention: it takes f16 or bf16 or f32, not f64
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 64], f64>
  func.return %r : !torch.tensor<[2, 4, 16, 64], f64>
}

func.func @unaligned_f32_depth(%q: !torch.tensor<[2, 4, 16, 6], f32>, %k: !torch.tensor<[2, 4, 16, 6], f32>, %v: !torch.tensor<[2, 4, 16, 6], f32>) -> !torch.tensor<[2, 4, 16, 6], f32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: npu_fused_infer_attention_score: it takes f16 or bf16, not f32; npu_fusion_attention: in f32 the depth must be a multiple of 4
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[2, 4, 16, 6], f32>
  func.return %r : !torch.tensor<[2, 4, 16, 6], f32>
}

func.func @observed_strides(%q: !q) -> !torch.tensor<[4], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: the program can observe the strides of the result
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f16>
  func.return %v : !torch.tensor<[4], f16>
}

func.func @negative_scale(%q: !q, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed attention: it is causal, and the scale is not positive
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=-0.5) : !q
  func.return %r : !q
}
