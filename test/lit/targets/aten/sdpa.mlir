// RUN: ascir-opt %s --decompose | filecheck %s

!q = !torch.tensor<[2, 4, 16, 64], f16>

// torch_npu has a fused kernel behind this call, so it stays.
// CHECK-LABEL: @fused(
// CHECK-NEXT: torch.aten.scaled_dot_product_attention(%q, %k, %v)
func.func @fused(%q: !q, %k: !q, %v: !q) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// With an additive mask it has none. The scores are in f32, where they neither overflow nor round.
// CHECK-LABEL: @additive_mask(
// CHECK: %[[SCORES:.*]] = torch.aten.matmul({{.*}} : !torch.tensor<[2, 4, 16, 16], f32>
// CHECK: %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.125)
// CHECK: %[[BIASED:.*]] = torch.aten.add.Tensor(%[[SCALED]], %{{.*}})
// CHECK: torch.aten.softmax.int(%[[BIASED]], 3)
// CHECK-NOT: scaled_dot_product_attention(
func.func @additive_mask(%q: !q, %k: !q, %v: !q, %bias: !torch.tensor<[16, 16], f16>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, %bias) : !q
  func.return %r : !q
}
