// RUN: ascir-opt %s --target=cpu --expand-npu="keep-kernels=false" --cse | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>

// On a CPU, attention is torch's own fused kernel, which takes grouped heads as they are.
// CHECK-LABEL: @library_attention(
// CHECK-NEXT: torch.aten.scaled_dot_product_attention(%q, %k, %k, is_causal=true, scale=0.5, enable_gqa=true)
func.func @library_attention(%q: !q, %k: !torch.tensor<[2, 2, 16, 64], f16>) -> !q {
  %r = npu.attention(%q, %k, %k, scale=0.5, causal=true) : !q
  func.return %r : !q
}
