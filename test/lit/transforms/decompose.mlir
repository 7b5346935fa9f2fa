// RUN: ascir-opt %s --decompose=legal-ops=aten.matmul,aten.softmax | filecheck %s

// Without legal-ops, only what the target has no kernel for is expanded.
// RUN: ascir-opt %s --decompose --remarks 2>&1 | filecheck %s --check-prefix=ASCEND
// ASCEND: applied decompose: aten.scaled_dot_product_attention (fused_sdpa: torch_npu fuses it for rank 4 only)
// ASCEND-LABEL: func.func @half_precision_has_an_f32_softmax(
// ASCEND-NEXT: torch.aten.scaled_dot_product_attention(

// Attention stays whole where the target takes it, and where it is listed as legal.
// RUN: ascir-opt %s --target=cpu --decompose | filecheck %s --check-prefix=WHOLE
// RUN: ascir-opt %s --decompose=legal-ops=aten.scaled_dot_product_attention | filecheck %s --check-prefix=WHOLE
// WHOLE-COUNT-9: torch.aten.scaled_dot_product_attention(

!q = !torch.tensor<[4, 16], f32>
!k = !torch.tensor<[6, 16], f32>
!h = !torch.tensor<[batch, 2, seq, 16], f16>

// Attention is two matmuls around a scaled softmax.
// CHECK-LABEL: func.func @rank_2_with_the_default_scale(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[SOFTMAX]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @rank_2_with_the_default_scale(%q: !q, %k: !k, %v: !k) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// The caller's scale replaces the default.
// CHECK-LABEL: func.func @given_scale_and_another_value_depth(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.5)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[SOFTMAX]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @given_scale_and_another_value_depth(%q: !q, %k: !k, %v: !torch.tensor<[6, 3], f32>) -> !torch.tensor<[4, 3], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, scale=0.5) : !torch.tensor<[4, 3], f32>
  func.return %r : !torch.tensor<[4, 3], f32>
}

// `matmul` broadcasts the batch axes as attention does.
// CHECK-LABEL: func.func @broadcast_batch_axes(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [0, 2, 1])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.matmul(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 3)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.matmul(%[[SOFTMAX]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @broadcast_batch_axes(%q: !torch.tensor<[batch, 1, 4, 16], f32>, %k: !torch.tensor<[3, 6, 16], f32>, %v: !torch.tensor<[3, 6, 16], f32>) -> !torch.tensor<[batch, 3, 4, 16], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[batch, 3, 4, 16], f32>
  func.return %r : !torch.tensor<[batch, 3, 4, 16], f32>
}

// The default scale is then computed at run time.
// CHECK-LABEL: func.func @symbolic_depth(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[FILL:.*]] = torch.aten.full([], depth, dtype=f32,
// CHECK-NEXT:  %[[RSQRT:.*]] = torch.aten.rsqrt(%[[FILL]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], %[[RSQRT]])
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[SOFTMAX]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @symbolic_depth(%q: !torch.tensor<[seq, depth], f32>, %k: !torch.tensor<[keys, depth], f32>, %v: !torch.tensor<[keys, depth], f32>) -> !torch.tensor<[seq, depth], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[seq, depth], f32>
  func.return %r : !torch.tensor<[seq, depth], f32>
}

// A bool mask adds 0 or -inf, and a query with no key gives zeros, not NaN.
// CHECK-LABEL: func.func @bool_mask_zeroes_a_row_with_no_key(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[ZERO:.*]] = torch.aten.full([], 0.0, dtype=f32,
// CHECK-NEXT:  %[[MINUS_INF:.*]] = torch.aten.full([], -inf, dtype=f32,
// CHECK-NEXT:  %[[BIAS:.*]] = torch.aten.where.self(%m, %[[ZERO]], %[[MINUS_INF]])
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[SCALED]], %[[BIAS]])
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[ADD]], 1)
// CHECK-NEXT:  %[[NE:.*]] = torch.aten.ne.Scalar(%[[ADD]], -inf)
// CHECK-NEXT:  %[[ANY:.*]] = torch.aten.any.dim(%[[NE]], 1, keepdim=true)
// CHECK-NEXT:  %[[NOTHING:.*]] = torch.aten.full([], 0.0, dtype=f32,
// CHECK-NEXT:  %[[WEIGHTS:.*]] = torch.aten.where.self(%[[ANY]], %[[SOFTMAX]], %[[NOTHING]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[WEIGHTS]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @bool_mask_zeroes_a_row_with_no_key(%q: !q, %k: !k, %v: !k, %m: !torch.tensor<[4, 6], bool>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

// An additive mask may leave a query with no key too.
// CHECK-LABEL: func.func @additive_mask(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[SCALED]], %m)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[ADD]], 1)
// CHECK-NEXT:  %[[NE:.*]] = torch.aten.ne.Scalar(%[[ADD]], -inf)
// CHECK-NEXT:  %[[ANY:.*]] = torch.aten.any.dim(%[[NE]], 1, keepdim=true)
// CHECK-NEXT:  %[[ZERO:.*]] = torch.aten.full([], 0.0, dtype=f32,
// CHECK-NEXT:  %[[WHERE:.*]] = torch.aten.where.self(%[[ANY]], %[[SOFTMAX]], %[[ZERO]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[WHERE]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @additive_mask(%q: !q, %k: !k, %v: !k, %m: !torch.tensor<[6], f32>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

