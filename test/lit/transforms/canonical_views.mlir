// RUN: ascir-opt %s --canonicalize-ops | filecheck %s
// RUN: ascir-opt %s --canonicalize --canonicalize | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>
!w = !torch.tensor<[8, 8], f32>
!cube = !torch.tensor<[2, 3, 4], f32>

// Bounds count from the start, and a slice of a slice is one slice.
// CHECK-LABEL: func.func @slices_have_plain_bounds(
// CHECK-NEXT:  %[[HEAD:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4)
// CHECK-NEXT:  %[[INNER:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=5, end=7)
// CHECK-NEXT:  %[[LAST:.*]] = torch.aten.select.int(%x, 1, 7)
// CHECK-NEXT:  func.return %[[HEAD]], %[[INNER]], %[[LAST]]
func.func @slices_have_plain_bounds(%x: !x) -> (!half, !torch.tensor<[batch, 2], f32>, !torch.tensor<[batch], f32>) {
  %tail = torch.aten.slice.Tensor(%x, dim=-1, start=-4, end=9223372036854775807) : !half
  %head = torch.aten.narrow(%x, 1, 0, 4) : !half
  %inner = torch.aten.slice.Tensor(%tail, dim=1, start=1, end=3) : !torch.tensor<[batch, 2], f32>
  %last = torch.aten.select.int(%x, -1, -1) : !torch.tensor<[batch], f32>
  func.return %head, %inner, %last : !half, !torch.tensor<[batch, 2], f32>, !torch.tensor<[batch], f32>
}

// Each part becomes a slice or a select of its own.
// CHECK-LABEL: func.func @split_and_unbind(
// CHECK-NEXT:  %[[P:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4)
// CHECK-NEXT:  %[[Q:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=4, end=8)
// CHECK-NEXT:  %[[U:.*]] = torch.aten.select.int(%pair, 0, 0)
// CHECK-NEXT:  %[[V:.*]] = torch.aten.select.int(%pair, 0, 1)
// CHECK-NEXT:  func.return %[[P]], %[[Q]], %[[U]], %[[V]]
func.func @split_and_unbind(%x: !x, %pair: !torch.tensor<[2, batch], f32>) -> (!half, !half, !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>) {
  %p, %q = torch.aten.chunk(%x, 2, dim=1) : !half, !half
  %u, %v = torch.aten.unbind.int(%pair) : !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>
  func.return %p, %q, %u, %v : !half, !half, !torch.tensor<[batch], f32>, !torch.tensor<[batch], f32>
}

// A transpose is a permute, and two that cancel go.
// CHECK-LABEL: func.func @transposes_become_permutes(
// CHECK-NEXT:  %[[T:.*]] = torch.aten.permute(%x, [1, 0])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%w, %[[T]])
// CHECK-NEXT:  func.return %[[R]]
func.func @transposes_become_permutes(%x: !x, %w: !w) -> !torch.tensor<[8, batch], f32> {
  %t = torch.aten.t(%x) : !torch.tensor<[8, batch], f32>
  %u = torch.aten.transpose.int(%w, -1, 0) : !w
  %back = torch.aten.t(%u) : !w
  %r = torch.aten.mm(%back, %t) : !torch.tensor<[8, batch], f32>
  func.return %r : !torch.tensor<[8, batch], f32>
}

// A chain of views that keep the elements' order is one reshape, with no -1.
// CHECK-LABEL: func.func @views_become_one_reshape(
// CHECK-NEXT:  %[[V:.*]] = torch.aten.reshape(%x, [2*batch, 4])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[V]])
// CHECK-NEXT:  func.return %[[R]]
func.func @views_become_one_reshape(%x: !x) -> !torch.tensor<[2*batch, 4], f32> {
  %u = torch.aten.unsqueeze(%x, 0) : !torch.tensor<[1, batch, 8], f32>
  %v = torch.aten.view(%u, [-1, 4]) : !torch.tensor<[2*batch, 4], f32>
  %r = torch.aten.relu(%v) : !torch.tensor<[2*batch, 4], f32>
  func.return %r : !torch.tensor<[2*batch, 4], f32>
}

// `movedim` and `.T` are permutes too.
// CHECK-LABEL: func.func @other_transposes(
// CHECK-NEXT:  %[[MOVED:.*]] = torch.aten.permute(%x, [1, 2, 0])
// CHECK-NEXT:  %[[REVERSED:.*]] = torch.aten.permute(%x, [2, 1, 0])
// CHECK-NEXT:  func.return %[[MOVED]], %[[REVERSED]]
func.func @other_transposes(
    %x: !cube
) -> (!torch.tensor<[3, 4, 2], f32>, !torch.tensor<[4, 3, 2], f32>) {
  %moved = torch.aten.movedim.int(%x, 0, -1) : !torch.tensor<[3, 4, 2], f32>
  %reversed = torch.aten.numpy_T(%x) : !torch.tensor<[4, 3, 2], f32>
  func.return %moved, %reversed : !torch.tensor<[3, 4, 2], f32>, !torch.tensor<[4, 3, 2], f32>
}

