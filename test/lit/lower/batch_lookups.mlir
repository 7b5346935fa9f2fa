// RUN: ascir-opt %s --batch-lookups | filecheck %s --check-prefixes=CHECK,NPU
// RUN: ascir-opt %s --batch-lookups --target=cpu | filecheck %s --check-prefixes=CHECK,CPU
// RUN: ascir-opt %s --batch-lookups --target=cuda --verify-unchanged
// RUN: ascir-opt %s --batch-lookups --target=ascend310p --verify-unchanged

// A table's row of the layout has its ids in a bag, its padding id and its number of offsets.
// Then come the start, the pitch and the step of its ids, of its offsets and of its weights.

!table = !torch.tensor<[100, 8], f16>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 8], f16>
!joined = !torch.tensor<[4, 16], f16>
!bags = !torch.tensor<[4, 3], i64>
!vectors = !torch.tensor<[4, 3, 8], f16>
!flat = !torch.tensor<[12], i64>

// Separate ids are joined first. Each vector core has a flag for bad ids; a C kernel raises itself.
// CHECK-LABEL: func.func @two_tables(
// CHECK-NEXT:    %[[IDS:.*]] = torch.aten.cat([%i, %j])
// CHECK-NEXT:    %[[R:\w+]], %{{\w+}} = npu.embedding_bags([%t, %u], %[[IDS]], pooling="none",
// CHECK-SAME:      layout={{\[}}[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0], [1, -1, 0, 4, 1, 1, 0, 0, 0, 0, 0, 0]])
// NPU-SAME:        !torch.tensor<[40], i64>
// CPU-SAME:        !torch.tensor<[0], i64>
// CHECK-NEXT:    func.return %[[R]]
func.func @two_tables(%t: !table, %u: !table, %i: !ids, %j: !ids) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %j) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Columns of one tensor are read in place. The kernel hashes them, so none can be bad.
// CHECK-LABEL: func.func @hashed_columns(
// CHECK-NEXT:    %[[IDS:.*]] = torch.aten.reshape(%ids, [12])
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %[[IDS]], pooling="none",
// CHECK-SAME:      layout={{\[}}[1, -1, 0, 0, 3, 1, 100, 0, 0, 0, 0, 0, 0], [1, -1, 0, 2, 3, 1, 97, 0, 0, 0, 0, 0, 0]],
// CHECK-SAME:      id_steps=["remainder"]) : {{.*}}, !torch.tensor<[0], i64>
func.func @hashed_columns(%t: !table, %u: !table, %ids: !bags) -> !joined {
  %first = torch.aten.select.int(%ids, 1, 0) : !ids
  %i = torch.aten.remainder.Scalar(%first, 100) : !ids
  %a = torch.aten.embedding(%t, %i) : !rows
  %last = torch.aten.select.int(%ids, 1, 2) : !ids
  %j = torch.aten.remainder.Scalar(%last, 97) : !ids
  %b = torch.aten.embedding(%u, %j) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Widening, scaling and clamping are steps of the kernel too.
// CHECK-LABEL: func.func @arithmetic_on_ids(
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %narrow,
// CHECK-SAME:      layout={{\[}}[1, -1, 0, 0, 1, 1, 3, 0, 99,
// CHECK-SAME:      id_steps=["mul", "maximum", "minimum"])
// CHECK-NEXT:    func.return
func.func @arithmetic_on_ids(%t: !table, %u: !table, %narrow: !torch.tensor<[4], i32>) -> !joined {
  %wide = torch.aten._to_copy(%narrow, dtype=i64) : !ids
  %scaled = torch.aten.mul.Tensor(%wide, 3) : !ids
  %i = torch.aten.clamp(%scaled, 0, 99) : !ids
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// A mean over the ids of each row is the kernel's pooling.
// CHECK-LABEL: func.func @mean(
// CHECK-NEXT:    %[[IDS:.*]] = torch.aten.reshape(%i, [12])
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %[[IDS]], pooling="mean", layout={{\[}}[3, -1, 0, 0, 3, 1,
// CHECK-NEXT:    func.return
func.func @mean(%t: !table, %u: !table, %i: !bags) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %a = torch.aten.mean.dim(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %b = torch.aten.mean.dim(%each_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// A mask that is made from the ids becomes their weights, on either side of the multiplication.
// CHECK-LABEL: func.func @masked_sum(
// CHECK-NEXT:    %[[IDS:.*]] = torch.aten.reshape(%i, [12])
// CHECK-NEXT:    %[[WEIGHTS:.*]] = torch.aten.reshape(%i, [12])
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %[[IDS]], weights=%[[WEIGHTS]], pooling="sum",
// CHECK-SAME:      layout={{\[}}[3, -1, 0, 0, 3, 1, 0, 0, 0, 0, 3, 1, 0],
// CHECK-SAME:      weight_steps=["ne"])
// CHECK-NEXT:    func.return
func.func @masked_sum(%t: !table, %u: !table, %i: !bags) -> !joined {
  %is_real = torch.aten.ne.Scalar(%i, 0) : !torch.tensor<[4, 3], bool>
  %mask = torch.aten.reshape(%is_real, [4, 3, 1]) : !torch.tensor<[4, 3, 1], bool>
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %kept_a = torch.aten.mul.Tensor(%each_a, %mask) : !vectors
  %a = torch.aten.sum.dim_IntList(%kept_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %kept_b = torch.aten.mul.Tensor(%mask, %each_b) : !vectors
  %b = torch.aten.sum.dim_IntList(%kept_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Bags of any length keep their offsets. A negative padding id counts from the table's end.
// CHECK-LABEL: func.func @jagged_bags(
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %i, offsets=%offsets, pooling="max",
// CHECK-SAME:      layout={{\[}}[12, -1, 4, 0, 0, 1, 0, 1, 1, 0, 0, 0], [12, 99, 4, 0, 0, 1, 0, 1, 1, 0, 0, 0]])
// CHECK-NEXT:    func.return
func.func @jagged_bags(%t: !table, %u: !table, %i: !flat, %offsets: !ids) -> !joined {
  %a, %0, %1, %2 = torch.aten.embedding_bag(%t, %i, %offsets, mode=2) : !rows, !flat, !ids, !ids
  %b, %3, %4, %5 = torch.aten.embedding_bag.padding_idx(%u, %i, %offsets, false, 2, false, none, false, -1) : !rows, !flat, !ids, !ids
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Offsets that are proved to be evenly spaced are not read.
// CHECK-LABEL: func.func @fixed_bags(
// CHECK-NEXT:    npu.embedding_bags([%t, %u], %i, pooling="sum", layout={{\[}}[3, -1, 0, 0, 3, 1,
// CHECK-NEXT:    func.return
func.func @fixed_bags(%t: !table, %u: !table, %i: !flat) -> !joined {
  %offsets = torch.aten.arange.start_step(0, 12, 3) : !ids
  %a, %0, %1, %2 = torch.aten.embedding_bag(%t, %i, %offsets) : !rows, !flat, !ids, !ids
  %b, %3, %4, %5 = torch.aten.embedding_bag(%u, %i, %offsets) : !rows, !flat, !ids, !ids
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// Another operand stays in its place, between the parts of the result. A stack is a cat here.
// CHECK-LABEL: func.func @stack_with_a_dense_feature(
// CHECK-NEXT:    %[[BOTH:\w+]], %{{\w+}} = npu.embedding_bags([%t, %u], %i,
// CHECK-NEXT:    %[[LEFT:.*]] = torch.aten.slice.Tensor(%[[BOTH]], dim=1, start=0, end=8)
// CHECK-NEXT:    %[[A:.*]] = torch.aten.reshape(%[[LEFT]], [4, 1, 8])
// CHECK-NEXT:    %[[DENSE:.*]] = torch.aten.reshape(%dense, [4, 1, 8])
// CHECK-NEXT:    %[[RIGHT:.*]] = torch.aten.slice.Tensor(%[[BOTH]], dim=1, start=8, end=16)
// CHECK-NEXT:    %[[B:.*]] = torch.aten.reshape(%[[RIGHT]], [4, 1, 8])
// CHECK-NEXT:    torch.aten.cat([%[[A]], %[[DENSE]], %[[B]]], dim=1)
func.func @stack_with_a_dense_feature(%t: !table, %u: !table, %i: !ids, %dense: !rows) -> !vectors {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  %r = torch.aten.stack([%a, %dense, %b], 1) : !vectors
  func.return %r : !vectors
}

// cat takes an empty vector, whatever the rank of the rest.
// CHECK-LABEL: func.func @empty_operand(
// CHECK-NEXT:    %[[BOTH:\w+]], %{{\w+}} = npu.embedding_bags([%t, %u], %i,
// CHECK-NEXT:    %[[EMPTY:.*]] = torch.aten.reshape(%empty, [4, 0])
// CHECK-NEXT:    torch.aten.cat([%[[BOTH]], %[[EMPTY]]], dim=1)
func.func @empty_operand(%t: !table, %u: !table, %i: !ids, %empty: !torch.tensor<[0], f16>) -> !joined {
  %a = torch.aten.embedding(%t, %i) : !rows
  %b = torch.aten.embedding(%u, %i) : !rows
  %r = torch.aten.cat([%a, %b, %empty], 1) : !joined
  func.return %r : !joined
}

// Even offsets are read if the last bag is longer than the rest. Its weights go along.
// CHECK-LABEL: func.func @longer_last_bag(
// CHECK:         npu.embedding_bags([%t, %u], %i, offsets=%offsets, weights=%w, pooling="sum",
func.func @longer_last_bag(%t: !table, %u: !table, %i: !flat, %w: !torch.tensor<[12], f16>) -> !joined {
  %offsets = torch.aten.arange.start_step(0, 8, 2) : !ids
  %a, %0, %1, %2 = torch.aten.embedding_bag(%t, %i, %offsets, per_sample_weights=%w) : !rows, !flat, !ids, !ids
  %b, %3, %4, %5 = torch.aten.embedding_bag(%u, %i, %offsets, per_sample_weights=%w) : !rows, !flat, !ids, !ids
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}

// They are also read if they do not start at 0, for which eager raises.
// CHECK-LABEL: func.func @shifted_offsets(
// CHECK:         npu.embedding_bags([%t, %u], %i, offsets=%offsets, pooling="sum",
func.func @shifted_offsets(%t: !table, %u: !table, %i: !flat) -> !joined {
  %offsets = torch.aten.arange.start_step(1, 13, 3) : !ids
  %a, %0, %1, %2 = torch.aten.embedding_bag(%t, %i, %offsets) : !rows, !flat, !ids, !ids
  %b, %3, %4, %5 = torch.aten.embedding_bag(%u, %i, %offsets) : !rows, !flat, !ids, !ids
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}
