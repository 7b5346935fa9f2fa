// RUN: ascir-opt %s --fuse-written-out-attention --verify-diagnostics --verify-unchanged

!t = !torch.tensor<[2, 4, 16, 16], f32>
!mask = !torch.tensor<[16, 16], bool>
!bias = !torch.tensor<[16, 16], f32>
!scalar = !torch.tensor<[], f32>
!double_t = !torch.tensor<[2, 4, 16, 16], f64>
!rank_5 = !torch.tensor<[2, 2, 4, 16, 16], f32>
!by_key = !torch.tensor<[2, 4, 16, keys], f32>

// The scores are capped softly, which no attention operator does.
func.func @soft_cap(%q: !t, %kt: !t, %v: !t) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %capped = torch.aten.tanh(%scores) : !t
  %weights = torch.aten.softmax.int(%capped, 3) : !t
  // expected-remark @below {{missed written_out_attention: the scores take more than a scale and a mask: tanh}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The softmax is over the queries.
func.func @softmax_over_the_queries(%q: !t, %kt: !t, %v: !t) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %weights = torch.aten.softmax.int(%scores, 2) : !t
  // expected-remark @below {{missed written_out_attention: the softmax is not over the keys}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The values are a vector.
func.func @vector(%q: !t, %kt: !t, %v: !torch.tensor<[16], f32>) -> !torch.tensor<[2, 4, 16], f32> {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  // expected-remark @below {{missed written_out_attention: an operand is a vector}}
  %r = torch.aten.matmul(%weights, %v) : !torch.tensor<[2, 4, 16], f32>
  func.return %r : !torch.tensor<[2, 4, 16], f32>
}

// The scores are computed in f64.
func.func @f64_scores(%q: !double_t, %kt: !double_t, %v: !t) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !double_t
  %weights = torch.aten.softmax.int(%scores, 3, f32) : !t
  // expected-remark @below {{missed written_out_attention: it is in double precision}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// There are two batch axes.
func.func @rank_5(%q: !rank_5, %kt: !rank_5, %v: !rank_5) -> !rank_5 {
  %scores = torch.aten.matmul(%q, %kt) : !rank_5
  %weights = torch.aten.softmax.int(%scores, 4) : !rank_5
  // expected-remark @below {{missed written_out_attention: the rank is above 4}}
  %r = torch.aten.matmul(%weights, %v) : !rank_5
  func.return %r : !rank_5
}

// The weights are returned too, and fused attention never makes them.
func.func @weights_are_returned(%q: !t, %kt: !t, %v: !t) -> (!t, !t) {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  // expected-remark @below {{missed written_out_attention: aten.softmax.int has another user, func.return}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r, %weights : !t, !t
}

// A fill of -10000 does not drop a key whose neighbours score lower still.
func.func @mild_fill(%q: !t, %kt: !t, %v: !t, %keep: !mask) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -10000.0, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%keep, %scores, %fill) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  // expected-remark @below {{missed written_out_attention: a score could be as low as the mask's fill, -10000}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The two biases would be added in another precision than the scores.
func.func @unlike_biases(
    %q: !t, %kt: !t, %v: !t, %bias: !bias, %second: !torch.tensor<[16, 16], f16>
) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %once = torch.aten.add.Tensor(%scores, %bias) : !t
  %twice = torch.aten.add.Tensor(%once, %second) : !t
  %weights = torch.aten.softmax.int(%twice, 3) : !t
  // expected-remark @below {{missed written_out_attention: the two biases differ in dtype}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// A scale above 1 cannot move into the query, so at this scale a bias must be proved a mask.
func.func @bias_with_a_large_scale(%q: !t, %kt: !t, %v: !t, %bias: !bias) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %scaled = torch.aten.mul.Tensor(%scores, 1.5) : !t
  %biased = torch.aten.add.Tensor(%scaled, %bias) : !t
  %weights = torch.aten.softmax.int(%biased, 3) : !t
  // expected-remark @below {{missed written_out_attention: the mask is additive, and not proved to be only 0 or -inf; under a bias, the scale of 1.5}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The scale is 1.5 again, and the condition behind the reshaped mask is u8.
func.func @u8_condition(%q: !t, %kt: !t, %v: !t, %keep: !torch.tensor<[256], u8>) -> !t {
  %zero = torch.aten.full([], 0.0, dtype=f32, device=device) : !scalar
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %flat = torch.aten.where.self(%keep, %zero, %fill) : !torch.tensor<[256], f32>
  %bias = torch.aten.reshape(%flat, [16, 16]) : !bias
  %scores = torch.aten.matmul(%q, %kt) : !t
  %scaled = torch.aten.mul.Tensor(%scores, 1.5) : !t
  %masked = torch.aten.add.Tensor(%scaled, %bias) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  // expected-remark @below {{missed written_out_attention: the mask is not bool}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The scale is 1.5 again, and where both masks drop a key, their finite fills add up to -inf.
func.func @two_finite_masks(
    %q: !t, %kt: !t, %v: !t, %real: !torch.tensor<[16], bool>, %near: !mask
) -> !t {
  %zero = torch.aten.full([], 0.0, dtype=f32, device=device) : !scalar
  %fill = torch.aten.full([], -3.0e+38, dtype=f32, device=device) : !scalar
  %padding = torch.aten.where.self(%real, %zero, %fill) : !torch.tensor<[16], f32>
  %window = torch.aten.where.self(%near, %zero, %fill) : !bias
  %bias = torch.aten.add.Tensor(%padding, %window) : !bias
  %scores = torch.aten.matmul(%q, %kt) : !t
  %scaled = torch.aten.mul.Tensor(%scores, 1.5) : !t
  %masked = torch.aten.add.Tensor(%scaled, %bias) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  // expected-remark @below {{missed written_out_attention: two finite masks are added}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// In training, eager's gradient for a query with no key is not that of the values' mean.
func.func @trained_under_a_finite_mask(
    %q: !t, %kt: !t,
    %v: !t {torch.trained = #torch.literal<true>},
    %keep: !mask
) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %fill = torch.aten.full([], -3.0e+38, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%keep, %scores, %fill) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  // expected-remark @below {{missed written_out_attention: under a finite mask, a query with no key has a gradient of its own}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// Nor is its gradient under a bias that may be -inf for a whole row.
func.func @trained_under_a_bias(
    %q: !t, %kt: !t,
    %v: !t {torch.trained = #torch.literal<true>},
    %bias: !bias
) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !t
  %biased = torch.aten.add.Tensor(%scores, %bias) : !t
  %weights = torch.aten.softmax.int(%biased, 3) : !t
  // expected-remark @below {{missed written_out_attention: under a bias, a query with no key has a gradient of its own}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// In training, the NaN is made from the values, and there may be none.
func.func @trained_with_any_number_of_keys(
    %q: !t, %kt: !torch.tensor<[2, 4, 16, keys], f32>,
    %v: !torch.tensor<[2, 4, keys, 16], f32> {torch.trained = #torch.literal<true>},
    %keep: !torch.tensor<[16, keys], bool>
) -> !t {
  %scores = torch.aten.matmul(%q, %kt) : !by_key
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !scalar
  %masked = torch.aten.where.self(%keep, %scores, %fill) : !by_key
  %weights = torch.aten.softmax.int(%masked, 3) : !by_key
  // expected-remark @below {{missed written_out_attention: there may be no key at all}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// These scores come from no matmul, so this is no attention and there is no remark.
func.func @given_scores(%scores: !t, %v: !t) -> !t {
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}
