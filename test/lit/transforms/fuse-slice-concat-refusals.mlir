// RUN: ascir-opt %s -o %t.before
// RUN: ascir-opt %s --fuse-slice-concat --remarks -o %t.after 2>&1 | filecheck %s
// RUN: diff %t.before %t.after
// RUN: ascir-opt %s --target=ascend310p --fuse-slice-concat --remarks -o %t.after 2>&1 | filecheck %s --check-prefix=310P
// RUN: diff %t.before %t.after

// 310P: missed slice_concat: slice_concat_kernel: ascend310p has no kernel compiler

!x = !torch.tensor<[batch, 64], f16>
!s = !torch.tensor<[batch, 4], f16>
!m = !torch.tensor<[batch, 1], bool>
!r = !torch.tensor<[batch, 8], f16>

func.func @row_cat(%x: !x) -> !torch.tensor<[2*batch, 4], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the cat is not along columns
  %r = torch.aten.cat([%p, %p]) : !torch.tensor<[2*batch, 4], f16>
  func.return %r : !torch.tensor<[2*batch, 4], f16>
}

func.func @rank_3(%x: !torch.tensor<[2, 64, 3], f16>) -> !torch.tensor<[2, 8, 3], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[2, 4, 3], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the rank is not 2
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8, 3], f16>
  func.return %r : !torch.tensor<[2, 8, 3], f16>
}

func.func @row_slice(%x: !torch.tensor<[8, 4], f16>) -> !torch.tensor<[2, 8], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the slice is not along columns
  %p = torch.aten.slice.Tensor(%x, start=0, end=2) : !torch.tensor<[2, 4], f16>
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8], f16>
  func.return %r : !torch.tensor<[2, 8], f16>
}

func.func @step_2(%x: !x) -> !r {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the step is not 1
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8, step=2) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @symbolic_width(%x: !torch.tensor<[batch, n + 4], f16>) -> !r {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the columns are not constant
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @mixed_dtypes(%x: !x, %y: !torch.tensor<[batch, 4], f32>) -> !torch.tensor<[batch, 12], f32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the dtypes are mixed
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p, %y], dim=1) : !torch.tensor<[batch, 12], f32>
  func.return %r : !torch.tensor<[batch, 12], f32>
}

func.func @computed_source(%y: !x) -> !r {
  %x = torch.aten.relu(%y) : !x
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the source is not a graph input
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @one_copy_in_each_run(%x: !x, %whole: !s) -> !torch.tensor<[batch, 16], f16> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: no other segment in its run costs a copy
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %other = torch.aten.relu(%whole) : !s
  %r = torch.aten.cat([%p, %whole, %other, %p], dim=1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

func.func @elementwise_mask(%x: !s, %m: !torch.tensor<[batch, 4], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the condition is not a row mask
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @column_mask(%x: !s, %m: !torch.tensor<[4], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the condition is not a row mask
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @single_flag(%x: !s, %m: !torch.tensor<[1, 1], bool>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the condition is not a row mask
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @byte_mask(%x: !s, %m: !torch.tensor<[batch, 1], u8>) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the condition is not a row mask
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @row_mask_turned_sideways(%x: !torch.tensor<[4, 4], f16>, %rows: !torch.tensor<[4, 1], bool>) -> !torch.tensor<[4, 8], f16> {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  %m = torch.aten.reshape(%rows, [1, 4]) : !torch.tensor<[1, 4], bool>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the condition is not a row mask
  %p = torch.aten.where.self(%m, %fill, %x) : !torch.tensor<[4, 4], f16>
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[4, 8], f16>
  func.return %r : !torch.tensor<[4, 8], f16>
}

func.func @fill_of_one(%x: !s, %m: !m) -> !r {
  %fill = torch.aten.full([], 1.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the fill is not +0
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @fill_of_negative_zero(%x: !s, %m: !m) -> !r {
  %fill = torch.aten.full([], -0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the fill is not +0
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @where_between_two_slices(%y: !x, %m: !m) -> !r {
  %x = torch.aten.slice.Tensor(%y, dim=1, start=0, end=4) : !s
  %fill = torch.aten.slice.Tensor(%y, dim=1, start=4, end=8) : !s
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the where is not between +0 and a slice
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @number_for_a_side(%x: !s, %m: !m) -> !r {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: a side is a number
  %p = torch.aten.where.self(%m, 0.0, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @broadcast_value(%x: !torch.tensor<[1, 4], f16>, %m: !m) -> !r {
  %fill = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the masked value is broadcast
  %p = torch.aten.where.self(%m, %fill, %x) : !s
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  func.return %r : !r
}

func.func @no_kernel_for_the_dtype(%x: !torch.tensor<[2, 64], f64>) -> !torch.tensor<[2, 8], f64> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !torch.tensor<[2, 4], f64>
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: slice_concat_kernel: kernels for ascend910b do not take f64
  %r = torch.aten.cat([%p, %p], dim=1) : !torch.tensor<[2, 8], f64>
  func.return %r : !torch.tensor<[2, 8], f64>
}

func.func @write_in_between(%x: !x) -> !torch.tensor<[batch, 12], f16> {
  // CHECK-DAG: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: a write comes between aten.slice.Tensor and aten.cat
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  %w = torch.aten.relu_(%x) : !x
  // CHECK-DAG: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the step is not 1
  %q = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8, step=2) : !s
  %r = torch.aten.cat([%p, %q, %q], dim=1) : !torch.tensor<[batch, 12], f16>
  func.return %r : !torch.tensor<[batch, 12], f16>
}

func.func @observed_strides(%x: !x) -> !torch.tensor<[4], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=4) : !s
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed slice_concat: the program can observe the strides of the result
  %r = torch.aten.cat([%p, %p], dim=1) : !r
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f16>
  func.return %v : !torch.tensor<[4], f16>
}
