// RUN: ascir-opt %s --canonicalize | filecheck %s
// RUN: ascir-opt %s --canonicalize --canonicalize | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>
!w = !torch.tensor<[8, 8], f32>

// CHECK-LABEL: @slices_have_plain_bounds(
// CHECK-NEXT: %head = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4)
// CHECK-NEXT: %inner = torch.aten.slice.Tensor(%x, dim=1, start=5, end=7)
// CHECK-NEXT: %last = torch.aten.select.int(%x, 1, 7)
// CHECK-NEXT: func.return %head, %inner, %last
func.func @slices_have_plain_bounds(%x: !x) -> (!half, !torch.tensor<[batch, 2], f32>, !torch.tensor<[batch], f32>) {
  %tail = torch.aten.slice.Tensor(%x, dim=-1, start=-4, end=9223372036854775807) : !half
  %head = torch.aten.narrow(%x, 1, 0, 4) : !half
  %inner = torch.aten.slice.Tensor(%tail, dim=1, start=1, end=3) : !torch.tensor<[batch, 2], f32>
  %last = torch.aten.select.int(%x, -1, -1) : !torch.tensor<[batch], f32>
  func.return %head, %inner, %last : !half, !torch.tensor<[batch, 2], f32>, !torch.tensor<[batch], f32>
}

// CHECK-LABEL: @split_and_unbind(
// CHECK-NEXT: %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4)
// CHECK-NEXT: %q = torch.aten.slice.Tensor(%x, dim=1, start=4, end=8)
// CHECK-NEXT: %u = torch.aten.select.int(%pair, 0, 0)
// CHECK-NEXT: %v = torch.aten.select.int(%pair, 0, 1)
// CHECK-NEXT: func.return %p, %q, %u, %v
func.func @split_and_unbind(%x: !x, %pair: !torch.tensor<[2, batch], f32>) -> (!half, !half, !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>) {
  %p, %q = torch.aten.chunk(%x, 2, dim=1) : !half, !half
  %u, %v = torch.aten.unbind.int(%pair) : !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>
  func.return %p, %q, %u, %v : !half, !half, !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>
}

