// RUN: ascir-opt %s --fuse-attention | filecheck %s
// RUN: ascir-opt %s --fuse-attention --fast-math | filecheck %s --check-prefix=FAST

!q = !torch.tensor<[2, 4, 16, 64], f32>
!half = !torch.tensor<[2, 4, 16, 64], f16>
!mask = !torch.tensor<[16, 16], bool>
!bias = !torch.tensor<[16, 16], f32>

// A lower triangle is never built.
// CHECK-LABEL: func.func @triangle_is_causal(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @triangle_is_causal(%q: !q, %k: !q, %v: !q) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %mask = torch.aten.tril(%ones) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Nor is a comparison of positions, at any length.
// CHECK-LABEL: func.func @positions_are_causal(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @positions_are_causal(
    %q: !torch.tensor<[2, 4, seq, 64], f32>, %k: !torch.tensor<[2, 4, seq, 64], f32>,
    %v: !torch.tensor<[2, 4, seq, 64], f32>
) -> !torch.tensor<[2, 4, seq, 64], f32> {
  %keys = torch.aten.arange(seq, dtype=i64) : !torch.tensor<[seq], i64>
  %queries = torch.aten.reshape(%keys, [seq, 1]) : !torch.tensor<[seq, 1], i64>
  %mask = torch.aten.le.Tensor(%keys, %queries) : !torch.tensor<[seq, seq], bool>
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !torch.tensor<[2, 4, seq, 64], f32>
  func.return %r : !torch.tensor<[2, 4, seq, 64], f32>
}

// A sliding window is a band.
// CHECK-LABEL: func.func @window(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125, before=2, after=0, zeroes_empty=false)
// CHECK-NEXT:  func.return %[[R]]
func.func @window(%q: !q, %k: !q, %v: !q) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %past = torch.aten.tril(%ones) : !mask
  %mask = torch.aten.triu(%past, -2) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// A mask that keeps every key goes.
// CHECK-LABEL: func.func @all_true(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125)
// CHECK-NEXT:  func.return %[[R]]
func.func @all_true(%q: !q, %k: !q, %v: !q) -> !q {
  %mask = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The first query has no key here, so the mask stays beside its band.
// CHECK-LABEL: func.func @strict_triangle(
// CHECK:       npu.attention(%q, %k, %v, mask=%{{.*}}, scale=0.125, after=-1, zeroes_empty=false)
// CHECK:       torch.aten.where.self(
func.func @strict_triangle(%q: !q, %k: !q, %v: !q) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %mask = torch.aten.tril(%ones, -1) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Padding can only drop more keys, so the blocks above the diagonal are still skipped.
// CHECK-LABEL: func.func @causal_and_padding(
// CHECK:       %[[MASK:.*]] = torch.aten.logical_and(%{{.*}}, %padding)
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[MASK]], scale=0.125, after=0, zeroes_empty=false)
func.func @causal_and_padding(
    %q: !q, %k: !q, %v: !q, %padding: !torch.tensor<[2, 1, 1, 16], bool>
) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %past = torch.aten.tril(%ones) : !mask
  %mask = torch.aten.logical_and(%past, %padding) : !torch.tensor<[2, 1, 16, 16], bool>
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// An `or` can keep a key anywhere, so there is no band.
// CHECK-LABEL: func.func @causal_or_prefix(
// CHECK:       %[[RESHAPE:.*]] = torch.aten.reshape(%{{.*}}, [1, 1, 16, 16])
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[RESHAPE]], scale=0.125, zeroes_empty=false)
func.func @causal_or_prefix(%q: !q, %k: !q, %v: !q, %prefix: !torch.tensor<[16], bool>) -> !q {
  %ones = torch.aten.full([16, 16], true, dtype=bool) : !mask
  %past = torch.aten.tril(%ones) : !mask
  %mask = torch.aten.logical_or(%past, %prefix) : !mask
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// An additive mask of 0 and -inf is its condition.
// CHECK-LABEL: func.func @additive(
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%keep, [1, 1, 16, 16])
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[RESHAPE]], scale=0.125, zeroes_empty=false)
func.func @additive(%q: !q, %k: !q, %v: !q, %keep: !mask) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -inf, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// With the sides swapped, the condition says what to drop.
// CHECK-LABEL: func.func @additive_that_drops(
// CHECK-NEXT:  %[[NOT:.*]] = torch.aten.logical_not(%drop)
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%[[NOT]], [1, 1, 16, 16])
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[RESHAPE]], scale=0.125, zeroes_empty=false)
func.func @additive_that_drops(%q: !q, %k: !q, %v: !q, %drop: !mask) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -inf, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%drop, %fill, %zero) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// An upper triangle of -inf is causal.
// CHECK-LABEL: func.func @additive_triangle(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.125, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @additive_triangle(%q: !q, %k: !q, %v: !q) -> !q {
  %fill = torch.aten.full([16, 16], -inf, dtype=f32) : !bias
  %mask = torch.aten.triu(%fill, 1) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// A sum of two such masks keeps what both keep.
