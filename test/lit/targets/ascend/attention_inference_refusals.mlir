// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!q = !torch.tensor<[2, 4, 16, 64], f16>
!query = !torch.tensor<[2, 4, 8, 64], f16>
!cache = !torch.tensor<[3, 4, 128, 64], f16>
!table = !torch.tensor<[2, 2], i32>
!mask = !torch.tensor<[2, 1, 1, 1], bool>

// It takes half precision only.
func.func @f32(%q: !q, %q_f32: !torch.tensor<[2, 4, 16, 64], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: it takes f16 or bf16, not f32
  %refused = npu.attention(%q_f32, %q_f32, %q_f32, scale=0.5) : !torch.tensor<[2, 4, 16, 64], f32>
  func.return
}

// An additive bias is left to fusion attention.
func.func @bias(%q: !q, %bias: !torch.tensor<[16, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: whether it scales a bias is not documented
  %refused = npu.attention(%q, %q, %q, scale=0.5, bias=%bias) : !q
  func.return
}

// So is a band with no mask beside it.
func.func @band(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: it is used for no band
  %refused = npu.attention(%q, %q, %q, scale=0.5, before=3, after=0, zeroes_empty=false) : !q
  func.return
}

// A depth of 24 is not aligned.
func.func @unaligned_depth(%q: !torch.tensor<[2, 4, 16, 16], f16>,
    %q_24: !torch.tensor<[2, 4, 16, 24], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 4, 16, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the depth, 24, is not a multiple of 16
  %refused = npu.attention(%q_24, %q_24, %q_24, scale=0.5) : !torch.tensor<[2, 4, 16, 24], f16>
  func.return
}

// One key head serves 65 query heads.
func.func @large_groups(%q: !torch.tensor<[2, 64, 16, 64], f16>,
    %k: !torch.tensor<[2, 1, 16, 64], f16>, %q_65: !torch.tensor<[2, 65, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[2, 64, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: a key head serves more than 64 query heads
  %refused = npu.attention(%q_65, %k, %k, scale=0.5) : !torch.tensor<[2, 65, 16, 64], f16>
  func.return
}

// Heads times depth must stay below 65535.
func.func @wide_heads(%q: !torch.tensor<[2, 127, 16, 512], f16>,
    %q_128: !torch.tensor<[2, 128, 16, 512], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[2, 127, 16, 512], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the heads are too wide in all
  %refused = npu.attention(%q_128, %q_128, %q_128, scale=0.5)
      : !torch.tensor<[2, 128, 16, 512], f16>
  func.return
}

// It takes one mask for all heads.
func.func @mask_for_each_head(%q: !q, %mask: !torch.tensor<[1, 16, 16], bool>,
    %mask_4: !torch.tensor<[4, 16, 16], bool>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %q, %q, %mask, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the mask differs between heads
  %refused = npu.attention(%q, %q, %q, %mask_4, scale=0.5) : !q
  func.return
}

// A single causal query would attend to every key.
func.func @causal_single_query(%q: !torch.tensor<[2, 4, 2, 64], f16>, %k: !q,
    %q_1: !torch.tensor<[2, 4, 1, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %k, %k, scale=0.5, causal=true) : !torch.tensor<[2, 4, 2, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: its causal mode is ignored for one query
  %refused = npu.attention(%q_1, %k, %k, scale=0.5, causal=true) : !torch.tensor<[2, 4, 1, 64], f16>
  func.return
}

// The batch is one above the limit.
func.func @large_batch(%q: !torch.tensor<[65536, 4, 16, 64], f16>,
    %q_65537: !torch.tensor<[65537, 4, 16, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !torch.tensor<[65536, 4, 16, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the batch, 65537, is above 65536
  %refused = npu.attention(%q_65537, %q_65537, %q_65537, scale=0.5)
      : !torch.tensor<[65537, 4, 16, 64], f16>
  func.return
}

// The queries are one above the limit.
func.func @many_queries(%q: !torch.tensor<[2, 4, 20000000, 64], f16>, %k: !q,
    %q_20000001: !torch.tensor<[2, 4, 20000001, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: chosen
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 20000000, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the number of queries, 20000001, is above 20000000
  %refused = npu.attention(%q_20000001, %k, %k, scale=0.5)
      : !torch.tensor<[2, 4, 20000001, 64], f16>
  func.return
}

// The keys are one above the limit.
func.func @many_keys(%q: !q, %k: !torch.tensor<[2, 4, 262144, 64], f16>,
    %k_262145: !torch.tensor<[2, 4, 262145, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: lost
  %taken = npu.attention(%q, %k, %k, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: npu_fused_infer_attention_score: refused: the number of keys, 262145, is above 262144
  %refused = npu.attention(%q, %k_262145, %k_262145, scale=0.5) : !q
  func.return
}

// Paged attention takes half precision only.
func.func @paged_f32(%q: !query, %keys: !cache, %table: !table, %mask: !mask,
    %q_f32: !torch.tensor<[2, 4, 8, 64], f32>, %keys_f32: !torch.tensor<[3, 4, 128, 64], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5) : !query
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: it takes f16 or bf16, not f32
  %refused = npu.paged_attention(%q_f32, %keys_f32, %keys_f32, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 8, 64], f32>
  func.return
}

// Several queries need blocks of a multiple of 128 tokens.
func.func @paged_prefill_small_blocks(%q: !query, %keys: !torch.tensor<[3, 4, 64, 64], f16>,
    %table: !table, %mask: !mask) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: a block holds 64 tokens, not a multiple of 128 up to 512
  %refused = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5) : !query
  func.return
}

// A single query needs blocks of a multiple of 16.
func.func @paged_decode_small_blocks(%q: !torch.tensor<[2, 4, 1, 64], f16>,
    %keys: !torch.tensor<[3, 4, 16, 64], f16>, %table: !table, %mask: !mask,
    %keys_8: !torch.tensor<[3, 4, 8, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 1, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: a block holds 8 tokens, not a multiple of 16 up to 512
  %refused = npu.paged_attention(%q, %keys_8, %keys_8, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 1, 64], f16>
  func.return
}

// A block holds at most 512 tokens.
func.func @paged_large_blocks(%q: !query, %keys: !torch.tensor<[3, 4, 512, 64], f16>,
    %table: !table, %mask: !mask, %keys_640: !torch.tensor<[3, 4, 640, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5) : !query
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: a block holds 640 tokens, not a multiple of 128 up to 512
  %refused = npu.paged_attention(%q, %keys_640, %keys_640, %table, %mask, scale=0.5) : !query
  func.return
}

// At other depths, sequences could not share blocks.
func.func @paged_depth_96(%q: !torch.tensor<[2, 4, 8, 96], f16>,
    %keys: !torch.tensor<[3, 4, 128, 96], f16>, %table: !table, %mask: !mask) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: it takes several queries at depths 64 and 128
  %refused = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 8, 96], f16>
  func.return
}

// The batch is one above the limit.
func.func @paged_large_batch(%q: !torch.tensor<[65536, 4, 8, 64], f16>, %keys: !cache,
    %table: !torch.tensor<[65536, 2], i32>, %mask: !torch.tensor<[65536, 1, 1, 1], bool>,
    %q_65537: !torch.tensor<[65537, 4, 8, 64], f16>,
    %table_65537: !torch.tensor<[65537, 2], i32>,
    %mask_65537: !torch.tensor<[65537, 1, 1, 1], bool>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[65536, 4, 8, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: the batch, 65537, is above 65536
  %refused = npu.paged_attention(%q_65537, %keys, %keys, %table_65537, %mask_65537, scale=0.5)
      : !torch.tensor<[65537, 4, 8, 64], f16>
  func.return
}

// The queries are one above the limit.
func.func @paged_many_queries(%q: !torch.tensor<[2, 4, 20000000, 64], f16>, %keys: !cache,
    %table: !table, %mask: !mask, %q_20000001: !torch.tensor<[2, 4, 20000001, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 20000000, 64], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: the number of queries, 20000001, is above 20000000
  %refused = npu.paged_attention(%q_20000001, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 20000001, 64], f16>
  func.return
}

// The table names one block too many.
func.func @paged_many_keys(%q: !query, %keys: !cache, %table: !torch.tensor<[2, 2048], i32>,
    %mask: !mask, %table_2049: !torch.tensor<[2, 2049], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5) : !query
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: the number of keys, 262272, is above 262144
  %refused = npu.paged_attention(%q, %keys, %keys, %table_2049, %mask, scale=0.5) : !query
  func.return
}

// A bad entry is sent to a block of the cache, so there must be one.
func.func @paged_no_block(%q: !query, %keys: !torch.tensor<[blocks + 1, 4, 128, 64], f16>,
    %table: !table, %mask: !mask, %keys_blocks: !torch.tensor<[blocks, 4, 128, 64], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: chosen
  %taken = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5) : !query
  // CHECK: :[[# @LINE + 2]]:3: npu.paged_attention
  // CHECK: npu_paged_attention_score: refused: the cache may have no block
  %refused = npu.paged_attention(%q, %keys_blocks, %keys_blocks, %table, %mask, scale=0.5) : !query
  func.return
}