// With more keys than queries, the diagonal starts at the first key.
// CHECK-LABEL: func.func @causal_is_top_left(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.mm(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[QUERIES:.*]] = torch.aten.arange(4, dtype=i32,
// CHECK-NEXT:  %[[KEYS:.*]] = torch.aten.arange(6, dtype=i32,
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%[[QUERIES]], [4, 1])
// CHECK-NEXT:  %[[GT:.*]] = torch.aten.gt.Tensor(%[[KEYS]], %[[RESHAPE]])
// CHECK-NEXT:  %[[MINUS_INF:.*]] = torch.aten.full([], -inf, dtype=f32,
// CHECK-NEXT:  %[[WHERE:.*]] = torch.aten.where.self(%[[GT]], %[[MINUS_INF]], %[[SCALED]])
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[WHERE]], 1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%[[SOFTMAX]], %v)
// CHECK-NEXT:  func.return %[[R]]
func.func @causal_is_top_left(%q: !q, %k: !k, %v: !k) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true) : !q
  func.return %r : !q
}

// Each head of keys and values is repeated for its queries.
// CHECK-LABEL: func.func @grouped_heads(
// CHECK-NEXT:  %[[K_RESHAPE:.*]] = torch.aten.reshape(%k, [2, 1, 6, 16])
// CHECK-NEXT:  %[[K_EXPAND:.*]] = torch.aten.expand(%[[K_RESHAPE]], [2, 2, 6, 16])
// CHECK-NEXT:  %[[KEYS:.*]] = torch.aten.reshape(%[[K_EXPAND]], [4, 6, 16])
// CHECK-NEXT:  %[[V_RESHAPE:.*]] = torch.aten.reshape(%v, [2, 1, 6, 16])
// CHECK-NEXT:  %[[V_EXPAND:.*]] = torch.aten.expand(%[[V_RESHAPE]], [2, 2, 6, 16])
// CHECK-NEXT:  %[[VALUES:.*]] = torch.aten.reshape(%[[V_EXPAND]], [4, 6, 16])
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%[[KEYS]], [0, 2, 1])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.matmul(%q, %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 2)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.matmul(%[[SOFTMAX]], %[[VALUES]])
// CHECK-NEXT:  func.return %[[R]]
func.func @grouped_heads(%q: !torch.tensor<[4, 5, 16], f32>, %k: !torch.tensor<[2, 6, 16], f32>, %v: !torch.tensor<[2, 6, 16], f32>) -> !torch.tensor<[4, 5, 16], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !torch.tensor<[4, 5, 16], f32>
  func.return %r : !torch.tensor<[4, 5, 16], f32>
}

// Half precision is widened first and rounded once.
// CHECK-LABEL: func.func @half_precision_has_an_f32_softmax(
// CHECK-NEXT:  %[[Q_F32:.*]] = torch.aten._to_copy(%q, dtype=f32)
// CHECK-NEXT:  %[[K_F32:.*]] = torch.aten._to_copy(%k, dtype=f32)
// CHECK-NEXT:  %[[V_F32:.*]] = torch.aten._to_copy(%v, dtype=f32)
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%[[K_F32]], [0, 1, 3, 2])
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.matmul(%[[Q_F32]], %[[PERMUTE]])
// CHECK-NEXT:  %[[SCALED:.*]] = torch.aten.mul.Tensor(%[[SCORES]], 0.25)
// CHECK-NEXT:  %[[SOFTMAX:.*]] = torch.aten.softmax.int(%[[SCALED]], 3)
// CHECK-NEXT:  %[[ATTENDED:.*]] = torch.aten.matmul(%[[SOFTMAX]], %[[V_F32]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten._to_copy(%[[ATTENDED]], dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @half_precision_has_an_f32_softmax(%q: !h, %k: !h, %v: !h) -> !h {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !h
  func.return %r : !h
}

// An npu operation expands into the ATen calls that define it.
// CHECK-LABEL: func.func @npu_operation(
// CHECK-NEXT:  %[[P:.*]] = torch.aten.mm(%x, %w)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%x, %w)
// CHECK-NEXT:  func.return %[[P]], %[[R]]
func.func @npu_operation(%x: !q, %w: !torch.tensor<[16, 16], f32>) -> (!q, !q) {
  %p, %r = npu.grouped_matmul([%x, %x], [%w, %w]) : !q, !q
  func.return %p, %r : !q, !q
}

// The result is a copy, so it must not become the input itself.
// CHECK-LABEL: func.func @one_whole_segment(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%x], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @one_whole_segment(%x: !q) -> !q {
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[16], mask_indices=[-1]) : !q
  func.return %r : !q
}
