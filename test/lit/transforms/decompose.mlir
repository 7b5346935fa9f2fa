// RUN: ascir-opt %s --decompose=legal-ops=aten.matmul,aten.softmax | filecheck %s
// RUN: ascir-opt %s --decompose --remarks -o %t 2>&1 | filecheck %s --check-prefix=ASCEND

// Without legal-ops, only what the target has no kernel for is expanded.
// ASCEND: applied decompose: aten.scaled_dot_product_attention (fused_sdpa: torch_npu fuses it for rank 4 only)
// RUN: filecheck %s --check-prefix=KEPT < %t
// KEPT-LABEL: @half_precision_has_an_f32_softmax(
// KEPT-NEXT: torch.aten.scaled_dot_product_attention(

// RUN: ascir-opt %s --target=cpu --decompose | filecheck %s --check-prefix=WHOLE
// RUN: ascir-opt %s --decompose=legal-ops=aten.scaled_dot_product_attention | filecheck %s --check-prefix=WHOLE
// WHOLE-COUNT-9: torch.aten.scaled_dot_product_attention(

!q = !torch.tensor<[4, 16], f32>
!k = !torch.tensor<[6, 16], f32>
!h = !torch.tensor<[batch, 2, seq, 16], f16>

// CHECK-LABEL: @rank_2_with_the_default_scale(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, 0.25)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 1)
// CHECK-NEXT: %r = torch.aten.mm(%softmax, %v)
// CHECK-NEXT: func.return %r
func.func @rank_2_with_the_default_scale(%q: !q, %k: !k, %v: !k) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// CHECK-LABEL: @given_scale_and_another_value_depth(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, 0.5)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 1)
// CHECK-NEXT: %r = torch.aten.mm(%softmax, %v)
// CHECK-NEXT: func.return %r
func.func @given_scale_and_another_value_depth(%q: !q, %k: !k, %v: !torch.tensor<[6, 3], f32>) -> !torch.tensor<[4, 3], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, scale=0.5) : !torch.tensor<[4, 3], f32>
  func.return %r : !torch.tensor<[4, 3], f32>
}

// CHECK-LABEL: @broadcast_batch_axes(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [0, 2, 1])
// CHECK-NEXT: %matmul = torch.aten.matmul(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%matmul, 0.25)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 3)
// CHECK-NEXT: %r = torch.aten.matmul(%softmax, %v)
// CHECK-NEXT: func.return %r
func.func @broadcast_batch_axes(%q: !torch.tensor<[batch, 1, 4, 16], f32>, %k: !torch.tensor<[3, 6, 16], f32>, %v: !torch.tensor<[3, 6, 16], f32>) -> !torch.tensor<[batch, 3, 4, 16], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[batch, 3, 4, 16], f32>
  func.return %r : !torch.tensor<[batch, 3, 4, 16], f32>
}

// CHECK-LABEL: @symbolic_depth(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %full = torch.aten.full([], depth, dtype=f32, device=device)
// CHECK-NEXT: %rsqrt = torch.aten.rsqrt(%full)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, %rsqrt)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 1)
// CHECK-NEXT: %r = torch.aten.mm(%softmax, %v)
// CHECK-NEXT: func.return %r
func.func @symbolic_depth(%q: !torch.tensor<[seq, depth], f32>, %k: !torch.tensor<[keys, depth], f32>, %v: !torch.tensor<[keys, depth], f32>) -> !torch.tensor<[seq, depth], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[seq, depth], f32>
  func.return %r : !torch.tensor<[seq, depth], f32>
}