// The batch may be less than 4.
// CHECK-LABEL: @unproved_slice_stays(
// CHECK-NEXT: %r = torch.aten.narrow(%x, 0, 0, 4)
// CHECK-NEXT: func.return %r
func.func @unproved_slice_stays(%x: !x) -> !torch.tensor<[4, 8], f32> {
  %r = torch.aten.narrow(%x, 0, 0, 4) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// CHECK-LABEL: @transposes_become_permutes(
// CHECK-NEXT: %t = torch.aten.permute(%x, [1, 0])
// CHECK-NEXT: %r = torch.aten.mm(%w, %t)
// CHECK-NEXT: func.return %r
func.func @transposes_become_permutes(%x: !x, %w: !w) -> !torch.tensor<[8, batch], f32> {
  %t = torch.aten.t(%x) : !torch.tensor<[8, batch], f32>
  %u = torch.aten.transpose.int(%w, -1, 0) : !w
  %back = torch.aten.t(%u) : !w
  %r = torch.aten.mm(%back, %t) : !torch.tensor<[8, batch], f32>
  func.return %r : !torch.tensor<[8, batch], f32>
}

// CHECK-LABEL: @views_become_one_reshape(
// CHECK-NEXT: %v = torch.aten.reshape(%x, [2*batch, 4])
// CHECK-NEXT: %r = torch.aten.relu(%v)
// CHECK-NEXT: func.return %r
func.func @views_become_one_reshape(%x: !x) -> !torch.tensor<[2*batch, 4], f32> {
  %u = torch.aten.unsqueeze(%x, 0) : !torch.tensor<[1, batch, 8], f32>
  %v = torch.aten.view(%u, [-1, 4]) : !torch.tensor<[2*batch, 4], f32>
  %r = torch.aten.relu(%v) : !torch.tensor<[2*batch, 4], f32>
  func.return %r : !torch.tensor<[2*batch, 4], f32>
}

// CHECK-LABEL: @products(
// CHECK-NEXT: %p = torch.aten.mm(%x, %w)
// CHECK-NEXT: %permute = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT: %q = torch.aten.addmm(%b, %p, %permute)
// CHECK-NEXT: %r = torch.aten.linear(%deep, %w)
// CHECK-NEXT: func.return %q, %r
func.func @products(%x: !x, %w: !w, %b: !torch.tensor<[8], f32>, %deep: !torch.tensor<[2, batch, 8], f32>) -> (!x, !torch.tensor<[2, batch, 8], f32>) {
  %p = torch.aten.matmul(%x, %w) : !x
  %q = torch.aten.linear(%p, %w, %b) : !x
  %r = torch.aten.linear(%deep, %w) : !torch.tensor<[2, batch, 8], f32>
  func.return %q, %r : !x, !torch.tensor<[2, batch, 8], f32>
}

// CHECK-LABEL: @fills_and_selections(
// CHECK-NEXT: %z = torch.aten.full([batch, 8], 0.0, dtype=f32, device=device)
// CHECK-NEXT: %full = torch.aten.full([], -0.0, dtype=f32, device=device)
// CHECK-NEXT: %r = torch.aten.where.self(%m, %full, %x)
// CHECK-NEXT: func.return %z, %r
func.func @fills_and_selections(%x: !x, %m: !torch.tensor<[batch, 1], bool>) -> (!x, !x) {
  %z = torch.aten.zeros_like(%x) : !x
  %r = torch.aten.masked_fill.Scalar(%x, %m, -0.0) : !x
  func.return %z, %r : !x, !x
}

// CHECK-LABEL: @casts_and_identities(
// CHECK-NEXT: %r = torch.aten._to_copy(%x, dtype=f16)
// CHECK-NEXT: func.return %r
func.func @casts_and_identities(%x: !x) -> !torch.tensor<[batch, 8], f16> {
  %same = torch.aten.to.dtype(%x, f32) : !x
  %off = torch.aten.dropout(%same, 0.5, false) : !x
  %r = torch.aten.to.dtype(%off, f16) : !torch.tensor<[batch, 8], f16>
  func.return %r : !torch.tensor<[batch, 8], f16>
}

// CHECK-LABEL: @live_dropout_stays(
// CHECK-NEXT: %r = torch.aten.dropout(%x, 0.5, true)
// CHECK-NEXT: func.return %r
func.func @live_dropout_stays(%x: !x) -> !x {
  %r = torch.aten.dropout(%x, 0.5, true) : !x
  func.return %r : !x
}

// CHECK-LABEL: @negative_axes(
// CHECK-NEXT: %c = torch.aten.cat([%x, %x], dim=1)
// CHECK-NEXT: %s = torch.aten.softmax.int(%c, 1)
// CHECK-NEXT: %r = torch.aten.sum.dim_IntList(%s, [0, 1])
// CHECK-NEXT: func.return %r
func.func @negative_axes(%x: !x) -> !torch.tensor<[], f32> {
  %c = torch.aten.concat([%x, %x], dim=-1) : !torch.tensor<[batch, 16], f32>
  %s = torch.aten.softmax.int(%c, -1) : !torch.tensor<[batch, 16], f32>
  %r = torch.aten.sum.dim_IntList(%s, [-1, 0]) : !torch.tensor<[], f32>
  func.return %r : !torch.tensor<[], f32>
}

// CHECK-LABEL: @write_to_a_private_temporary(
// CHECK-NEXT: %t = torch.aten.neg(%x)
// CHECK-NEXT: %u = torch.aten.add.Tensor(%t, %x)
// CHECK-NEXT: %r = torch.aten.relu(%u)
// CHECK-NEXT: func.return %r
func.func @write_to_a_private_temporary(%x: !x) -> !x {
  %t = torch.aten.neg(%x) : !x
  %u = torch.aten.add_.Tensor(%t, %x) : !x
  %r = torch.aten.relu_(%u) : !x
  func.return %r : !x
}

// CHECK-LABEL: @write_to_an_input_stays(
// CHECK-NEXT: %r = torch.aten.relu_(%x)
// CHECK-NEXT: func.return %r
func.func @write_to_an_input_stays(%x: !x) -> !x {
  %r = torch.aten.relu_(%x) : !x
  func.return %r : !x
}

// CHECK-LABEL: @write_seen_through_a_view_stays(
// CHECK-NEXT: %t = torch.aten.neg(%x)
// CHECK-NEXT: %v = torch.aten.select.int(%t, 1, 0)
// CHECK-NEXT: %r = torch.aten.relu_(%t)
// CHECK-NEXT: func.return %v
func.func @write_seen_through_a_view_stays(%x: !x) -> !torch.tensor<[batch], f32> {
  %t = torch.aten.neg(%x) : !x
  %v = torch.aten.select.int(%t, 1, 0) : !torch.tensor<[batch], f32>
  %r = torch.aten.relu_(%t) : !x
  func.return %v : !torch.tensor<[batch], f32>
}

// The pure sum would be f64.
// CHECK-LABEL: @write_that_casts_stays(
// CHECK-NEXT: %t = torch.aten.neg(%x)
// CHECK-NEXT: %r = torch.aten.add_.Tensor(%t, %y)
// CHECK-NEXT: func.return %r
func.func @write_that_casts_stays(%x: !x, %y: !torch.tensor<[batch, 8], f64>) -> !x {
  %t = torch.aten.neg(%x) : !x
  %r = torch.aten.add_.Tensor(%t, %y) : !x
  func.return %r : !x
}

// CHECK-LABEL: @copy_of_an_input_stays_a_copy(
// CHECK-NEXT: %r = torch.aten.to.dtype(%x, f32, copy=true)
// CHECK-NEXT: func.return %r
func.func @copy_of_an_input_stays_a_copy(%x: !x) -> !x {
  %r = torch.aten.to.dtype(%x, f32, copy=true) : !x
  func.return %r : !x
}

// Whether the first reshape copies decides whether the write reaches the input.
// CHECK-LABEL: @reshapes_that_are_written_stay(
// CHECK-NEXT: %t = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT: %flat = torch.aten.reshape(%t, [64])
// CHECK-NEXT: %square = torch.aten.reshape(%flat, [8, 8])
// CHECK-NEXT: %r = torch.aten.relu_(%square)
// CHECK-NEXT: func.return %r
func.func @reshapes_that_are_written_stay(%w: !w) -> !w {
  %t = torch.aten.permute(%w, [1, 0]) : !w
  %flat = torch.aten.reshape(%t, [64]) : !torch.tensor<[64], f32>
  %square = torch.aten.reshape(%flat, [8, 8]) : !w
  %r = torch.aten.relu_(%square) : !w
  func.return %r : !w
}
