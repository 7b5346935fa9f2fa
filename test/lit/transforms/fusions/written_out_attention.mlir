// RUN: ascir-opt %s --fuse-written-out-attention | filecheck %s

!t = !torch.tensor<[2, 4, 16, 16], f32>
!mask = !torch.tensor<[16, 16], bool>
!bias = !torch.tensor<[16, 16], f32>
!scalar = !torch.tensor<[], f32>
!t3 = !torch.tensor<[2, 16, 16], f32>
!half_t = !torch.tensor<[2, 4, 16, 16], f16>
!once = !torch.tensor<[2, 2, 1, 16, 16], f32>
!twice = !torch.tensor<[2, 2, 2, 16, 16], f32>

// The scale becomes an attribute, and the keys' transpose goes.
// CHECK-LABEL: func.func @scaled(
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %k, %v, scale=0.25)
// CHECK-NEXT:  func.return %[[R]]
func.func @scaled(%q: !t, %k: !t, %v: !t) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %scaled = torch.aten.div.Tensor(%scores, 4) : !t
  %weights = torch.aten.softmax.int(%scaled, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The query carries the scale, a disabled bias is the number 0, and dropout has left a clone.
// CHECK-LABEL: func.func @scaled_query(
// CHECK-NEXT:  %[[K:.*]] = torch.aten.permute(%kt, [0, 1, 3, 2])
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %[[K]], %v, scale=0.25)
// CHECK-NEXT:  func.return %[[R]]
func.func @scaled_query(%q: !t, %kt: !t, %v: !t) -> !t {
  %scaled = torch.aten.mul.Tensor(%q, 0.25) : !t
  %scores = torch.aten.matmul(%scaled, %kt) : !t
  %biased = torch.aten.add.Tensor(%scores, 0) : !t
  %weights = torch.aten.softmax.int(%biased, 3) : !t
  %kept = torch.aten.clone(%weights) : !t
  %r = torch.aten.matmul(%kept, %v) : !t
  func.return %r : !t
}

// The keys are repeated when they are already transposed. Each head is still read once.
// CHECK-LABEL: func.func @repeated_transposed_keys(
// CHECK-NEXT:  %[[KT:.*]] = torch.aten.reshape(%kt, [2, 2, 16, 16])
// CHECK-NEXT:  %[[K:.*]] = torch.aten.permute(%[[KT]], [0, 1, 3, 2])
// CHECK-NEXT:  %[[V:.*]] = torch.aten.reshape(%v, [2, 2, 16, 16])
// CHECK-NEXT:  %[[R:.*]] = npu.attention(%q, %[[K]], %[[V]], scale=1.0)
// CHECK-NEXT:  func.return %[[R]]
func.func @repeated_transposed_keys(%q: !t, %kt: !once, %v: !once) -> !t {
  %kt_twice = torch.aten.expand(%kt, [2, 2, 2, 16, 16]) : !twice
  %keys = torch.aten.reshape(%kt_twice, [2, 4, 16, 16]) : !t
  %v_twice = torch.aten.expand(%v, [2, 2, 2, 16, 16]) : !twice
  %values = torch.aten.reshape(%v_twice, [2, 4, 16, 16]) : !t
  %scores = torch.aten.matmul(%q, %keys) : !t
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  %r = torch.aten.matmul(%weights, %values) : !t
  func.return %r : !t
}

// After decomposition it is bmm and _softmax. A tensor of rank 3 gets one head.
// CHECK-LABEL: func.func @decomposed(
// CHECK:       %[[Q:.*]] = torch.aten.reshape(%q, [2, 1, 16, 16])
// CHECK:       %[[A:.*]] = npu.attention(%[[Q]], {{.*}}, scale=1.0)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[A]], [2, 16, 16])
// CHECK-NEXT:  func.return %[[R]]
func.func @decomposed(%q: !t3, %kt: !t3, %v: !t3) -> !t3 {
  %scores = torch.aten.bmm(%q, %kt) : !t3
  %weights = torch.aten._softmax(%scores, 2, false) : !t3
  %r = torch.aten.bmm(%weights, %v) : !t3
  func.return %r : !t3
}

// The casts around a softmax in f32 are looked through.
// CHECK-LABEL: func.func @softmax_in_f32(
// CHECK:       %[[R:.*]] = npu.attention(%q, %{{\w+}}, %v, scale=1.0) : !torch.tensor<[2, 4, 16, 16], f16>
// CHECK-NEXT:  func.return %[[R]]
func.func @softmax_in_f32(%q: !half_t, %kt: !half_t, %v: !half_t) -> !half_t {
  %scores = torch.aten.matmul(%q, %kt) : !half_t
  %weights = torch.aten.softmax.int(%scores, 3, f32) : !t
  %narrow = torch.aten._to_copy(%weights, dtype=f16) : !half_t
  %r = torch.aten.matmul(%narrow, %v) : !half_t
  func.return %r : !half_t
}

