// RUN: ascir-opt %s --lower | filecheck %s
// RUN: ascir-opt %s --lower --target=ascend310p | filecheck %s --check-prefix=310P
// RUN: ascir-opt %s --lower --target=cpu | filecheck %s --check-prefix=CPU

!q = !torch.tensor<[batch, 4, 32, 64], f16>

// The vendor drops a key where the mask is true, and leaves a query with no key undefined.
// CHECK-LABEL: @masked(
// CHECK: torch.aten.logical_not(
// CHECK: torch.npu.npu_fusion_attention({{.*}}, 4, "BNSD", atten_mask={{%\w+}}, scale=0.125,
// CHECK-SAME: torch.guards = #torch.literal<[lt(0, batch),
// CHECK: {{torch.aten.any.dim|kernel.max}}(
// CHECK: {{torch.aten.where.self|kernel.select}}(
// 310P: torch.npu.npu_prompt_flash_attention({{.*}}atten_mask={{.*}}scale_value=0.125
// CPU: torch.aten.scaled_dot_product_attention(%q, %q, %q, attn_mask={{%\w+}}, scale=0.125)
func.func @masked(%q: !q, %m: !torch.tensor<[32, 32], bool>) -> !q {
  %r = npu.attention(%q, %q, %q, mask=%m, scale=0.125) : !q
  func.return %r : !q
}

// CHECK-LABEL: @causal(
// CHECK: [[MASK:%\w+]] = torch.aten.triu({{.*}}diagonal=1) : !torch.tensor<[2048, 2048], bool>
// CHECK: torch.npu.npu_fusion_attention({{.*}}atten_mask=[[MASK]], scale=0.5, next_tockens=0, sparse_mode=2)
// CPU: torch.aten.scaled_dot_product_attention(%q, %q, %q, is_causal=true, scale=0.5)
func.func @causal(%q: !q) -> !q {
  %r = npu.attention(%q, %q, %q, scale=0.5, causal=true) : !q
  func.return %r : !q
}

// CHECK-LABEL: @one_query(
// CHECK: torch.npu.npu_fused_infer_attention_score({{.*}}num_heads=4, scale=0.125,{{.*}} num_key_value_heads=2
// CPU: torch.aten.scaled_dot_product_attention(%q, %k, %k, scale=0.125, enable_gqa=true)
func.func @one_query(%q: !torch.tensor<[2, 4, 1, 64], f16>, %k: !torch.tensor<[2, 2, 32, 64], f16>) -> !torch.tensor<[2, 4, 1, 64], f16> {
  %r = npu.attention(%q, %k, %k, scale=0.125) : !torch.tensor<[2, 4, 1, 64], f16>
  func.return %r : !torch.tensor<[2, 4, 1, 64], f16>
}
