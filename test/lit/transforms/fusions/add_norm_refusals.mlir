// RUN: ascir-opt %s --fuse-add-rms-norm --fuse-add-layer-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!h = !torch.tensor<[2, 4, 8], f16>
!large = !torch.tensor<[4096, 4096], f16>

// The sum is `x + 2 * y`.
func.func @alpha(%x: !x, %y: !x) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y, alpha=2) : !x
  // expected-remark @below {{missed add_rms_norm: the add has an alpha}}
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The fused operation gives both results in one dtype.
func.func @norm_widens(%x: !x, %y: !x) -> !wide {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  // expected-remark @below {{missed add_rms_norm: the norm changes the dtype}}
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f32) : !wide
  func.return %r : !wide
}

// One summand is transposed, so the vendor's operator would save no launch.
func.func @transposed_summand(%x: !x, %y: !x) -> !x {
  %transposed = torch.aten.permute(%y, [1, 0]) : !x
  %sum = torch.aten.add.Tensor(%x, %transposed) : !x
  // expected-remark @below {{missed add_rms_norm: the vendor's operator would need copies}}
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The add broadcasts.
func.func @broadcast_summand(%x: !x, %y: !w) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  // expected-remark @below {{missed add_layer_norm: the summands differ in shape or dtype}}
  %r = torch.aten.layer_norm(%sum, [8]) : !x
  func.return %r : !x
}

// The rest are no match, or are left to a generated kernel, so there is no remark.

// LayerNorm is over two axes.
func.func @two_axes(%x: !x, %y: !x) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %r = torch.aten.layer_norm(%sum, [8, 8]) : !x
  func.return %r : !x
}

// A summand is a number.
func.func @number(%x: !x) -> !x {
  %sum = torch.aten.add.Tensor(%x, 1.0) : !x
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The sum is a constant, so it is computed at load.
func.func @constant_sum(
    %x: !x {torch.weight = #torch.literal<"x">},
    %y: !x {torch.weight = #torch.literal<"y">}
) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The reshape changes the rows that are normalised.
func.func @reshape_changes_the_rows(
    %x: !x, %y: !x
) -> (!torch.tensor<[4, 16], f16>, !torch.tensor<[4, 16], f16>) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %tokens = torch.aten.reshape(%sum, [4, 16]) : !torch.tensor<[4, 16], f16>
  %normed = npu.rms_norm(%tokens, eps=0.1, dtype=f16) : !torch.tensor<[4, 16], f16>
  func.return %normed, %tokens : !torch.tensor<[4, 16], f16>, !torch.tensor<[4, 16], f16>
}

// The sum is needed in its first shape too.
func.func @sum_used_before_the_reshape(%x: !x, %y: !x) -> (!h, !x) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %tokens = torch.aten.reshape(%sum, [2, 4, 8]) : !h
  %normed = npu.rms_norm(%tokens, eps=0.1, dtype=f16) : !h
  func.return %normed, %sum : !h, !x
}

// A kernel would take in the product too, and at this size that outweighs its slower launch.
func.func @elementwise_summand(%x: !large, %y: !large) -> !large {
  %scaled = torch.aten.mul.Tensor(%y, 0.5) : !large
  %sum = torch.aten.add.Tensor(%x, %scaled) : !large
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !large
  func.return %r : !large
}

// The kernel that rounds the result to i8 can add and normalise too.
func.func @quantised_result(%x: !x, %y: !x) -> !torch.tensor<[8, 8], i8> {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %r = npu.rms_norm(%sum, eps=0.1, dtype=f16) : !x
  %q = torch.aten._to_copy(%r, dtype=i8) : !torch.tensor<[8, 8], i8>
  func.return %q : !torch.tensor<[8, 8], i8>
}