// Under a fill of -inf, a query with no key gives NaN, as in eager.
// CHECK-LABEL: func.func @kept_where_true(
// CHECK:       %[[MASK:.*]] = torch.aten.reshape(%keep, [1, 1, 16, 16])
// CHECK:       npu.attention(%q, %{{\w+}}, %v, mask=%[[MASK]], scale=1.0, zeroes_empty=false)
// CHECK:       torch.aten.any.dim(%[[MASK]], 3, keepdim=true)
// CHECK:       torch.aten.full([], nan
// CHECK:       torch.aten.where.self(
func.func @kept_where_true(%q: !t, %kt: !t, %v: !t, %keep: !mask) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%keep, %scores, %fill) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// This is `masked_fill`. Under a finite fill, a query with no key averages all the values.
// CHECK-LABEL: func.func @dropped_where_true(
// CHECK:       %[[KEEP:.*]] = torch.aten.logical_not(%drop)
// CHECK:       %[[MASK:.*]] = torch.aten.reshape(%[[KEEP]], [1, 1, 16, 16])
// CHECK:       npu.attention(%q, %{{\w+}}, %v, mask=%[[MASK]],
// CHECK:       torch.aten.mean.dim(%v, [2], keepdim=true)
// CHECK:       torch.aten.where.self(
func.func @dropped_where_true(%q: !t, %kt: !t, %v: !t, %drop: !mask) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -3.0e+38, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%drop, %fill, %scores) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// A mask that is proved causal is not passed at all.
// CHECK-LABEL: func.func @causal(
// CHECK-NOT:   torch.aten.triu
// CHECK:       %[[R:.*]] = npu.attention(%q, %{{\w+}}, %v, scale=1.0, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @causal(%q: !t, %kt: !t, %v: !t) -> !t {
  %ones = torch.aten.full([16, 16], true, dtype=bool, device=device) : !mask
  %drop = torch.aten.triu(%ones, 1) : !mask
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -3.0e+38, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%drop, %fill, %scores) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// A bias that is proved to be 0 or -inf is a mask.
// CHECK-LABEL: func.func @additive_mask(
// CHECK:       npu.attention(%q, %{{\w+}}, %v, mask=%{{\w+}}, scale=1.0, zeroes_empty=false)
func.func @additive_mask(%q: !t, %kt: !t, %v: !t, %keep: !mask) -> !t {
  %zero = torch.aten.full([], 0.0, dtype=f32, device=device) : !scalar
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %bias = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %scores = torch.aten.matmul(%q, %kt) : !t
  %masked = torch.aten.add.Tensor(%scores, %bias) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// Any other bias is passed on, with its -inf as the mask. The vendor adds it before it scales, so
// the query takes the scale.
// CHECK-LABEL: func.func @bias(
// CHECK:       torch.aten.ne.Scalar(%bias, -inf)
// CHECK:       %[[Q:.*]] = torch.aten.mul.Tensor(%q, 0.25)
// CHECK:       npu.attention(%[[Q]], %{{\w+}}, %v, mask=%{{\w+}}, scale=1.0, bias=%
func.func @bias(%q: !t, %kt: !t, %v: !t, %bias: !bias) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %scaled = torch.aten.mul.Tensor(%scores, 0.25) : !t
  %biased = torch.aten.add.Tensor(%scaled, %bias) : !t
  %weights = torch.aten.softmax.int(%biased, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// Two biases are summed before they meet the scores.
// CHECK-LABEL: func.func @two_biases(
// CHECK:       %[[BIAS:.*]] = torch.aten.add.Tensor(%bias, %second)
// CHECK:       torch.aten.ne.Scalar(%[[BIAS]], -inf)
// CHECK:       npu.attention({{.*}}, bias=%
func.func @two_biases(%q: !t, %kt: !t, %v: !t, %bias: !bias, %second: !bias) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %once = torch.aten.add.Tensor(%scores, %bias) : !t
  %twice = torch.aten.add.Tensor(%once, %second) : !t
  %weights = torch.aten.softmax.int(%twice, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// In training, the NaN of a query with no key is made from the values, to reach their gradient.
// CHECK-LABEL: func.func @trained(
// CHECK:       npu.attention(
// CHECK:       %[[TOTAL:.*]] = torch.aten.sum.dim_IntList(%v, [2], keepdim=true)
// CHECK:       torch.aten.mul.Tensor(%[[TOTAL]],
func.func @trained(
    %q: !t, %kt: !t,
    %v: !t {torch.trained = #torch.literal<true>},
    %keep: !mask
) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%keep, %scores, %fill) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// An added mask stops no gradient, so there the NaN reaches the query and the keys too.
// CHECK-LABEL: func.func @trained_with_an_added_mask(
// CHECK:       npu.attention(
// CHECK-DAG:   torch.aten.sum.dim_IntList(%v, [2], keepdim=true)
// CHECK-DAG:   torch.aten.sum.dim_IntList(%q, [3], keepdim=true)
// CHECK-DAG:   torch.aten.sum.dim_IntList(%{{\w+}}, [2, 3], keepdim=true)
func.func @trained_with_an_added_mask(
    %q: !t, %kt: !t,
    %v: !t {torch.trained = #torch.literal<true>},
    %keep: !mask
) -> !t {
  %zero = torch.aten.full([], 0.0, dtype=f32, device=device) : !scalar
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %bias = torch.aten.where.self(%keep, %zero, %fill) : !bias
  %scores = torch.aten.matmul(%q, %kt) : !t
  %masked = torch.aten.add.Tensor(%scores, %bias) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}