// Decomposition writes a select as a slice and a squeeze.
// CHECK-LABEL: func.func @decomposed_select(
// CHECK-NEXT:  %[[SQUEEZED:.*]] = torch.aten.select.int(%x, 1, 2)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.neg(%[[SQUEEZED]])
// CHECK-NEXT:  func.return %[[R]]
func.func @decomposed_select(%x: !x) -> !torch.tensor<[batch], f32> {
  %column = torch.aten.slice.Tensor(%x, 1, 2, 3) : !torch.tensor<[batch, 1], f32>
  %squeezed = torch.aten.squeeze.dim(%column, 1) : !torch.tensor<[batch], f32>
  %r = torch.aten.neg(%squeezed) : !torch.tensor<[batch], f32>
  func.return %r : !torch.tensor<[batch], f32>
}

// An expand spells out its shape.
// CHECK-LABEL: func.func @expands(
// CHECK-NEXT:  %[[LIKE:.*]] = torch.aten.expand(%row, [batch, 8])
// CHECK-NEXT:  %[[SIZED:.*]] = torch.aten.expand(%row, [4, 8])
// CHECK-NEXT:  func.return %[[LIKE]], %[[SIZED]]
func.func @expands(%row: !torch.tensor<[1, 8], f32>, %x: !x) -> (!x, !torch.tensor<[4, 8], f32>) {
  %like = torch.aten.expand_as(%row, %x) : !x
  %sized = torch.aten.expand(%row, [4, -1]) : !torch.tensor<[4, 8], f32>
  func.return %like, %sized : !x, !torch.tensor<[4, 8], f32>
}

// Views that change nothing go.
// CHECK-LABEL: func.func @identities(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  func.return %[[R]]
func.func @identities(%x: !x) -> !x {
  %alias = torch.aten.alias(%x) : !x
  %detached = torch.aten.detach(%alias) : !x
  %whole = torch.aten.slice.Tensor(%detached, 1, 0, 9223372036854775807) : !x
  %off = torch.aten.dropout(%whole, 0.5, false) : !x
  %r = torch.aten.neg(%off) : !x
  func.return %r : !x
}

// Parts that lie end to end are a slice of their source, and a single part is itself.
// CHECK-LABEL: func.func @rejoined_parts(
// CHECK:       {{^ *}}%[[PART:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=1, end=5)
// CHECK-NEXT:  %[[SINE:.*]] = torch.aten.sin(%[[PART]])
// CHECK-NEXT:  torch.aten.cos(%[[SINE]])
func.func @rejoined_parts(%x: !x) -> !half {
  %a, %b, %c, %d = torch.aten.tensor_split.indices(%x, [1, 2, 5], dim=1) : !torch.tensor<[batch, 1], f32>, !torch.tensor<[batch, 1], f32>, !torch.tensor<[batch, 3], f32>, !torch.tensor<[batch, 3], f32>
  %0 = torch.aten.cat([%b, %c], dim=1) : !half
  %1 = torch.aten.sin(%0) : !half
  %2 = torch.aten.cat([%1]) : !half
  %3 = torch.aten.cos(%2) : !half
  func.return %3 : !half
}

// An empty part adds nothing, and the one that is left needs no copy.
// CHECK-LABEL: func.func @empty_part(
// CHECK-NOT:   torch.aten.cat
// CHECK:       torch.aten.cos(%sine)
func.func @empty_part(%x: !x, %none: !torch.tensor<[batch, 0], f32>) -> !x {
  %sine = torch.aten.sin(%x) : !x
  %0 = torch.aten.cat([%sine, %none], dim=-1) : !x
  %1 = torch.aten.cos(%0) : !x
  func.return %1 : !x
}

// `atleast_2d` is a reshape, or nothing.
// CHECK-LABEL: func.func @at_least(
// CHECK-NEXT:  %[[ROW:.*]] = torch.aten.reshape(%vector, [1, 8])
// CHECK-NEXT:  torch.aten.add.Tensor(%x, %[[ROW]])
func.func @at_least(%vector: !torch.tensor<[8], f32>, %x: !x) -> !x {
  %row = torch.aten.atleast_2d(%vector) : !torch.tensor<[1, 8], f32>
  %same = torch.aten.atleast_2d(%x) : !x
  %r = torch.aten.add.Tensor(%same, %row) : !x
  func.return %r : !x
}
