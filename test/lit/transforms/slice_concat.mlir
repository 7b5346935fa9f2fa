// RUN: ascir-opt %s --canonicalize --fuse-slice-concat | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!s = !torch.tensor<[batch, 5], f16>
!m = !torch.tensor<[batch, 1], bool>

// Three slices of two tensors become one copy.
// CHECK-LABEL: func.func @sources_are_listed_once(
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %y], [], source_indices=[0, 1, 0], offsets=[3, 10, 59], widths=[5, 7, 5], mask_indices=[-1, -1, -1])
// CHECK-NEXT:  func.return %[[R]]
func.func @sources_are_listed_once(%x: !x, %y: !x) -> !torch.tensor<[batch, 17], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=3, end=8) : !s
  %q = torch.aten.narrow(%y, 1, 10, 7) : !torch.tensor<[batch, 7], f16>
  %s = torch.aten.slice.Tensor(%x, dim=-1, start=-5) : !s
  %r = torch.aten.cat([%p, %q, %s], dim=-1) : !torch.tensor<[batch, 17], f16>
  func.return %r : !torch.tensor<[batch, 17], f16>
}

// A whole input is a segment too.
// CHECK-LABEL: func.func @split_and_a_whole_source(
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %y], [], source_indices=[0, 1, 0], offsets=[3, 0, 0], widths=[5, 2, 3], mask_indices=[-1, -1, -1])
// CHECK-NEXT:  func.return %[[R]]
func.func @split_and_a_whole_source(%x: !torch.tensor<[4, 8], f32>, %y: !torch.tensor<[4, 2], f32>) -> !torch.tensor<[4, 10], f32> {
  %p, %q = torch.aten.split_with_sizes(%x, [3, 5], dim=1) : !torch.tensor<[4, 3], f32>, !torch.tensor<[4, 5], f32>
  %r = torch.aten.cat([%q, %y, %p], dim=1) : !torch.tensor<[4, 10], f32>
  func.return %r : !torch.tensor<[4, 10], f32>
}

// Each spelling of "zero these rows" becomes a mask of its segment.
// CHECK-LABEL: func.func @masked_and_bare_segments_mix(
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %whole], [%m, %n], source_indices=[0, 0, 1, 0], offsets=[0, 9, 0, 9], widths=[5, 5, 5, 5], mask_indices=[0, -1, 1, 0])
// CHECK-NEXT:  func.return %[[R]]
func.func @masked_and_bare_segments_mix(%x: !x, %whole: !s, %m: !m, %n: !m) -> !torch.tensor<[batch, 20], f16> {
  %p = torch.aten.narrow(%x, 1, 0, 5) : !s
  %q = torch.aten.narrow(%x, 1, 9, 5) : !s
  %zero = torch.aten.zeros_like(%p) : !s
  %u = torch.aten.where.self(%m, %zero, %p) : !s
  %v = torch.aten.masked_fill.Scalar(%whole, %n, 0) : !s
  %w = torch.aten.where.ScalarSelf(%m, 0.0, %q) : !s
  %r = torch.aten.cat([%u, %q, %v, %w], dim=1) : !torch.tensor<[batch, 20], f16>
  func.return %r : !torch.tensor<[batch, 20], f16>
}

// A row mask is found under the views that broadcast it.
// CHECK-LABEL: func.func @mask_under_reshape_and_expand(
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %y], [%m], source_indices=[0, 1], offsets=[0, 0], widths=[5, 5], mask_indices=[0, 0])
// CHECK-NEXT:  func.return %[[R]]
func.func @mask_under_reshape_and_expand(%x: !s, %y: !s, %m: !m) -> !torch.tensor<[batch, 10], f16> {
  %flat = torch.aten.view(%m, [-1]) : !torch.tensor<[batch], bool>
  %column = torch.aten.unsqueeze(%flat, 1) : !m
  %wide = torch.aten.expand(%column, [-1, 5]) : !torch.tensor<[batch, 5], bool>
  %p = torch.aten.masked_fill.Scalar(%x, %wide, 0) : !s
  %q = torch.aten.masked_fill.Scalar(%y, %m, 0) : !s
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 10], f16>
  func.return %r : !torch.tensor<[batch, 10], f16>
}

