// RUN: ascir-opt %s --canonicalize-ops --verify-unchanged

!x = !torch.tensor<[batch, 8], f32>
!w = !torch.tensor<[8, 8], f32>

// The batch may be less than 4, and then eager raises.
func.func @unproved_slice_stays(%x: !x) -> !torch.tensor<[4, 8], f32> {
  %r = torch.aten.narrow(%x, 0, 0, 4) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// A dropout that is switched on is no identity.
func.func @live_dropout_stays(%x: !x) -> !x {
  %r = torch.aten.dropout(%x, 0.5, true) : !x
  func.return %r : !x
}

// Whether the first reshape copies decides whether the write reaches the input.
func.func @reshapes_that_are_written_stay(%w: !w) -> !w {
  %t = torch.aten.permute(%w, [1, 0]) : !w
  %flat = torch.aten.reshape(%t, [64]) : !torch.tensor<[64], f32>
  %square = torch.aten.reshape(%flat, [8, 8]) : !w
  %r = torch.aten.relu_(%square) : !w
  func.return %r : !w
}

// Eager rejects this axis, so it must not be wrapped into range.
func.func @axis_out_of_range(%x: !torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 2], f32> {
  %r = torch.aten.narrow(%x, 3, 0, 2) : !torch.tensor<[4, 2], f32>
  func.return %r : !torch.tensor<[4, 2], f32>
}

// The start is -1 when n is 0. Merged, the slices would then read outside the inner one.
func.func @index_of_either_sign(%x: !torch.tensor<[n + 12], f32>) -> !torch.tensor<[1], f32> {
  %inner = torch.aten.slice.Tensor(%x, dim=0, start=4, end=n + 4) : !torch.tensor<[n], f32>
  %r = torch.aten.slice.Tensor(%inner, dim=0, start=n - 1) : !torch.tensor<[1], f32>
  func.return %r : !torch.tensor<[1], f32>
}

// The inner slice may be empty. Merged, the slices would read past its end.
func.func @index_past_the_end(%x: !torch.tensor<[n + 12], f32>) -> !torch.tensor<[1], f32> {
  %inner = torch.aten.slice.Tensor(%x, dim=0, start=4, end=n + 4) : !torch.tensor<[n], f32>
  %r = torch.aten.slice.Tensor(%inner, dim=0, start=0, end=1) : !torch.tensor<[1], f32>
  func.return %r : !torch.tensor<[1], f32>
}

// A canonical slice has a constant step.
func.func @symbolic_step(%x: !torch.tensor<[n + 2], f32>) -> !torch.tensor<[1], f32> {
  %r = torch.aten.slice.Tensor(%x, -1, 0, 1, n + 1) : !torch.tensor<[1], f32>
  func.return %r : !torch.tensor<[1], f32>
}

// The bounds allow more elements than the type says.
func.func @length_may_be_more(%x: !torch.tensor<[n + 4], f32>) -> !torch.tensor<[2], f32> {
  %r = torch.aten.slice.Tensor(%x, -1, 0, none) : !torch.tensor<[2], f32>
  func.return %r : !torch.tensor<[2], f32>
}

// The parts may leave a rest.
func.func @parts_may_not_cover(
    %x: !torch.tensor<[n + 4], f32>
) -> (!torch.tensor<[2], f32>, !torch.tensor<[2], f32>) {
  %a, %b = torch.aten.chunk(%x, 2) : !torch.tensor<[2], f32>, !torch.tensor<[2], f32>
  func.return %a, %b : !torch.tensor<[2], f32>, !torch.tensor<[2], f32>
}

// There may be more parts than results.
func.func @symbolic_number_of_parts(
    %x: !torch.tensor<[n + 2, 4], f32>
) -> (!torch.tensor<[4], f32>, !torch.tensor<[4], f32>) {
  %a, %b = torch.aten.unbind.int(%x) : !torch.tensor<[4], f32>, !torch.tensor<[4], f32>
  func.return %a, %b : !torch.tensor<[4], f32>, !torch.tensor<[4], f32>
}

// When n is 1, that axis is squeezed too.
func.func @squeezed_size_may_be_1(%x: !torch.tensor<[n, 1], f32>) -> !torch.tensor<[n], f32> {
  %r = torch.aten.squeeze(%x) : !torch.tensor<[n], f32>
  func.return %r : !torch.tensor<[n], f32>
}

// The same when n is 0.
func.func @squeezed_sum_may_be_1(
    %x: !torch.tensor<[n + 1, 1], f32>
) -> !torch.tensor<[n + 1], f32> {
  %r = torch.aten.squeeze(%x) : !torch.tensor<[n + 1], f32>
  func.return %r : !torch.tensor<[n + 1], f32>
}

// Eager raises unless n is 4.
func.func @element_counts_may_differ(%x: !torch.tensor<[n, 2], f32>) -> !torch.tensor<[8], f32> {
  %flat = torch.aten.view(%x, [8]) : !torch.tensor<[8], f32>
  %r = torch.aten.neg(%flat) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// Eager raises unless n is 1 or 8.
func.func @size_may_not_broadcast(
    %x: !torch.tensor<[n], f32>, %like: !torch.tensor<[8], f32>
) -> !torch.tensor<[8], f32> {
  %r = torch.aten.expand_as(%x, %like) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// Autograd comes next, and must stop here.
func.func @detach_in_training(%x: !x {torch.trained = #torch.literal<true>}) -> !x {
  %detached = torch.aten.detach(%x) : !x
  %r = torch.aten.neg(%detached) : !x
  func.return %r : !x
}

// The halves change places, and the last copy is returned, so it must be a new tensor.
func.func @joined_copies_stay(%x: !x) -> (!x, !x) {
  %a = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[batch, 4], f32>
  %b = torch.aten.slice.Tensor(%x, dim=1, start=4, end=8) : !torch.tensor<[batch, 4], f32>
  %0 = torch.aten.cat([%b, %a], dim=1) : !x
  %1 = torch.aten.sin(%0) : !x
  %2 = torch.aten.cat([%a, %b], dim=1) : !x
  func.return %1, %2 : !x, !x
}

// An empty part still widens the result.
func.func @empty_part_of_another_dtype(%x: !torch.tensor<[4], f16>, %none: !torch.tensor<[0], f32>) -> !torch.tensor<[4], f32> {
  %r = torch.aten.cat([%x, %none]) : !torch.tensor<[4], f32>
  func.return %r : !torch.tensor<[4], f32>
}

// Autograd gives an empty part an empty gradient, and not None.
func.func @empty_part_in_training(%x: !torch.tensor<[4], f32>, %none: !torch.tensor<[0], f32> {torch.trained = #torch.literal<true>}) -> !torch.tensor<[4], f32> {
  %r = torch.aten.cat([%x, %none]) : !torch.tensor<[4], f32>
  func.return %r : !torch.tensor<[4], f32>
}
