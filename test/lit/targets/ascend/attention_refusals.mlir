// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!q = !torch.tensor<[2, 4, 16, 64], f16>

// It would read the whole cache, in use or not.
func.func @cache(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: it takes no lengths for a cache
  %refused = npu.attention(%q, %q, %q, scale=0.5, cached=true) : !q
  func.return
}

// The target has f64, and the operator does not.
func.func @f64(%q: !torch.tensor<[2, 4, 16, 64], f32>, %q_f64: !torch.tensor<[2, 4, 16, 64], f64>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 64], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: it takes f16 or bf16 or f32, not f64
  %refused = npu.attention(%q_f64, %q_f64, %q_f64, scale=0.5) : !torch.tensor<[2, 4, 16, 64], f64>
  func.return
}

// In f32, a depth of 6 is not aligned.
func.func @odd_depth_in_f32(%q: !torch.tensor<[2, 4, 16, 8], f32>,
    %q_6: !torch.tensor<[2, 4, 16, 6], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: in f32 the depth must be a multiple of 4
  %refused = npu.attention(%q_6, %q_6, %q_6, scale=0.5) : !torch.tensor<[2, 4, 16, 6], f32>
  func.return
}

// The batch is one above the limit.
func.func @large_batch(%q: !torch.tensor<[2000000, 4, 16, 64], f16>,
    %q_2000001: !torch.tensor<[2000001, 4, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2000000, 4, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the batch, 2000001, is above 2000000
  %refused = npu.attention(%q_2000001, %q_2000001, %q_2000001, scale=0.5)
      : !torch.tensor<[2000001, 4, 16, 64], f16>
  func.return
}

// The queries are one above the limit.
func.func @many_queries(%q: !torch.tensor<[2, 4, 1000000, 64], f16>, %k: !q,
    %q_1000001: !torch.tensor<[2, 4, 1000001, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 1000000, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the number of queries, 1000001, is above 1000000
  %refused = npu.attention(%q_1000001, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 1000001, 64], f16>
  func.return
}

// The keys are one above the limit.
func.func @many_keys(%q: !q, %k: !torch.tensor<[2, 4, 1000000, 64], f16>,
    %k_1000001: !torch.tensor<[2, 4, 1000001, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the number of keys, 1000001, is above 1000000
  %refused = npu.attention(%q, %k_1000001, %k_1000001, scale=0.5) : !q
  func.return
}

// The band mode needs a band that holds the diagonal.
func.func @band_off_the_diagonal(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5, before=3, after=0, zeroes_empty=false) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the band is not proved to reach the last query's last key
  %refused = npu.attention(%q, %q, %q, scale=0.5, before=3, after=-1, zeroes_empty=false) : !q
  func.return
}

// It would scale the bias along with the scores.
func.func @scaled_bias(%q: !q, %bias: !torch.tensor<[16, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=1.0, bias=%bias) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: it adds a bias before it scales, and the scale is not 1
  %refused = npu.attention(%q, %q, %q, scale=0.5, bias=%bias) : !q
  func.return
}

// The number of heads is a literal argument of the call.
func.func @symbolic_heads(%q: !torch.tensor<[2, heads, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the number or the depth of the heads is symbolic
  %refused = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, heads, 16, 64], f16>
  func.return
}

// The heads are one above the limit.
func.func @many_heads(%q: !torch.tensor<[2, 256, 16, 64], f16>,
    %q_257: !torch.tensor<[2, 257, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 256, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: there are 257 heads, not 1 to 256
  %refused = npu.attention(%q_257, %q_257, %q_257, scale=0.5) : !torch.tensor<[2, 257, 16, 64], f16>
  func.return
}

// The depth is one above the limit.
func.func @deep_heads(%q: !torch.tensor<[2, 4, 16, 512], f16>,
    %q_513: !torch.tensor<[2, 4, 16, 513], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 512], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the depth, 513, is not 1 to 512
  %refused = npu.attention(%q_513, %q_513, %q_513, scale=0.5) : !torch.tensor<[2, 4, 16, 513], f16>
  func.return
}

// Shallower values are padded, but deeper ones cannot be.
func.func @deep_values(%q: !q, %v: !torch.tensor<[2, 4, 16, 32], f16>,
    %v_128: !torch.tensor<[2, 4, 16, 128], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: chosen
  %taken = npu.attention(%q, %q, %v, scale=0.5) : !torch.tensor<[2, 4, 16, 32], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fusion_attention: refused: the values are deeper than the keys
  %refused = npu.attention(%q, %q, %v_128, scale=0.5) : !torch.tensor<[2, 4, 16, 128], f16>
  func.return
}
