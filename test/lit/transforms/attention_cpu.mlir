// RUN: ascir-opt %s --target=cpu --fuse-attention | filecheck %s
// RUN: ascir-opt %s --target=cuda --fuse-attention | filecheck %s --check-prefix=CUDA

// Off Ascend the call stays torch's, and is told what lets its kernels do less.

!q = !torch.tensor<[2, 4, 16, 64], f32>
!mask = !torch.tensor<[16, 16], bool>

// A mask that is proved causal becomes the flag.
// CHECK-LABEL: func.func @causal_mask(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true)
// CHECK-NEXT:  func.return %[[R]]
// CUDA-LABEL: func.func @causal_mask(
// CUDA-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true)
// CUDA-NEXT:  func.return %[[R]]
func.func @causal_mask(%q: !q, %k: !q, %v: !q) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %mask = torch.aten.tril(%ones) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Repeated heads are read once. On a GPU, only the kernel for half precision can do that.
// CHECK-LABEL: func.func @repeated_heads(
// CHECK-NEXT:  %[[K_RESHAPE:.*]] = torch.aten.reshape(%k, [2, 2, 16, 64])
// CHECK-NEXT:  %[[V_RESHAPE:.*]] = torch.aten.reshape(%v, [2, 2, 16, 64])
// CHECK-NEXT:  torch.aten.scaled_dot_product_attention(%q, %[[K_RESHAPE]], %[[V_RESHAPE]], enable_gqa=true)
// CUDA-LABEL: func.func @repeated_heads(
// CUDA:       %[[KEYS:.*]] = torch.aten.reshape(%{{.*}}, [2, 4, 16, 64])
// CUDA:       %[[VALUES:.*]] = torch.aten.reshape(%{{.*}}, [2, 4, 16, 64])
// CUDA-NEXT:  torch.aten.scaled_dot_product_attention(%q, %[[KEYS]], %[[VALUES]])
func.func @repeated_heads(
    %q: !q, %k: !torch.tensor<[2, 2, 1, 16, 64], f32>, %v: !torch.tensor<[2, 2, 1, 16, 64], f32>
) -> !q {
  %k_twice = torch.aten.expand(%k, [2, 2, 2, 16, 64]) : !torch.tensor<[2, 2, 2, 16, 64], f32>
  %keys = torch.aten.reshape(%k_twice, [2, 4, 16, 64]) : !q
  %v_twice = torch.aten.expand(%v, [2, 2, 2, 16, 64]) : !torch.tensor<[2, 2, 2, 16, 64], f32>
  %values = torch.aten.reshape(%v_twice, [2, 4, 16, 64]) : !q
  %r = torch.aten.scaled_dot_product_attention(%q, %keys, %values) : !q
  func.return %r : !q
}

// The CPU's library would make a bool mask additive in every layer. Here CSE can share that.
// CHECK-LABEL: func.func @bool_mask(
// CHECK-NEXT:  %[[ZERO:.*]] = torch.aten.full([], 0.0, dtype=f32,
// CHECK-NEXT:  %[[MINUS_INF:.*]] = torch.aten.full([], -inf, dtype=f32,
// CHECK-NEXT:  %[[WHERE:.*]] = torch.aten.where.self(%mask, %[[ZERO]], %[[MINUS_INF]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%[[WHERE]])
// CHECK-NEXT:  func.return %[[R]]
// CUDA-LABEL: func.func @bool_mask(
// CUDA-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask)
// CUDA-NEXT:  func.return %[[R]]
func.func @bool_mask(%q: !q, %k: !q, %v: !q, %mask: !mask) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The library takes any other bias as it is.
// CHECK-LABEL: func.func @bias_stays(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%bias)
// CHECK-NEXT:  func.return %[[R]]
func.func @bias_stays(%q: !q, %k: !q, %v: !q, %bias: !torch.tensor<[16, 16], f32>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%bias) : !q
  func.return %r : !q
}

// A causal kernel may mask before it scales, so under a negative scale the mask stays a mask.
// CHECK-LABEL: func.func @negative_scale(
// CHECK:       torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%{{.*}}, scale=-0.5)
func.func @negative_scale(%q: !q, %k: !q, %v: !q) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %mask = torch.aten.tril(%ones) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask, scale=-0.5) : !q
  func.return %r : !q
}
