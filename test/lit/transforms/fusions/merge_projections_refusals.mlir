// RUN: ascir-opt %s --fuse-merge-projections --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!heads = !torch.tensor<[32, 16, 384, 128], bf16>
!i8 = !torch.tensor<[8, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!tokens = !torch.tensor<[4096, 8192], bf16>
!projection = !torch.tensor<[8192, 8192], bf16>
!square = !torch.tensor<[128, 128], bf16>

// A weight is an input, so it would be copied at each call.
func.func @weight_is_an_input(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  // expected-remark @below {{missed merge_projections: the weights are no constants, so they cannot be joined at load}}
  %up = torch.aten.mm(%x, %v) : !wide
  %r = torch.aten.mul.Tensor(%gate, %up) : !wide
  func.return %r : !wide
}

// A library call reads each large result, and would need a dense copy of its slice.
func.func @users_need_copies(
    %x: !tokens,
    %u: !projection {torch.weight = #torch.literal<"u">},
    %v: !projection {torch.weight = #torch.literal<"v">}
) -> !tokens {
  %gate = torch.aten.mm(%x, %u) : !tokens
  // expected-remark @below {{missed merge_projections: it stays apart from the other projections of its input: with the copies}}
  %up = torch.aten.mm(%x, %v) : !tokens
  %first = torch.aten.cumsum(%gate, 1) : !tokens
  %second = torch.aten.cumsum(%up, 1) : !tokens
  %r = torch.aten.mul.Tensor(%first, %second) : !tokens
  func.return %r : !tokens
}

// Attention reads these slices, and the vendor's operator wants them dense.
func.func @attention_needs_copies(
    %x: !heads,
    %u: !square {torch.weight = #torch.literal<"u">},
    %w: !square {torch.weight = #torch.literal<"w">},
    %v: !heads
) -> !heads {
  %q = torch.aten.linear(%x, %u) : !heads
  // expected-remark @below {{missed merge_projections: it stays apart from the other projections of its input: with the copies}}
  %k = torch.aten.linear(%x, %w) : !heads
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !heads
  func.return %r : !heads
}

// The vendor's operator takes no groups of four weights, so the joined call is of no use.
func.func @small_groups(
    %x: !x,
    %u: !i8 {torch.weight = #torch.literal<"u">},
    %s: !torch.tensor<[2, 8], f16> {torch.weight = #torch.literal<"s">},
    %v: !i8 {torch.weight = #torch.literal<"v">},
    %t: !torch.tensor<[2, 8], f16> {torch.weight = #torch.literal<"t">}
) -> !x {
  %gate = npu.weight_only_matmul(%x, %u, %s) : !x
  // expected-remark @below {{missed merge_projections: npu_weight_quant_batchmatmul: a group holds 4 weights, not a multiple of 32}}
  %up = npu.weight_only_matmul(%x, %v, %t) : !x
  %r = torch.aten.mul.Tensor(%gate, %up) : !x
  func.return %r : !x
}

// The rest have nothing to merge with, so there is no remark.

// The inputs differ.
func.func @two_inputs(
    %x: !wide, %y: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%y, %v) : !wide
  %r = torch.aten.mul.Tensor(%gate, %up) : !wide
  func.return %r : !wide
}

// A result that is returned keeps a storage of its own.
func.func @projection_is_returned(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">}
) -> (!wide, !wide) {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %r = torch.aten.mul.Tensor(%gate, %up) : !wide
  func.return %r, %gate : !wide, !wide
}

// One addmm scales its product.
func.func @scaled_product(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">},
    %b: !torch.tensor<[8], f32> {torch.weight = #torch.literal<"b">}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.addmm(%b, %x, %v, alpha=2) : !wide
  %r = torch.aten.mul.Tensor(%gate, %up) : !wide
  func.return %r : !wide
}

// Matmuls that feed a cat are left to --fuse-grouped-matmul.
func.func @towers(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">}
) -> !torch.tensor<[8, 16], f32> {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %r = torch.aten.cat([%gate, %up], 1) : !torch.tensor<[8, 16], f32>
  func.return %r : !torch.tensor<[8, 16], f32>
}

// The large results go to different matmuls, so one would only hold memory while it waits.
func.func @separate_paths(
    %x: !tokens,
    %u: !projection {torch.weight = #torch.literal<"u">},
    %v: !projection {torch.weight = #torch.literal<"v">}
) -> (!tokens, !tokens) {
  %gate = torch.aten.mm(%x, %u) : !tokens
  %up = torch.aten.mm(%x, %v) : !tokens
  %first = torch.aten.mm(%gate, %u) : !tokens
  %second = torch.aten.mm(%up, %v) : !tokens
  func.return %first, %second : !tokens, !tokens
}

// One weight has four bits and the other eight.
func.func @unlike_bits(
    %x: !x,
    %u: !i8 {torch.weight = #torch.literal<"u">},
    %s: !scale {torch.weight = #torch.literal<"s">},
    %v: !i8 {torch.weight = #torch.literal<"v">},
    %t: !scale {torch.weight = #torch.literal<"t">}
) -> !x {
  %gate = npu.weight_only_matmul(%x, %u, %s) : !x
  %up = npu.weight_only_matmul(%x, %v, %t, bits=4) : !x
  %r = torch.aten.mul.Tensor(%gate, %up) : !x
  func.return %r : !x
}

// A frozen weight would get a gradient along with the trained one.
func.func @one_weight_is_frozen(
    %x: !wide, %u: !wide,
    %v: !wide {torch.trained = #torch.literal<true>},
    %down: !wide {torch.trained = #torch.literal<true>}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %gated = torch.aten.mul.Tensor(%gate, %up) : !wide
  %r = torch.aten.mm(%gated, %down) : !wide
  func.return %r : !wide
}

// In training, the loss may use only one of two projections that never meet.
func.func @trained_heads(
    %x: !wide,
    %u: !wide {torch.trained = #torch.literal<true>},
    %v: !wide {torch.trained = #torch.literal<true>}
) -> (!wide, !wide) {
  %gate = torch.aten.mm(%x, %u) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %first = torch.aten.relu(%gate) : !wide
  %second = torch.aten.relu(%up) : !wide
  func.return %first, %second : !wide, !wide
}