// CHECK-LABEL: func.func @sum_of_masks(
// CHECK-NEXT:  %[[AND:.*]] = torch.aten.logical_and(%window, %padding)
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%[[AND]], [1, 1, 16, 16])
// CHECK-NEXT:  npu.attention(%q, %k, %v, mask=%[[RESHAPE]], scale=0.125, zeroes_empty=false)
func.func @sum_of_masks(
    %q: !q, %k: !q, %v: !q, %padding: !torch.tensor<[16], bool>, %window: !mask
) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -inf, dtype=f32) : !torch.tensor<[], f32>
  %first = torch.aten.where.self(%padding, %zero, %fill) : !torch.tensor<[16], f32>
  %second = torch.aten.where.self(%window, %zero, %fill) : !bias
  %mask = torch.aten.add.Tensor(%second, %first) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Under the lowest float, a query with no key gives the mean of the values, as in eager.
// CHECK-LABEL: func.func @finite_fill(
// CHECK:       npu.attention(%q, %k, %v, mask=%{{.*}}, scale=0.125, zeroes_empty=false)
// CHECK-NEXT:  torch.aten.mean.dim(%v, [2], keepdim=true)
// CHECK:       torch.aten.where.self(
func.func @finite_fill(%q: !q, %k: !q, %v: !q, %keep: !mask) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -3.0e+38, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Any other additive mask is a bias: its -inf drop keys, and the query takes the scale.
// CHECK-LABEL: func.func @bias(
// CHECK-NEXT:  torch.aten.ne.Scalar(%mask, -inf)
// CHECK:       %[[MUL:.*]] = torch.aten.mul.Tensor(%q, 0.125)
// CHECK:       npu.attention(%[[MUL]], %k, %v, mask=%{{.*}}, scale=1.0, bias=%{{.*}}, zeroes_empty=false)
func.func @bias(%q: !q, %k: !q, %v: !q, %mask: !bias) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// The keys take the scale when they are the smaller operand.
// CHECK-LABEL: func.func @bias_with_few_keys(
// CHECK:       %[[MUL:.*]] = torch.aten.mul.Tensor(%k, 0.125)
// CHECK:       npu.attention(%q, %[[MUL]], %v, mask=%{{.*}}, scale=1.0, bias=%{{.*}}, zeroes_empty=false)
func.func @bias_with_few_keys(
    %q: !q, %k: !torch.tensor<[2, 4, 8, 64], f32>, %v: !torch.tensor<[2, 4, 8, 64], f32>,
    %mask: !torch.tensor<[16, 8], f32>
) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// In half precision, a scale that is no power of two goes into the query only with fast math.
// CHECK-LABEL: func.func @bias_with_a_rounded_scale(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask, scale=0.3)
// CHECK-NEXT:  func.return %[[R]]
// FAST-LABEL: func.func @bias_with_a_rounded_scale(
// FAST:       %[[MUL:.*]] = torch.aten.mul.Tensor(%q, 0.3)
// FAST:       npu.attention(%[[MUL]], %k, %v, mask=%{{.*}}, scale=1.0, bias=%{{.*}}, zeroes_empty=false)
func.func @bias_with_a_rounded_scale(
    %q: !half, %k: !half, %v: !half, %mask: !torch.tensor<[16, 16], f16>
) -> !half {
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask, scale=0.3) : !half
  func.return %r : !half
}

// A score could be as low as -10000, so that fill is a bias.
// CHECK-LABEL: func.func @small_fill_is_a_bias(
// CHECK:       npu.attention({{.*}}, bias=
func.func @small_fill_is_a_bias(%q: !q, %k: !q, %v: !q, %keep: !mask) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -10000.0, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// Two finite fills add up to -inf, so a query with no key no longer averages all of the values.
// CHECK-LABEL: func.func @two_finite_masks_are_a_bias(
// CHECK:       npu.attention({{.*}}, bias=
func.func @two_finite_masks_are_a_bias(
    %q: !q, %k: !q, %v: !q, %padding: !torch.tensor<[16], bool>, %window: !mask
) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -3.0e+38, dtype=f32) : !torch.tensor<[], f32>
  %first = torch.aten.where.self(%padding, %zero, %fill) : !torch.tensor<[16], f32>
  %second = torch.aten.where.self(%window, %zero, %fill) : !bias
  %mask = torch.aten.add.Tensor(%second, %first) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}

// A condition of bytes is no mask for the operation.
// CHECK-LABEL: func.func @byte_condition_is_a_bias(
// CHECK:       npu.attention({{.*}}, bias=
func.func @byte_condition_is_a_bias(
    %q: !q, %k: !q, %v: !q, %keep: !torch.tensor<[16, 16], u8>
) -> !q {
  %zero = torch.aten.full([], 0.0, dtype=f32) : !torch.tensor<[], f32>
  %fill = torch.aten.full([], -inf, dtype=f32) : !torch.tensor<[], f32>
  %mask = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%mask) : !q
  func.return %r : !q
}
