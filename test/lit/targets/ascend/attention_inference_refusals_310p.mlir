// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!q = !torch.tensor<[2, 4, 16, 64], f16>

// It would read the whole cache, in use or not.
func.func @cache(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: it takes no lengths for a cache
  %refused = npu.attention(%q, %q, %q, scale=0.5, cached=true) : !q
  func.return
}

// It takes f16 only.
func.func @f32(%q: !torch.tensor<[2, 4, 16, 64], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: it takes f16, not f32
  %refused = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 64], f32>
  func.return
}

// The chip itself lacks bf16.
func.func @bf16(%q: !torch.tensor<[2, 4, 16, 64], bf16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: ascend310p has no bf16
  %refused = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 64], bf16>
  func.return
}

// An additive bias is left to ATen.
func.func @bias(%q: !q, %bias: !torch.tensor<[16, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: whether it scales a bias is not documented
  %refused = npu.attention(%q, %q, %q, scale=0.5, bias=%bias) : !q
  func.return
}

// The batch is one above the limit.
func.func @large_batch(%q: !torch.tensor<[128, 4, 16, 64], f16>,
    %q_129: !torch.tensor<[129, 4, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[128, 4, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: the batch, 129, is above 128
  %refused = npu.attention(%q_129, %q_129, %q_129, scale=0.5) : !torch.tensor<[129, 4, 16, 64], f16>
  func.return
}

// The queries are one above the limit.
func.func @many_queries(%q: !torch.tensor<[2, 4, 65535, 64], f16>, %k: !q,
    %q_65536: !torch.tensor<[2, 4, 65536, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: chosen
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 65535, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: the number of queries, 65536, is above 65535
  %refused = npu.attention(%q_65536, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 65536, 64], f16>
  func.return
}

// The keys are one above the limit.
func.func @many_keys(%q: !q, %k: !torch.tensor<[2, 4, 65535, 64], f16>,
    %k_65536: !torch.tensor<[2, 4, 65536, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: chosen
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: the number of keys, 65536, is above 65535
  %refused = npu.attention(%q, %k_65536, %k_65536, scale=0.5) : !q
  func.return
}

// The causal mask would be 16 by 32.
func.func @oblong_mask(%q: !q, %k: !torch.tensor<[2, 4, 32, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5, causal=true) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: a mask must be square, in sixteens
  %refused = npu.attention(%q, %k, %k, scale=0.5, causal=true) : !q
  func.return
}

// The causal mask would be 8 by 8.
func.func @unaligned_mask(%q: !torch.tensor<[2, 4, 8, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_prompt_flash_attention: refused: a mask must be square, in sixteens
  %refused = npu.attention(%q, %q, %q, scale=0.5, causal=true) : !torch.tensor<[2, 4, 8, 64], f16>
  func.return
}