// CHECK-LABEL: @bool_mask_zeroes_a_row_with_no_key(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, 0.25)
// CHECK-NEXT: %full = torch.aten.full([], 0.0, dtype=f32, device=device)
// CHECK-NEXT: %full_1 = torch.aten.full([], -inf, dtype=f32, device=device)
// CHECK-NEXT: %where = torch.aten.where.self(%m, %full, %full_1)
// CHECK-NEXT: %add = torch.aten.add.Tensor(%mul, %where)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%add, 1)
// CHECK-NEXT: %ne = torch.aten.ne.Scalar(%add, -inf)
// CHECK-NEXT: %any = torch.aten.any.dim(%ne, 1, keepdim=true)
// CHECK-NEXT: %full_2 = torch.aten.full([], 0.0, dtype=f32, device=device)
// CHECK-NEXT: %where_1 = torch.aten.where.self(%any, %softmax, %full_2)
// CHECK-NEXT: %r = torch.aten.mm(%where_1, %v)
// CHECK-NEXT: func.return %r
func.func @bool_mask_zeroes_a_row_with_no_key(%q: !q, %k: !k, %v: !k, %m: !torch.tensor<[4, 6], bool>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

// CHECK-LABEL: @additive_mask(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, 0.25)
// CHECK-NEXT: %add = torch.aten.add.Tensor(%mul, %m)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%add, 1)
// CHECK-NEXT: %ne = torch.aten.ne.Scalar(%add, -inf)
// CHECK-NEXT: %any = torch.aten.any.dim(%ne, 1, keepdim=true)
// CHECK-NEXT: %full = torch.aten.full([], 0.0, dtype=f32, device=device)
// CHECK-NEXT: %where = torch.aten.where.self(%any, %softmax, %full)
// CHECK-NEXT: %r = torch.aten.mm(%where, %v)
// CHECK-NEXT: func.return %r
func.func @additive_mask(%q: !q, %k: !k, %v: !k, %m: !torch.tensor<[6], f32>) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

// CHECK-LABEL: @causal_is_top_left(
// CHECK-NEXT: %permute = torch.aten.permute(%k, [1, 0])
// CHECK-NEXT: %mm = torch.aten.mm(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%mm, 0.25)
// CHECK-NEXT: %arange = torch.aten.arange(4, dtype=i32, device=device)
// CHECK-NEXT: %arange_1 = torch.aten.arange(6, dtype=i32, device=device)
// CHECK-NEXT: %reshape = torch.aten.reshape(%arange, [4, 1])
// CHECK-NEXT: %gt = torch.aten.gt.Tensor(%arange_1, %reshape)
// CHECK-NEXT: %full = torch.aten.full([], -inf, dtype=f32, device=device)
// CHECK-NEXT: %where = torch.aten.where.self(%gt, %full, %mul)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%where, 1)
// CHECK-NEXT: %r = torch.aten.mm(%softmax, %v)
// CHECK-NEXT: func.return %r
func.func @causal_is_top_left(%q: !q, %k: !k, %v: !k) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true) : !q
  func.return %r : !q
}

// CHECK-LABEL: @grouped_heads(
// CHECK-NEXT: %reshape = torch.aten.reshape(%k, [2, 1, 6, 16])
// CHECK-NEXT: %expand = torch.aten.expand(%reshape, [2, 2, 6, 16])
// CHECK-NEXT: %reshape_1 = torch.aten.reshape(%expand, [4, 6, 16])
// CHECK-NEXT: %reshape_2 = torch.aten.reshape(%v, [2, 1, 6, 16])
// CHECK-NEXT: %expand_1 = torch.aten.expand(%reshape_2, [2, 2, 6, 16])
// CHECK-NEXT: %reshape_3 = torch.aten.reshape(%expand_1, [4, 6, 16])
// CHECK-NEXT: %permute = torch.aten.permute(%reshape_1, [0, 2, 1])
// CHECK-NEXT: %matmul = torch.aten.matmul(%q, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%matmul, 0.25)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 2)
// CHECK-NEXT: %r = torch.aten.matmul(%softmax, %reshape_3)
// CHECK-NEXT: func.return %r
func.func @grouped_heads(%q: !torch.tensor<[4, 5, 16], f32>, %k: !torch.tensor<[2, 6, 16], f32>, %v: !torch.tensor<[2, 6, 16], f32>) -> !torch.tensor<[4, 5, 16], f32> {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !torch.tensor<[4, 5, 16], f32>
  func.return %r : !torch.tensor<[4, 5, 16], f32>
}

// CHECK-LABEL: @half_precision_has_an_f32_softmax(
// CHECK-NEXT: %to_copy = torch.aten._to_copy(%q, dtype=f32)
// CHECK-NEXT: %to_copy_1 = torch.aten._to_copy(%k, dtype=f32)
// CHECK-NEXT: %to_copy_2 = torch.aten._to_copy(%v, dtype=f32)
// CHECK-NEXT: %permute = torch.aten.permute(%to_copy_1, [0, 1, 3, 2])
// CHECK-NEXT: %matmul = torch.aten.matmul(%to_copy, %permute)
// CHECK-NEXT: %mul = torch.aten.mul.Tensor(%matmul, 0.25)
// CHECK-NEXT: %softmax = torch.aten.softmax.int(%mul, 3)
// CHECK-NEXT: %matmul_1 = torch.aten.matmul(%softmax, %to_copy_2)
// CHECK-NEXT: %r = torch.aten._to_copy(%matmul_1, dtype=f16)
// CHECK-NEXT: func.return %r
func.func @half_precision_has_an_f32_softmax(%q: !h, %k: !h, %v: !h) -> !h {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !h
  func.return %r : !h
}

// CHECK-LABEL: @npu_operation(
// CHECK-NEXT: %p = torch.aten.mm(%x, %w)
// CHECK-NEXT: %r = torch.aten.mm(%x, %w)
// CHECK-NEXT: func.return %p, %r
func.func @npu_operation(%x: !q, %w: !torch.tensor<[16, 16], f32>) -> (!q, !q) {
  %p, %r = npu.grouped_matmul([%x, %x], [%w, %w]) : !q, !q
  func.return %p, %r : !q, !q
}

// The result is a copy, so it must not become the input itself.
// CHECK-LABEL: @one_whole_segment(
// CHECK-NEXT: %r = torch.aten.cat([%x], dim=1)
// CHECK-NEXT: func.return %r
func.func @one_whole_segment(%x: !q) -> !q {
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[16], mask_indices=[-1]) : !q
  func.return %r : !q
}