// Two equal views of one tensor count as one mask.
// CHECK-LABEL: func.func @equal_views_are_one_mask(
// CHECK-NEXT:  %[[M:.*]] = torch.aten.reshape(%flags, [batch, 1])
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %y], [%[[M]]], source_indices=[0, 1], offsets=[0, 0], widths=[5, 5], mask_indices=[0, 0])
// CHECK-NEXT:  func.return %[[R]]
func.func @equal_views_are_one_mask(%x: !s, %y: !s, %flags: !torch.tensor<[batch], bool>) -> !torch.tensor<[batch, 10], f16> {
  %m = torch.aten.unsqueeze(%flags, 1) : !m
  %n = torch.aten.view(%flags, [-1, 1]) : !m
  %p = torch.aten.masked_fill.Scalar(%x, %m, 0) : !s
  %q = torch.aten.masked_fill.Scalar(%y, %n, 0) : !s
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 10], f16>
  func.return %r : !torch.tensor<[batch, 10], f16>
}

// The mask is the expanded value, not the [1, 1] under it.
// CHECK-LABEL: func.func @single_flag_is_no_row_mask(
// CHECK-NEXT:  %[[M:.*]] = torch.aten.expand(%flag, [batch, 1])
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x, %y], [%[[M]]], source_indices=[0, 1], offsets=[0, 0], widths=[5, 5], mask_indices=[0, 0])
// CHECK-NEXT:  func.return %[[R]]
func.func @single_flag_is_no_row_mask(%x: !s, %y: !s, %flag: !torch.tensor<[1, 1], bool>) -> !torch.tensor<[batch, 10], f16> {
  %m = torch.aten.expand(%flag, [batch, 1]) : !m
  %p = torch.aten.masked_fill.Scalar(%x, %m, 0) : !s
  %q = torch.aten.masked_fill.Scalar(%y, %m, 0) : !s
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 10], f16>
  func.return %r : !torch.tensor<[batch, 10], f16>
}

// A computed operand stays in the cat, between two copies.
// CHECK-LABEL: func.func @other_operand_ends_the_run(
// CHECK-NEXT:  %[[OTHER:.*]] = torch.aten.relu(%y)
// CHECK-NEXT:  %[[BEFORE:.*]] = npu.multi_slice_concat([%x], [], source_indices=[0, 0], offsets=[0, 9], widths=[5, 5], mask_indices=[-1, -1])
// CHECK-NEXT:  %[[AFTER:.*]] = npu.multi_slice_concat([%x], [], source_indices=[0, 0], offsets=[9, 0], widths=[5, 5], mask_indices=[-1, -1])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[BEFORE]], %[[OTHER]], %[[AFTER]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @other_operand_ends_the_run(%x: !x, %y: !s) -> !torch.tensor<[batch, 25], f16> {
  %p = torch.aten.narrow(%x, 1, 0, 5) : !s
  %q = torch.aten.narrow(%x, 1, 9, 5) : !s
  %other = torch.aten.relu(%y) : !s
  %r = torch.aten.cat([%p, %q, %other, %q, %p], dim=1) : !torch.tensor<[batch, 25], f16>
  func.return %r : !torch.tensor<[batch, 25], f16>
}

// A slice is only a view, so it may stay for its other user.
// CHECK-LABEL: func.func @slice_with_another_user_stays(
// CHECK-NEXT:  %[[KEPT:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=0, end=5)
// CHECK-NEXT:  %[[R:.*]] = npu.multi_slice_concat([%x], [], source_indices=[0, 0], offsets=[0, 9], widths=[5, 5], mask_indices=[-1, -1])
// CHECK-NEXT:  func.return %[[R]], %[[KEPT]]
func.func @slice_with_another_user_stays(%x: !x) -> (!torch.tensor<[batch, 10], f16>, !s) {
  %kept = torch.aten.narrow(%x, 1, 0, 5) : !s
  %q = torch.aten.narrow(%x, 1, 9, 5) : !s
  %r = torch.aten.cat([%kept, %q], dim=1) : !torch.tensor<[batch, 10], f16>
  func.return %r, %kept : !torch.tensor<[batch, 10], f16>, !s
}

// For old programs' sake, cat skips an operand of shape [0].
// CHECK-LABEL: func.func @empty_vector_is_no_source(
// CHECK-NEXT:  %[[COPY:.*]] = npu.multi_slice_concat([%x], [], source_indices=[0, 0], offsets=[0, 8], widths=[4, 4], mask_indices=[-1, -1])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[COPY]], %empty], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @empty_vector_is_no_source(%x: !torch.tensor<[4, 64], f16>, %empty: !torch.tensor<[0], f16>) -> !torch.tensor<[4, 8], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[4, 4], f16>
  %q = torch.aten.slice.Tensor(%x, dim=1, start=8, end=12) : !torch.tensor<[4, 4], f16>
  %r = torch.aten.cat([%p, %q, %empty], dim=1) : !torch.tensor<[4, 8], f16>
  func.return %r : !torch.tensor<[4, 8], f16>
}
