// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!q = !torch.tensor<[2, 4, 16, 64], f16>

// torch_npu fuses no f64.
func.func @f64(%q: !torch.tensor<[2, 4, 16, 64], f32>, %q_f64: !torch.tensor<[2, 4, 16, 64], f64>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !torch.tensor<[2, 4, 16, 64], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: it takes f16 or bf16 or f32, not f64
  %refused = torch.aten.scaled_dot_product_attention(%q_f64, %q_f64, %q_f64)
      : !torch.tensor<[2, 4, 16, 64], f64>
  func.return
}

// There is a second batch axis.
func.func @rank_5(%q: !q, %q_rank_5: !torch.tensor<[1, 2, 4, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: torch_npu fuses it for rank 4 only
  %refused = torch.aten.scaled_dot_product_attention(%q_rank_5, %q_rank_5, %q_rank_5)
      : !torch.tensor<[1, 2, 4, 16, 64], f16>
  func.return
}

// The mask is f16.
func.func @additive_mask(%q: !q, %mask: !torch.tensor<[16, 16], bool>,
    %mask_f16: !torch.tensor<[16, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q, %mask) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: torch_npu does not fuse an additive mask
  %refused = torch.aten.scaled_dot_product_attention(%q, %q, %q, %mask_f16) : !q
  func.return
}

// All samples share their keys and values.
func.func @shared_keys(%q: !q, %k: !torch.tensor<[1, 4, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: torch_npu does not fuse a broadcast batch
  %refused = torch.aten.scaled_dot_product_attention(%q, %k, %k) : !q
  func.return
}

// The depth is one above the limit.
func.func @deep_heads(%q: !torch.tensor<[2, 4, 16, 512], f16>,
    %q_513: !torch.tensor<[2, 4, 16, 513], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !torch.tensor<[2, 4, 16, 512], f16>
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: torch_npu fuses it up to a depth of 512
  %refused = torch.aten.scaled_dot_product_attention(%q_513, %q_513, %q_513)
      : !torch.tensor<[2, 4, 16, 513], f16>
  func.return
}

// In f32, a depth of 6 is not aligned.
func.func @odd_depth_in_f32(%q: !torch.tensor<[2, 4, 16, 8], f32>,
    %q_6: !torch.tensor<[2, 4, 16, 6], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !torch.tensor<[2, 4, 16, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: fused_sdpa: refused: in f32 the depth must be a multiple of 4
  %refused = torch.aten.scaled_dot_product_attention(%q_6, %q_6, %q_6)
      : !torch.tensor<[2, 4, 16, 6], f32>
  func.return
}

// The decomposition draws no random numbers.
func.func @dropout(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: lost
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: it has dropout
  %refused = torch.aten.scaled_dot_product_attention(%q, %q, %q, dropout_p=0.5) : !q
  func.return
}

// ATen's kernels disagree on whether this gives NaN.
func.func @negative_scale(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: lost
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q, is_causal=true, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: it is causal, and the scale is not positive
  %refused = torch.aten.scaled_dot_product_attention(%q, %q, %q, is_causal=true, scale=-0.5) : !q
  func.return
}

// Eager raises here, so the call must stay.
func.func @mixed_dtypes(%q: !q, %k: !torch.tensor<[2, 4, 16, 64], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: the dtypes differ
  %refused = torch.aten.scaled_dot_product_attention(%q, %k, %k) : !q
  func.return
}

// Nothing says that `n` is 64.
func.func @unproved_depth(%q: !q, %k: !torch.tensor<[2, 4, 16, n], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: query and key are not proved equal in depth
  %refused = torch.aten.scaled_dot_product_attention(%q, %k, %q) : !q
  func.return
}

// Nothing says that `n` is 16.
func.func @unproved_length(%q: !q, %v: !torch.tensor<[2, 4, n, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: key and value are not proved equal in length
  %refused = torch.aten.scaled_dot_product_attention(%q, %q, %v) : !q
  func.return
}

// `n` may be 1, or it may be 16.
func.func @unproved_mask(%q: !q, %mask: !torch.tensor<[16, 16], bool>,
    %mask_n: !torch.tensor<[n, 16], bool>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: lost
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q, %mask) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: the mask is not proved to fit
  %refused = torch.aten.scaled_dot_product_attention(%q, %q, %q, %mask_n) : !q
  func.return
}

// Matrices have no heads to group.
func.func @groups_without_heads(%q: !torch.tensor<[1, 16, 64], f16>,
    %q_rank_2: !torch.tensor<[16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: chosen
  %taken = torch.aten.scaled_dot_product_attention(%q, %q, %q, enable_gqa=true)
      : !torch.tensor<[1, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: enable_gqa needs a head axis
  %refused = torch.aten.scaled_dot_product_attention(
      %q_rank_2, %q_rank_2, %q_rank_2, enable_gqa=true) : !torch.tensor<[16, 64], f16>
  func.return
}

// Nothing says that `n` divides 4.
func.func @unproved_groups(%q: !q, %k: !torch.tensor<[2, 2, 16, 64], f16>,
    %k_n: !torch.tensor<[2, n, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: lost
  %taken = torch.aten.scaled_dot_product_attention(%q, %k, %k, enable_gqa=true) : !q
  // CHECK: :[[# @LINE + 2]]:3: aten.scaled_dot_product_attention
  // CHECK: matmul_softmax_matmul: refused: the query heads are not proved to be a multiple of the key heads
  %refused = torch.aten.scaled_dot_product_attention(%q, %k_n, %k_n, enable_gqa=true) : !q
  func.return
}
