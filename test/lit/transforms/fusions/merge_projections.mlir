// RUN: ascir-opt %s --fuse-merge-projections | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!wide_h = !torch.tensor<[2, 4, 8], f32>
!i8 = !torch.tensor<[8, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!tokens = !torch.tensor<[4096, 8192], bf16>
!projection = !torch.tensor<[8192, 8192], bf16>

// The weights are joined, which runs at load, and each projection becomes a slice of one matmul.
// CHECK-LABEL: func.func @gate_and_up(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  %[[BOTH:.*]] = torch.aten.mm(%x, %[[W]])
// CHECK-NEXT:  %[[GATE:.*]] = torch.aten.slice.Tensor(%[[BOTH]], dim=1, start=0, end=8)
// CHECK-NEXT:  %[[UP:.*]] = torch.aten.slice.Tensor(%[[BOTH]], dim=1, start=8, end=16)
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[GATE]], %[[UP]])
func.func @gate_and_up(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %r = torch.aten.mul.Tensor(%gate, %up) : !wide
  func.return %r : !wide
}

// Linear layers are joined as they are stored. A missing bias is zeros, and the SiLU moves down.
// CHECK-LABEL: func.func @linear_layers(
// CHECK:       %[[W:.*]] = torch.aten.cat([%u, %v])
// CHECK:       %[[ZEROS:.*]] = torch.aten.full([8], 0
// CHECK-NEXT:  %[[B:.*]] = torch.aten.cat([%[[ZEROS]], %b])
// CHECK-NEXT:  %[[BOTH:.*]] = torch.aten.linear(%x, %[[W]], bias=%[[B]])
// CHECK-NEXT:  %[[GATE:.*]] = torch.aten.slice.Tensor(%[[BOTH]], dim=2, start=0, end=8)
// CHECK:       torch.aten.silu(%[[GATE]])
func.func @linear_layers(
    %x: !wide_h,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">},
    %b: !torch.tensor<[8], f32> {torch.weight = #torch.literal<"b">}
) -> !wide_h {
  %gate = torch.aten.linear(%x, %u) : !wide_h
  %active = torch.aten.silu(%gate) : !wide_h
  %up = torch.aten.linear(%x, %v, %b) : !wide_h
  %r = torch.aten.mul.Tensor(%active, %up) : !wide_h
  func.return %r : !wide_h
}

// Integer weights are joined along with their scales.
// CHECK-LABEL: func.func @integer_weights(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  %[[SCALE:.*]] = torch.aten.cat([%s, %t], dim=1)
// CHECK-NEXT:  %[[BOTH:.*]] = npu.weight_only_matmul(%x, %[[W]], %[[SCALE]])
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
func.func @integer_weights(
    %x: !x,
    %u: !i8 {torch.weight = #torch.literal<"u">},
    %s: !scale {torch.weight = #torch.literal<"s">},
    %v: !i8 {torch.weight = #torch.literal<"v">},
    %t: !scale {torch.weight = #torch.literal<"t">}
) -> !x {
  %gate = npu.weight_only_matmul(%x, %u, %s) : !x
  %up = npu.weight_only_matmul(%x, %v, %t) : !x
  %r = torch.aten.mul.Tensor(%gate, %up) : !x
  func.return %r : !x
}

// So are those of a matmul whose input is i8 too.
// CHECK-LABEL: func.func @integer_input(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  %[[SCALE:.*]] = torch.aten.cat([%s, %t])
// CHECK-NEXT:  %[[BOTH:.*]] = npu.int8_matmul(%x, %[[W]], scale=%[[SCALE]], dtype=f16)
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
func.func @integer_input(
    %x: !i8,
    %u: !i8 {torch.weight = #torch.literal<"u">},
    %s: !torch.tensor<[8], f32> {torch.weight = #torch.literal<"s">},
    %v: !i8 {torch.weight = #torch.literal<"v">},
    %t: !torch.tensor<[8], f32> {torch.weight = #torch.literal<"t">}
) -> !x {
  %gate = npu.int8_matmul(%x, %u, scale=%s, dtype=f16) : !x
  %up = npu.int8_matmul(%x, %v, scale=%t, dtype=f16) : !x
  %r = torch.aten.mul.Tensor(%gate, %up) : !x
  func.return %r : !x
}

// Large projections merge too, if their users read the slices where they are.
// CHECK-LABEL: func.func @large(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  torch.aten.mm(%x, %[[W]])
// CHECK-NOT:   torch.aten.mm
// CHECK:       func.return
func.func @large(
    %x: !tokens,
    %u: !projection {torch.weight = #torch.literal<"u">},
    %v: !projection {torch.weight = #torch.literal<"v">}
) -> !tokens {
  %gate = torch.aten.mm(%x, %u) : !tokens
  %up = torch.aten.mm(%x, %v) : !tokens
  %r = torch.aten.mul.Tensor(%gate, %up) : !tokens
  func.return %r : !tokens
}

// Trained weights are joined at each call, if the projections meet again in one matmul.
// CHECK-LABEL: func.func @trained(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  %[[BOTH:.*]] = torch.aten.mm(%x, %[[W]])
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
// CHECK-NEXT:  torch.aten.slice.Tensor(%[[BOTH]],
func.func @trained(
    %x: !wide,
    %u: !wide {torch.trained = #torch.literal<true>},
    %v: !wide {torch.trained = #torch.literal<true>},
    %down: !wide {torch.trained = #torch.literal<true>}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %gated = torch.aten.mul.Tensor(%gate, %up) : !wide
  %r = torch.aten.mm(%gated, %down) : !wide
  func.return %r : !wide
}

// The matmul after a low-rank projection's norm is no consumer, so both serve the same attention.
// CHECK-LABEL: func.func @low_rank_query(
// CHECK:       torch.aten.cat([%down, %latent])
func.func @low_rank_query(
    %x: !torch.tensor<[1, 1, 512, 8192], bf16>,
    %down: !torch.tensor<[512, 8192], bf16> {torch.weight = #torch.literal<"down">},
    %up: !torch.tensor<[512, 512], bf16> {torch.weight = #torch.literal<"up">},
    %latent: !torch.tensor<[512, 8192], bf16> {torch.weight = #torch.literal<"latent">}
) -> !torch.tensor<[1, 1, 512, 512], bf16> {
  %narrow = torch.aten.linear(%x, %down) : !torch.tensor<[1, 1, 512, 512], bf16>
  %normed = npu.rms_norm(%narrow, eps=1.0e-06, dtype=bf16) : !torch.tensor<[1, 1, 512, 512], bf16>
  %q = torch.aten.linear(%normed, %up) : !torch.tensor<[1, 1, 512, 512], bf16>
  %kv = torch.aten.linear(%x, %latent) : !torch.tensor<[1, 1, 512, 512], bf16>
  %k = npu.rms_norm(%kv, eps=1.0e-06, dtype=bf16) : !torch.tensor<[1, 1, 512, 512], bf16>
  %r = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[1, 1, 512, 512], bf16>
  func.return %r : !torch.tensor<[1, 1, 512, 512], bf16>
}

// Half of the first result is a gate, which waits for a later matmul. The other half meets the
// second result in attention, so they merge even though they are large.
// CHECK-LABEL: func.func @holds_a_gate(
// CHECK:       torch.aten.cat([%u, %v], dim=1)
func.func @holds_a_gate(
    %x: !torch.tensor<[8, 8192], bf16>,
    %u: !torch.tensor<[8192, 16384], bf16> {torch.weight = #torch.literal<"u">},
    %v: !projection {torch.weight = #torch.literal<"v">},
    %w: !projection {torch.weight = #torch.literal<"w">}
) -> !torch.tensor<[8, 8192], bf16> {
  %both = torch.aten.mm(%x, %u) : !torch.tensor<[8, 16384], bf16>
  %key = torch.aten.mm(%x, %v) : !torch.tensor<[8, 8192], bf16>
  %query = torch.aten.slice.Tensor(%both, dim=1, start=0, end=8192) : !torch.tensor<[8, 8192], bf16>
  %gate = torch.aten.slice.Tensor(%both, dim=1, start=8192, end=16384) : !torch.tensor<[8, 8192], bf16>
  %product = torch.aten.mul.Tensor(%query, %key) : !torch.tensor<[8, 8192], bf16>
  %q = torch.aten.reshape(%product, [1, 8, 64, 128]) : !torch.tensor<[1, 8, 64, 128], bf16>
  %heads = torch.aten.scaled_dot_product_attention(%q, %q, %q)
      : !torch.tensor<[1, 8, 64, 128], bf16>
  %mixed = torch.aten.reshape(%heads, [8, 8192]) : !torch.tensor<[8, 8192], bf16>
  %gated = torch.aten.mul.Tensor(%mixed, %gate) : !torch.tensor<[8, 8192], bf16>
  %r = torch.aten.mm(%gated, %w) : !torch.tensor<[8, 8192], bf16>
  func.return %r : !torch.tensor<[8, 8192], bf16>
}

// They meet only in a matmul, as the modulations of two layers do.
// CHECK-LABEL: func.func @share_a_matmul(
// CHECK-NOT:   torch.aten.cat
// CHECK:       func.return
func.func @share_a_matmul(
    %x: !torch.tensor<[8, 8192], bf16>,
    %u: !torch.tensor<[8192, 16384], bf16> {torch.weight = #torch.literal<"u">},
    %v: !projection {torch.weight = #torch.literal<"v">},
    %w: !projection {torch.weight = #torch.literal<"w">}
) -> !torch.tensor<[8, 8192], bf16> {
  %both = torch.aten.mm(%x, %u) : !torch.tensor<[8, 16384], bf16>
  %key = torch.aten.mm(%x, %v) : !torch.tensor<[8, 8192], bf16>
  %query = torch.aten.slice.Tensor(%both, dim=1, start=0, end=8192) : !torch.tensor<[8, 8192], bf16>
  %gate = torch.aten.slice.Tensor(%both, dim=1, start=8192, end=16384) : !torch.tensor<[8, 8192], bf16>
  %product = torch.aten.mul.Tensor(%query, %key) : !torch.tensor<[8, 8192], bf16>
  %mixed = torch.aten.mm(%product, %w) : !torch.tensor<[8, 8192], bf16>
  %gated = torch.aten.mul.Tensor(%mixed, %gate) : !torch.tensor<[8, 8192], bf16>
  %r = torch.aten.mm(%gated, %w) : !torch.tensor<[8, 8192], bf16>
  func.return %r : !torch.tensor<[8, 8192], bf16>
}
