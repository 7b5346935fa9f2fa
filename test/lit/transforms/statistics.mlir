// RUN: ascir-opt %s --keep-statistics | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!w = !torch.tensor<[64], f16>
!q = !torch.tensor<[2, 4, 16, 64], f16>
!mask = !torch.tensor<[16, 16], bool>

// RMSNorm also gives each row's reciprocal root mean square.
// CHECK-LABEL: func.func @rms_norm(
// CHECK-NEXT:  %[[R:.*]], %{{.*}} = npu.rms_norm_forward(%x, weight=%w, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @rms_norm(%x: !x, %w: !w) -> !x {
  %r = npu.rms_norm(%x, weight=%w, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The sum stays the second result.
// CHECK-LABEL: func.func @add_rms_norm(
// CHECK-NEXT:  %[[R:.*]], %[[SUM:.*]], %{{.*}} = npu.add_rms_norm_forward(%x, %y, weight=%w, eps=0.1)
// CHECK-NEXT:  func.return %[[R]], %[[SUM]]
func.func @add_rms_norm(%x: !x, %y: !x, %w: !w) -> (!x, !x) {
  %r, %sum = npu.add_rms_norm(%x, %y, weight=%w, eps=0.1) : !x, !x
  func.return %r, %sum : !x, !x
}

// LayerNorm gives each row's mean too.
// CHECK-LABEL: func.func @add_layer_norm(
// CHECK-NEXT:  %[[R:.*]], %[[SUM:.*]], %{{.*}}, %{{.*}} = npu.add_layer_norm_forward(%x, %y, weight=%w, bias=%b, eps=0.1)
// CHECK-NEXT:  func.return %[[R]], %[[SUM]]
func.func @add_layer_norm(%x: !x, %y: !x, %w: !w, %b: !w) -> (!x, !x) {
  %r, %sum = npu.add_layer_norm(%x, %y, weight=%w, bias=%b, eps=0.1) : !x, !x
  func.return %r, %sum : !x, !x
}

// Attention gives the maximum and the sum of each query's softmax.
// CHECK-LABEL: func.func @attention(
// CHECK-NEXT:  %[[R:.*]], %{{.*}}, %{{.*}} = npu.attention_forward(%q, %k, %v, scale=0.125, causal=true)
// CHECK-NEXT:  func.return %[[R]]
func.func @attention(%q: !q, %k: !q, %v: !q) -> !q {
  %r = npu.attention(%q, %k, %v, scale=0.125, causal=true) : !q
  func.return %r : !q
}

// A query with no key is given every key, so that no NaN reaches the keys' gradients.
// CHECK-LABEL: func.func @query_with_no_key(
// CHECK:       %[[ANY:.*]] = torch.aten.any.dim(%{{.*}}, 3, keepdim=true)
// CHECK-NEXT:  %[[NOT:.*]] = torch.aten.logical_not(%[[ANY]])
// CHECK-NEXT:  %[[OR:.*]] = torch.aten.logical_or(%mask, %[[NOT]])
// CHECK-NEXT:  npu.attention_forward(%q, %k, %v, mask=%[[OR]], scale=0.125)
func.func @query_with_no_key(%q: !q, %k: !q, %v: !q, %mask: !mask) -> !q {
  %r = npu.attention(%q, %k, %v, mask=%mask, scale=0.125, zeroes_empty=false) : !q
  func.return %r : !q
}

// Under a band it is given only its own key, so that the vendor still skips blocks.
// CHECK-LABEL: func.func @query_with_no_key_in_a_band(
// CHECK:       %[[NOT:.*]] = torch.aten.logical_not(%{{.*}})
// CHECK:       %[[TRIL:.*]] = torch.aten.tril(%{{.*}})
// CHECK-NEXT:  %[[TRIU:.*]] = torch.aten.triu(%[[TRIL]])
// CHECK-NEXT:  %[[AND:.*]] = torch.aten.logical_and(%[[NOT]], %[[TRIU]])
// CHECK-NEXT:  %[[OR:.*]] = torch.aten.logical_or(%mask, %[[AND]])
// CHECK-NEXT:  npu.attention_forward(%q, %k, %v, mask=%[[OR]], scale=0.125, after=0)
func.func @query_with_no_key_in_a_band(%q: !q, %k: !q, %v: !q, %mask: !mask) -> !q {
  %r = npu.attention(%q, %k, %v, mask=%mask, scale=0.125, after=0, zeroes_empty=false) : !q
  func.return %r : !q
}

// The vendor needs a copy of a slice with gaps, so that copy is what the backward pass keeps.
// CHECK-LABEL: func.func @query_is_a_slice(
// CHECK:       torch.aten.contiguous(%{{.*}})
// CHECK:       npu.attention_forward(%{{.*}}, %k, %v, scale=0.125)
func.func @query_is_a_slice(%joined: !torch.tensor<[2, 4, 16, 128], f16>, %k: !q, %v: !q) -> !q {
  %q = torch.aten.slice.Tensor(%joined, 3, 0, 64) : !q
  %r = npu.attention(%q, %k, %v, scale=0.125) : !q
  func.return %r : !q
}

// The vendor has no gradient for a bias, so attention goes back to ATen, which has.
// CHECK-LABEL: func.func @bias_is_left_to_torch(
// CHECK-NOT:   npu.
// CHECK:       torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%{{.*}}, scale=1.0)
func.func @bias_is_left_to_torch(
    %q: !q, %k: !q, %v: !q, %bias: !torch.tensor<[16, 16], f16>
) -> !q {
  %r = npu.attention(%q, %k, %v, scale=1.0, bias=%bias) : !q
  func.return %r : !q
}

// So does attention that must itself give zeros for a query with no key.
// CHECK-LABEL: func.func @zeroed_rows_are_left_to_torch(
// CHECK-NOT:   npu.
// CHECK:       torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%{{.*}}, scale=0.125)
func.func @zeroed_rows_are_left_to_torch(%q: !q, %k: !q, %v: !q, %mask: !mask) -> !q {
  %r = npu.attention(%q, %k, %v, mask=%mask, scale=0.125) : !q
  func.return %r : !q
}
