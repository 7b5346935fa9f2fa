// RUN: ascir-opt %s --pack-weights --target=cpu --verify-unchanged

!x = !torch.tensor<[4, 128], f32>
!w = !torch.tensor<[128, 128], f32>
!b = !torch.tensor<[128], f32>

// The library is used for f32 only.
func.func @half(%x: !torch.tensor<[4, 128], f16>, %w: !torch.tensor<[128, 128], f16> {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[4, 128], f16> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}

// Below 128 * 128 elements the plain call is as fast.
func.func @small_weight(%x: !x, %w: !torch.tensor<[127, 128], f32> {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[4, 127], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[4, 127], f32>
  func.return %r : !torch.tensor<[4, 127], f32>
}

// For one row, that holds below 512 * 512.
func.func @one_row(%x: !torch.tensor<[1, 512], f32>, %w: !torch.tensor<[511, 512], f32> {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[1, 511], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[1, 511], f32>
  func.return %r : !torch.tensor<[1, 511], f32>
}

// An empty input has nothing to multiply.
func.func @no_row(%x: !torch.tensor<[0, 128], f32>, %w: !w {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[0, 128], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[0, 128], f32>
  func.return %r : !torch.tensor<[0, 128], f32>
}

// A weight with one output is a vector.
func.func @one_column(%x: !torch.tensor<[4, 16384], f32>, %w: !torch.tensor<[1, 16384], f32> {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[4, 1], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[4, 1], f32>
  func.return %r : !torch.tensor<[4, 1], f32>
}

// The library takes no vector for an input.
func.func @vector(%x: !b, %w: !w {torch.weight = #torch.literal<"w">}) -> !b {
  %r = torch.aten.linear(%x, %w) : !b
  func.return %r : !b
}

// All of this runs once, at load.
func.func @constant_input(%x: !x {torch.weight = #torch.literal<"x">}, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r : !x
}

// A weight that comes with each call cannot be packed ahead.
func.func @variable_weight(%x: !x, %w: !w) -> !x {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r : !x
}

// Nor can one that is the input itself.
func.func @square(%x: !w) -> !w {
  %r = torch.aten.mm(%x, %x) : !w
  func.return %r : !w
}

// Nor can a bias that comes with each call.
func.func @variable_bias(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !b) -> !x {
  %r = torch.aten.linear(%x, %w, %b) : !x
  func.return %r : !x
}

// The caller could change the weight, and the packed copy would be stale.
func.func @returned_weight(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> (!x, !w) {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r, %w : !x, !w
}

// The library has no factor for the matmul.
func.func @alpha(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.aten.addmm(%b, %x, %w, alpha=2) : !x
  func.return %r : !x
}

// Its bias has one value for each column.
func.func @matrix_bias(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !x {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.aten.addmm(%b, %x, %w) : !x
  func.return %r : !x
}

// With more rows, the plain call is as fast for a weight that is an input.
func.func @two_rows_times_an_input(%x: !torch.tensor<[2, 512], f32>, %w: !torch.tensor<[512, 512], f32>) -> !torch.tensor<[2, 512], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[2, 512], f32>
  func.return %r : !torch.tensor<[2, 512], f32>
}
