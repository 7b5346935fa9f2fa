// RUN: ascir-opt %s --batch-lookups --verify-diagnostics --verify-unchanged

!table = !torch.tensor<[100, 8], f16>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 8], f16>
!joined = !torch.tensor<[4, 16], f16>
!bags = !torch.tensor<[4, 3], i64>
!vectors = !torch.tensor<[4, 3, 8], f16>
!flat = !torch.tensor<[12], i64>

// One lookup is one launch already.
func.func @one_table(%t: !table, %i: !ids, %b: !rows) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Tables share a kernel only if their ids have one dtype.
func.func @mixed_ids(%t: !table, %u: !table, %i: !ids, %j: !torch.tensor<[4], i32>) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %j) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// They must be pooled alike, too.
func.func @mixed_pooling(%t: !table, %u: !table, %i: !bags) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %a = torch.aten.sum.dim_IntList(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %b = torch.aten.mean.dim(%each_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The rows of the second table are needed on their own as well.
func.func @second_user(%t: !table, %u: !table, %i: !ids) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  %other = torch.aten.neg(%b) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The second lookup runs at load.
func.func @constant_lookup(%t: !table, %u: !table {torch.weight = #torch.literal<"u">}, %i: !ids, %j: !ids {torch.weight = #torch.literal<"j">}) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %j) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The kernel's table of places has each table's size.
func.func @dynamic_table(%t: !table, %u: !torch.tensor<[n, 8], f16>, %i: !ids) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  // expected-remark @below {{missed embedding_bags: the table's size is not a constant}}
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The second sum is not over the axis before the last.
func.func @sum_over_another_axis(%t: !table, %u: !table, %i: !torch.tensor<[4, 4], i64>) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !torch.tensor<[4, 4, 8], f16>
  %a = torch.aten.sum.dim_IntList(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !torch.tensor<[4, 4, 8], f16>
  %b = torch.aten.sum.dim_IntList(%each_b, [0]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The mean of no ids is NaN, and that of an empty bag is 0.
func.func @mean_that_may_be_empty(%t: !table, %u: !table, %i: !torch.tensor<[4, n], i64>) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !torch.tensor<[4, n, 8], f16>
  %a = torch.aten.mean.dim(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !torch.tensor<[4, n, 8], f16>
  %b = torch.aten.mean.dim(%each_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Each column has a weight of its own.
func.func @weights_by_column(%t: !table, %u: !table, %i: !bags, %w: !vectors) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %kept_a = torch.aten.mul.Tensor(%each_a, %w) : !vectors
  %a = torch.aten.sum.dim_IntList(%kept_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %kept_b = torch.aten.mul.Tensor(%each_b, %w) : !vectors
  %b = torch.aten.sum.dim_IntList(%kept_b, [1]) : !rows
  // expected-remark @below {{missed embedding_bags: its weights are not one for each id}}
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The kernel does not give the sizes of the bags.
func.func @other_results(%t: !table, %u: !table, %i: !flat, %offsets: !ids) -> !joined {
  %a, %0, %1, %2 = torch.aten.embedding_bag(%t, %i, %offsets) : !rows, !flat, !ids, !ids
  %b, %3, %sizes, %4 = torch.aten.embedding_bag(%u, %i, %offsets) : !rows, !flat, !ids, !ids
  %other = torch.aten.neg(%sizes) : !ids
  // expected-remark @below {{missed embedding_bags: the bag's other results are used}}
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Eager refuses ids of bool, and the kernel would read them as 0 and 1.
func.func @mask_for_ids(%t: !table, %u: !table, %i: !ids) -> !joined {
  %mask = torch.aten.ne.Scalar(%i, 0) : !torch.tensor<[4], bool>
  %a = torch.aten.embedding(%t, %mask) : !rows
  %b = torch.aten.embedding(%u, %mask) : !rows
  // expected-remark @below {{missed embedding_bags: its ids are a mask}}
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The kernel puts tables side by side, not one below the other.
func.func @first_axis(%t: !table, %u: !table, %i: !ids) -> !torch.tensor<[8, 8], f16> {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  %r = torch.aten.cat([%a, %b], 0) : !torch.tensor<[8, 8], f16>
  func.return %r : !torch.tensor<[8, 8], f16>
}

// It takes tables of floats only.
func.func @integer_tables(%t: !torch.tensor<[100, 8], i32>, %i: !ids) -> !torch.tensor<[4, 16], i32> {
  %a = torch.aten.embedding(%t, %i) : !torch.tensor<[4, 8], i32>
  %b = torch.aten.embedding(%t, %i) : !torch.tensor<[4, 8], i32>
  %r = torch.aten.cat([%a, %b], 1) : !torch.tensor<[4, 16], i32>
  func.return %r : !torch.tensor<[4, 16], i32>
}

// A vector core reads each id as a scalar, which is slow for many of them.
func.func @large_batch(%t: !table, %u: !table, %i: !torch.tensor<[100000], i64>) -> !torch.tensor<[100000, 16], f16> {
  %a = torch.aten.embedding(%t, %i) : !torch.tensor<[100000, 8], f16>
  %b = torch.aten.embedding(%u, %i) : !torch.tensor<[100000, 8], f16>
  // expected-remark @below {{missed embedding_bags: the vendor's gather is faster}}
  %r = torch.aten.cat([%a, %b], 1) : !torch.tensor<[100000, 16], f16>
  func.return %r : !torch.tensor<[100000, 16], f16>
}

// The third operand might have another number of rows, for which eager raises.
func.func @unproved_rows(%t: !table, %u: !table, %i: !ids, %dense: !torch.tensor<[n, 8], f16>) -> !torch.tensor<[4, 24], f16> {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  // expected-remark @below {{missed embedding_bags: an operand is not proved to have the result's rows}}
  %r = torch.aten.cat([%a, %b, %dense], 1) : !torch.tensor<[4, 24], f16>
  func.return %r : !torch.tensor<[4, 24], f16>
}

// The kernel gives the dtype of its tables.
func.func @wider_sum(%t: !table, %u: !table, %i: !bags) -> !torch.tensor<[4, 16], f32> {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %a = torch.aten.sum.dim_IntList(%each_a, [1], dtype=f32) : !torch.tensor<[4, 8], f32>
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %b = torch.aten.sum.dim_IntList(%each_b, [1], dtype=f32) : !torch.tensor<[4, 8], f32>
  %r = torch.aten.cat([%a, %b], 1) : !torch.tensor<[4, 16], f32>
  func.return %r : !torch.tensor<[4, 16], f32>
}

// A number is no tensor of weights.
func.func @scaled_by_a_number(%t: !table, %u: !table, %i: !bags) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %kept_a = torch.aten.mul.Tensor(%each_a, 2) : !vectors
  %a = torch.aten.sum.dim_IntList(%kept_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %kept_b = torch.aten.mul.Tensor(%each_b, 2) : !vectors
  %b = torch.aten.sum.dim_IntList(%kept_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// The rows are needed before their sum as well.
func.func @rows_with_a_second_user(%t: !table, %u: !table, %i: !bags) -> (!joined, !vectors) {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %a = torch.aten.sum.dim_IntList(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %b = torch.aten.sum.dim_IntList(%each_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r, %each_b : !joined, !vectors
}
