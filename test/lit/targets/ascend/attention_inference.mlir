// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>
!one = !torch.tensor<[2, 4, 1, 64], f16>
!mask = !torch.tensor<[2, 1, 16, 16], bool>
!cache = !torch.tensor<[3, 4, 16, 64], f16>

// A single query suits the inference operator, which takes grouped heads as they are.
// CHECK-LABEL: @decode(
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK: torch.npu.npu_fused_infer_attention_score(%[[Q]], %[[K]], %[[K]], num_heads=4, scale=0.5,
// CHECK-SAME: input_layout="BNSD", num_key_value_heads=2)
func.func @decode(%q: !one, %k: !torch.tensor<[2, 2, 16, 64], f16>) -> !one {
  %r = npu.attention(%q, %k, %k, scale=0.5) : !one
  func.return %r : !one
}

// Over a cache it takes several queries too, since only it can be told the lengths in use.
// CHECK-LABEL: @cached_prefill(
// CHECK-DAG: %[[DROPPED:.*]] = torch.aten.logical_not(%mask)
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[CACHE:.*]] = torch.aten.contiguous(%cache)
// CHECK-DAG: %[[DENSE_DROPPED:.*]] = torch.aten.contiguous(%[[DROPPED]])
// CHECK: torch.npu.npu_fused_infer_attention_score(%[[Q]], %[[CACHE]], %[[CACHE]],
// CHECK-SAME: atten_mask=%[[DENSE_DROPPED]],
func.func @cached_prefill(%q: !q, %cache: !q, %mask: !mask) -> !q {
  %r = npu.attention(%q, %cache, %cache, %mask, scale=0.5, zeroes_empty=false, cached=true) : !q
  func.return %r : !q
}

// It asks for the lengths of a cache that the program writes, but not under a constant mask.
// CHECK-LABEL: @lengths(
// CHECK: %[[LENGTHS:.*]] = npu.key_lengths(%[[DROPPED:.*]], drops=true) : !torch.ints
// CHECK-NEXT: atten_mask=%[[DROPPED]], actual_seq_lengths_kv=%[[LENGTHS]],
// CHECK-NOT: lengths
// CHECK: func.return
func.func @lengths(%q: !q, %cache: !q {torch.weight = #torch.literal<"cache">}, %mask: !mask,
    %fixed: !mask {torch.weight = #torch.literal<"fixed">}) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !q
  %hidden = npu.attention(%q, %cache, %cache, %mask, scale=0.5, zeroes_empty=false, cached=true) : !q
  %r = npu.attention(%hidden, %cache, %cache, %fixed, scale=0.5, zeroes_empty=false, cached=true) : !q
  func.return %r : !q
}

// A paged cache is read where it is. The operator checks no entry of the table, so the host does.
// CHECK-LABEL: @paged(
// CHECK-DAG: %[[TABLE:.*]] = npu.checked_index(%table, -3, 3, i32)
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[KEYS:.*]] = torch.aten.contiguous(%keys)
// CHECK-DAG: %[[VALUES:.*]] = torch.aten.contiguous(%values)
// CHECK-DAG: %[[LENGTHS:.*]] = npu.key_lengths(
// CHECK: torch.npu.npu_fused_infer_attention_score(%[[Q]], %[[KEYS]], %[[VALUES]],
// CHECK-SAME: actual_seq_lengths_kv=%[[LENGTHS]], block_table=%[[TABLE]], {{.*}}block_size=16)
func.func @paged(%q: !one, %keys: !cache, %values: !cache, %table: !torch.tensor<[2, 2], i64>,
    %mask: !torch.tensor<[2, 1, 1, 32], bool>) -> !one {
  %r = npu.paged_attention(%q, %keys, %values, %table, %mask, scale=0.5) : !one
  func.return %r : !one
}
