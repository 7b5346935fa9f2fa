// RUN: ascir-opt %s --target=ascend310p --expand-npu="keep-kernels=false" --cse | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>

// Prompt flash attention is causal by default, so that is switched off.
// CHECK-LABEL: @plain(
// CHECK-DAG: %[[Q:.*]] = torch.aten.contiguous(%q)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK: torch.npu.npu_prompt_flash_attention(%[[Q]], %[[K]], %[[V]], num_heads=4, scale_value=0.5,
// CHECK-SAME: next_tokens=2147483647, input_layout="BNSD")
func.func @plain(%q: !q, %k: !q, %v: !q) -> !q {
  %r = npu.attention(%q, %k, %v, scale=0.5) : !q
  func.return %r : !q
}

// It takes no grouped heads here, so the keys and values are repeated.
// CHECK-LABEL: @grouped_heads(
// CHECK: torch.aten.expand(%{{.*}}, [2, 2, 2, 16, 64])
// CHECK: torch.npu.npu_prompt_flash_attention(
// CHECK-NOT: num_key_value_heads
func.func @grouped_heads(%q: !q, %k: !torch.tensor<[2, 2, 16, 64], f16>) -> !q {
  %r = npu.attention(%q, %k, %k, scale=0.5) : !q
  func.return %r : !q
}
