// RUN: ascir-opt %s --read-on-host --verify-diagnostics --verify-unchanged

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>
!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[2, 4, 32, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 32], bool>

// These ids are proved to be good.
func.func @proved_ids(%table: !table, %ids: !ids) -> !rows {
  %inside = torch.aten.clamp(%ids, 0, 19) : !ids
  %r = kernel.launch([%inside, %table], strides=[[1], [16, 1], [16, 1]]) {
  ^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=16, tile=[1, 16]) {
      %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
      %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
      kernel.store(%row, %to, strides=[16, 1])
    }
  } : !rows
  func.return %r : !rows
}

// Bags without flags have no id that could be bad.
func.func @bags_without_flags(%table: !table, %ids: !ids) -> !rows {
  %r, %flags = npu.embedding_bags([%table], %ids, pooling="none", layout=[[1, -1, 0, 0, 1, 1, 20, 0, 0, 0, 0, 0, 0]], id_steps=["remainder"]) : !rows, !torch.tensor<[0], i64>
  func.return %r : !rows
}

// Keys that nothing writes are no cache, and are likely all in use.
func.func @no_cache(%q: !q, %cache: !cache, %mask: !mask) -> !q {
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// Without a mask, every key counts.
func.func @no_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// A constant mask is not worth a wait in each call.
func.func @constant_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask {torch.weight = #torch.literal<"mask">}) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// This mask does not tell the keys apart.
func.func @broadcast_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !torch.tensor<[2, 1, 1, 1], bool>) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// In this mode the mask is a fixed triangle.
func.func @sparse_mode(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, num_heads=4, input_layout="BNSD", sparse_mode=2) : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// The call has lengths already.
func.func @given_lengths(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, num_heads=4, input_layout="BNSD", actual_seq_lengths_kv=[9, 9]) : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// On Ascend, only the vendor's attention is given lengths.
func.func @aten_attention(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
}

// Another wait for the device is reported, since nothing can be done about it.
func.func @runs_on_the_host(%x: !torch.tensor<[32, 32], i8>) -> !torch.tensor<[32, 32], i32> {
  // expected-remark @below {{missed on_the_device: torch_npu lacks aten._int_mm, so each call copies its operands to the host}}
  %r = torch.aten._int_mm(%x, %x) : !torch.tensor<[32, 32], i32>
  func.return %r : !torch.tensor<[32, 32], i32>
}

// At load, that wait does no harm.
func.func @runs_on_the_host_at_load(%x: !torch.tensor<[32, 32], i8> {torch.weight = #torch.literal<"x">}) -> !torch.tensor<[32, 32], i32> {
  %product = torch.aten._int_mm(%x, %x) : !torch.tensor<[32, 32], i32>
  %r = torch.aten.neg(%product) : !torch.tensor<[32, 32], i32>
  func.return %r : !torch.tensor<[32, 32], i32>
}
