// RUN: ascir-opt %s --fuse-independent-matmuls --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!large = !torch.tensor<[4096, 4096], f16>

// The first matmul is one column wider than the vendor's operator allows.
func.func @too_wide(
    %x: !x, %u: !torch.tensor<[8, 65536], f16>, %v: !x
) -> (!torch.tensor<[8, 65536], f16>, !x) {
  %first = torch.aten.mm(%x, %u) : !torch.tensor<[8, 65536], f16>
  // expected-remark @below {{missed independent_matmuls: npu_grouped_matmul: the output width, 65536, is above 65535}}
  %second = torch.aten.mm(%x, %v) : !x
  func.return %first, %second : !torch.tensor<[8, 65536], f16>, !x
}

// The input is a slice of columns, and the vendor's operator wants it dense.
func.func @strided_input(%whole: !torch.tensor<[8, 16], f16>, %u: !x, %v: !x) -> (!x, !x) {
  %x = torch.aten.slice.Tensor(%whole, 1, 0, 8) : !x
  %first = torch.aten.mm(%x, %u) : !x
  // expected-remark @below {{missed independent_matmuls: the grouped call would need as many copies as it saves}}
  %second = torch.aten.mm(%x, %v) : !x
  func.return %first, %second : !x, !x
}

// The rest form no group, so there is no remark.

// Seven matmuls of different inputs are one too few.
func.func @seven_inputs(
    %a: !x, %b: !x, %c: !x, %d: !x, %e: !x, %f: !x, %g: !x, %w: !x
) -> (!x, !x, !x, !x, !x, !x, !x) {
  %0 = torch.aten.mm(%a, %w) : !x
  %1 = torch.aten.mm(%b, %w) : !x
  %2 = torch.aten.mm(%c, %w) : !x
  %3 = torch.aten.mm(%d, %w) : !x
  %4 = torch.aten.mm(%e, %w) : !x
  %5 = torch.aten.mm(%f, %w) : !x
  %6 = torch.aten.mm(%g, %w) : !x
  func.return %0, %1, %2, %3, %4, %5, %6 : !x, !x, !x, !x, !x, !x, !x
}

// The second matmul needs the result of the first.
func.func @dependent(%x: !x, %u: !x) -> (!x, !x) {
  %first = torch.aten.mm(%x, %u) : !x
  %second = torch.aten.mm(%x, %first) : !x
  func.return %first, %second : !x, !x
}

// Eight matmuls form a chain, in which each needs the one before it.
func.func @chain(%a: !x, %w: !x) -> !x {
  %0 = torch.aten.mm(%a, %w) : !x
  %1 = torch.aten.mm(%0, %w) : !x
  %2 = torch.aten.mm(%1, %w) : !x
  %3 = torch.aten.mm(%2, %w) : !x
  %4 = torch.aten.mm(%3, %w) : !x
  %5 = torch.aten.mm(%4, %w) : !x
  %6 = torch.aten.mm(%5, %w) : !x
  %7 = torch.aten.mm(%6, %w) : !x
  func.return %7 : !x
}

// Only one has a bias.
func.func @one_bias(%x: !x, %u: !x, %v: !x, %b: !w) -> (!x, !x) {
  %first = torch.aten.mm(%x, %u) : !x
  %second = torch.aten.addmm(%b, %x, %v) : !x
  func.return %first, %second : !x, !x
}

// The vendor's operator takes no f32.
func.func @f32(%x: !wide, %u: !wide, %v: !wide) -> (!wide, !wide) {
  %first = torch.aten.mm(%x, %u) : !wide
  %second = torch.aten.mm(%x, %v) : !wide
  func.return %first, %second : !wide, !wide
}

// At this size, grouping loses more in arithmetic than the launch that it saves.
func.func @large(%x: !large, %u: !large, %v: !large) -> (!large, !large) {
  %first = torch.aten.mm(%x, %u) : !large
  %second = torch.aten.mm(%x, %v) : !large
  func.return %first, %second : !large, !large
}

// Matmuls that feed a cat are left to --fuse-grouped-matmul.
func.func @towers(%x: !x, %u: !x, %v: !x) -> !torch.tensor<[8, 16], f16> {
  %first = torch.aten.mm(%x, %u) : !x
  %second = torch.aten.mm(%x, %v) : !x
  %r = torch.aten.cat([%first, %second], 1) : !torch.tensor<[8, 16], f16>
  func.return %r : !torch.tensor<[8, 16], f16>
}
