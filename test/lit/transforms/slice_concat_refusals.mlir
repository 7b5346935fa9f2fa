// RUN: ascir-opt %s --fuse-slice-concat --verify-diagnostics --verify-unchanged
// RUN: ascir-opt %s --fuse-slice-concat --target=ascend310p --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=310P

// 310P: missed slice_concat: slice_concat_kernel: ascend310p has no kernel compiler

!x = !torch.tensor<[batch, 64], f16>
!s = !torch.tensor<[batch, 4], f16>
!m = !torch.tensor<[batch, 1], bool>
!r = !torch.tensor<[batch, 8], f16>

// The slices are joined along rows.
func.func @row_cat(%x: !x) -> !torch.tensor<[2*batch, 4], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  // expected-remark @below {{missed slice_concat: the cat is not along columns}}
  %r = torch.aten.cat([%p, %p]) : !torch.tensor<[2*batch, 4], f16>
  func.return %r : !torch.tensor<[2*batch, 4], f16>
}

// The operation copies between matrices.
func.func @rank_3(%x: !torch.tensor<[2, 64, 3], f16>) -> !torch.tensor<[2, 8, 3], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[2, 4, 3], f16>
  // expected-remark @below {{missed slice_concat: the rank is not 2}}
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8, 3], f16>
  func.return %r : !torch.tensor<[2, 8, 3], f16>
}

// The slice takes rows.
func.func @row_slice(%x: !torch.tensor<[8, 4], f16>) -> !torch.tensor<[2, 8], f16> {
  // expected-remark @below {{missed slice_concat: the slice is not along columns}}
  %p = torch.aten.slice.Tensor(%x, start=0, end=2) : !torch.tensor<[2, 4], f16>
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8], f16>
  func.return %r : !torch.tensor<[2, 8], f16>
}

// A segment is a run of adjacent columns.
func.func @step_2(%x: !x) -> !r {
  // expected-remark @below {{missed slice_concat: the step is not 1}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8, step=2) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The source's width is not known.
func.func @symbolic_width(%x: !torch.tensor<[batch, n + 4], f16>) -> !r {
  // expected-remark @below {{missed slice_concat: the columns are not constant}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The cat widens the slices, and the operation only copies.
func.func @mixed_dtypes(%x: !x, %y: !torch.tensor<[batch, 4], f32>) -> !torch.tensor<[batch, 12], f32> {
  // expected-remark @below {{missed slice_concat: the dtypes are mixed}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p, %y], dim=1) : !torch.tensor<[batch, 12], f32>
  func.return %r : !torch.tensor<[batch, 12], f32>
}

// The kernel that computes the source can write the slices itself.
func.func @computed_source(%y: !x) -> !r {
  %x = torch.aten.relu(%y) : !x
  // expected-remark @below {{missed slice_concat: the source is not a graph input}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// A computed operand separates the two slices.
func.func @one_copy_in_each_run(%x: !x, %whole: !s) -> !torch.tensor<[batch, 16], f16> {
  // expected-remark @below {{missed slice_concat: no other segment in its run costs a copy}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %other = torch.aten.relu(%whole) : !s
  %r = torch.aten.cat([%p, %whole, %other, %p], dim=1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// The mask differs within a row.
func.func @elementwise_mask(%x: !s, %m: !torch.tensor<[batch, 4], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the condition is not a row mask}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The mask is one value for each column.
func.func @column_mask(%x: !s, %m: !torch.tensor<[4], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the condition is not a row mask}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The mask is one value for the whole tensor.
func.func @single_flag(%x: !s, %m: !torch.tensor<[1, 1], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the condition is not a row mask}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The mask is not bool.
func.func @byte_mask(%x: !s, %m: !torch.tensor<[batch, 1], u8>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the condition is not a row mask}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// A row mask is reshaped so that it runs along the columns.
func.func @row_mask_turned_sideways(%x: !torch.tensor<[4, 4], f16>, %rows: !torch.tensor<[4, 1], bool>) -> !torch.tensor<[4, 8], f16> {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  %m = torch.aten.reshape(%rows, [1, 4]) : !torch.tensor<[1, 4], bool>
  // expected-remark @below {{missed slice_concat: the condition is not a row mask}}
  %p = torch.aten.where.self(%m, %fill, %x) : !torch.tensor<[4, 4], f16>
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[4, 8], f16>
  func.return %r : !torch.tensor<[4, 8], f16>
}

// The operation fills with zero.
func.func @fill_of_one(%x: !s, %m: !m) -> !r {
  %fill = torch.aten.full([], 1.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the fill is not +0}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// It fills with +0, whose bits are not those of -0.
func.func @fill_of_negative_zero(%x: !s, %m: !m) -> !r {
  %fill = torch.aten.full([], -0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the fill is not +0}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// Neither side is a constant.
func.func @where_between_two_slices(%y: !x, %m: !m) -> !r {
  %x = torch.aten.slice.Tensor(%y, dim=1, start=0, end=4) : !s
  %fill = torch.aten.slice.Tensor(%y, dim=1, start=4, end=8) : !s
  // expected-remark @below {{missed slice_concat: the where is not between +0 and a slice}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// The `where` is not canonical: its zero is not a tensor.
func.func @number_for_a_side(%x: !s, %m: !m) -> !r {
  // expected-remark @below {{missed slice_concat: a side is a number}}
  %p = torch.aten.where.self(%m, 0.0, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// One row of the source would fill every row.
func.func @broadcast_value(%x: !torch.tensor<[1, 4], f16>, %m: !m) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // expected-remark @below {{missed slice_concat: the masked value is broadcast}}
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

// Without a kernel there is nothing to gain.
func.func @no_kernel_for_the_dtype(%x: !torch.tensor<[2, 64], f64>) -> !torch.tensor<[2, 8], f64> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[2, 4], f64>
  // expected-remark @below {{missed slice_concat: slice_concat_kernel: kernels for ascend910b do not take f64}}
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8], f64>
  func.return %r : !torch.tensor<[2, 8], f64>
}

// The source is written after it is sliced.
func.func @write_in_between(%x: !x) -> !torch.tensor<[batch, 12], f16> {
  // expected-remark @below {{missed slice_concat: a write comes between aten.slice.Tensor and aten.cat}}
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %w = torch.aten.relu_(%x) : !x
  // expected-remark @below {{missed slice_concat: the step is not 1}}
  %q = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8, step=2) : !s
  %r = torch.aten.cat([%p, %q, %q], dim=1) : !torch.tensor<[batch, 12], f16>
  func.return %r : !torch.tensor<[batch, 12], f16>
}

// `as_strided` depends on the layout of eager's result.
func.func @observed_strides(%x: !x) -> !torch.tensor<[4], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  // expected-remark @below {{missed slice_concat: the program can observe the strides of the result}}
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f16>
  func.return %v : !torch.tensor<[4], f16>
}
