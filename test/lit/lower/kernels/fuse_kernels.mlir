// RUN: ascir-opt %s --bind-numbers --fuse-kernels --verify-diagnostics=only-expected | filecheck %s
// RUN: ascir-opt %s --bind-numbers --fuse-kernels --no-kernels --verify-unchanged

!x = !torch.tensor<[4, 8], f16>
!t = !torch.tensor<[8, 4], f16>
!wide = !torch.tensor<[4, 16], f16>
!cache = !torch.tensor<[32, 8], f16>
!ids = !torch.tensor<[4], i64>

// A chain is one kernel over one long row. It computes in f32, and rounds where eager does.
// CHECK-LABEL: func.func @chain(
// CHECK-NEXT:    %[[R:.*]] = kernel.launch(@[[KERNEL:kernel_0_exp]], [%x, %y], strides={{\[}}[8, 1], [8, 1], [8, 1]])
// CHECK-NEXT:    func.return %[[R]]
// CHECK:       kernel.func(@[[KERNEL]])
// CHECK-NEXT:    ^{{\w+}}(%[[X:\w+]]: !kernel.buffer<f16>, %[[Y:\w+]]: !kernel.buffer<f16>, %[[OUT:\w+]]:
// CHECK-NEXT:    kernel.segment(rows=[1], width=32)
// CHECK-NEXT:    %[[X16:.*]] = kernel.load(%[[X]], strides=[0, 1])
// CHECK-NEXT:    %[[X32:.*]] = kernel.cast(%[[X16]]) : !kernel.row<32, f32>
// CHECK-NEXT:    %[[Y16:.*]] = kernel.load(%[[Y]], strides=[0, 1])
// CHECK-NEXT:    %[[Y32:.*]] = kernel.cast(%[[Y16]]) : !kernel.row<32, f32>
// CHECK-NEXT:    %[[SUM:.*]] = kernel.add(%[[X32]], %[[Y32]])
// CHECK-NEXT:    %[[SUM16:.*]] = kernel.cast(%[[SUM]]) : !kernel.row<32, f16>
// CHECK-NEXT:    %[[SUM32:.*]] = kernel.cast(%[[SUM16]]) : !kernel.row<32, f32>
// CHECK-NEXT:    %[[EXP:.*]] = kernel.exp(%[[SUM32]])
// CHECK-NEXT:    %[[EXP16:.*]] = kernel.cast(%[[EXP]]) : !kernel.row<32, f16>
// CHECK-NEXT:    kernel.store(%[[EXP16]], %[[OUT]], strides=[0, 1])
func.func @chain(%x: !x, %y: !x) -> !x {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %r = torch.aten.exp(%sum) : !x
  func.return %r : !x
}

// Equal groups share one kernel, which is built once.
// CHECK-LABEL: func.func @layers(
// CHECK-NEXT:    kernel.launch(@[[SHARED:\w+]], [%x],
// CHECK-NEXT:    torch.aten.cumsum(
// CHECK-NEXT:    kernel.launch(@[[SHARED]],
// CHECK:       kernel.func(@[[SHARED]])
// CHECK-NOT:   kernel.func
func.func @layers(%x: !x) -> !x {
  %0 = torch.aten.neg(%x) : !x
  %1 = torch.aten.exp(%0) : !x
  %2 = torch.aten.cumsum(%1, 0) : !x
  %3 = torch.aten.neg(%2) : !x
  %4 = torch.aten.exp(%3) : !x
  func.return %4 : !x
}

// Groups that differ only in the sign of a zero do not.
// CHECK-LABEL: func.func @other_constants(
// CHECK-DAG:     kernel.constant(0.0)
// CHECK-DAG:     kernel.constant(-0.0)
func.func @other_constants(%x: !x) -> !x {
  %0 = torch.aten.mul.Tensor(%x, 0.0) : !x
  %1 = torch.aten.exp(%0) : !x
  %2 = torch.aten.cumsum(%1, 0) : !x
  %3 = torch.aten.mul.Tensor(%2, -0.0) : !x
  %4 = torch.aten.exp(%3) : !x
  func.return %4 : !x
}

// Views only change addresses: a slice is an offset, and a broadcast is a stride of 0.
// CHECK-LABEL: func.func @views(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x, %bias],
// CHECK:         kernel.segment(rows=[4], width=8)
// CHECK-NEXT:    kernel.load({{.*}}, offset=8, strides=[16, 1])
// CHECK:         kernel.load({{.*}}, strides=[0, 1])
// CHECK:         kernel.store({{.*}}, strides=[8, 1])
func.func @views(%x: !wide, %bias: !torch.tensor<[8], f16>) -> !x {
  %part = torch.aten.slice.Tensor(%x, 1, 8, 16) : !x
  %sum = torch.aten.add.Tensor(%part, %bias) : !x
  %r = torch.aten.neg(%sum) : !x
  func.return %r : !x
}

// A reshape that copies splits the loop, so that its indices stay affine.
// CHECK-LABEL: func.func @flattened_transpose(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x],
// CHECK:         kernel.segment(rows=[6], width=4)
// CHECK-NEXT:    kernel.load({{.*}}, strides=[1, 6])
// CHECK:         kernel.store({{.*}}, strides=[4, 1])
func.func @flattened_transpose(%x: !torch.tensor<[4, 6], f32>) -> !torch.tensor<[24], f32> {
  %negated = torch.aten.neg(%x) : !torch.tensor<[4, 6], f32>
  %turned = torch.aten.permute(%negated, [1, 0]) : !torch.tensor<[6, 4], f32>
  %r = torch.aten.reshape(%turned, [24]) : !torch.tensor<[24], f32>
  func.return %r : !torch.tensor<[24], f32>
}

// Each part of a concatenation is a segment.
// CHECK-LABEL: func.func @concatenation(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x, %y],
// CHECK:         kernel.segment(rows=[4], width=8)
// CHECK:         kernel.mul(
// CHECK:         kernel.store(%{{\w+}}, %[[OUT:\w+]], strides=[16, 1])
// CHECK:         kernel.segment(rows=[4], width=8)
// CHECK-NEXT:    %[[Y:.*]] = kernel.load(
// CHECK-NEXT:    kernel.store(%[[Y]], %[[OUT]], offset=8, strides=[16, 1])
func.func @concatenation(%x: !x, %y: !x) -> !wide {
  %negated = torch.aten.neg(%x) : !x
  %r = torch.aten.cat([%negated, %y], 1) : !wide
  func.return %r : !wide
}

// A reduction and its users share one load of the row.
// CHECK-LABEL: func.func @reduction(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x],
// CHECK:         %[[ROW:.*]] = kernel.load(
// CHECK-NEXT:    %[[TOTAL:.*]] = kernel.sum(%[[ROW]]) : !kernel.row<1, f32>
// CHECK-NEXT:    kernel.div(%[[ROW]], %[[TOTAL]])
func.func @reduction(%x: !torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32> {
  %total = torch.aten.sum.dim_IntList(%x, [1], true) : !torch.tensor<[4, 1], f32>
  %r = torch.aten.div.Tensor(%x, %total) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// A value that is needed later is one more result.
// CHECK-LABEL: func.func @second_result(
// CHECK-NEXT:    %[[R:\w+]], %[[NEGATED:\w+]] = kernel.launch(@{{\w+}}, [%x],
// CHECK-NEXT:    func.return %[[R]], %[[NEGATED]]
// CHECK-COUNT-2: kernel.store(
func.func @second_result(%x: !x) -> (!x, !x) {
  %negated = torch.aten.neg(%x) : !x
  %r = torch.aten.exp(%negated) : !x
  func.return %r, %negated : !x, !x
}

// Unrelated small operations share a launch.
// CHECK-LABEL: func.func @unrelated(
// CHECK-NEXT:    %[[SECOND:\w+]], %[[FIRST:\w+]] = kernel.launch(@{{\w+}}, [%y, %x],
// CHECK-NEXT:    func.return %[[FIRST]], %[[SECOND]]
// CHECK:         kernel.segment(rows=[1], width=64)
// CHECK:         kernel.segment(rows=[1], width=32)
func.func @unrelated(%x: !x, %y: !wide) -> (!x, !wide) {
  %first = torch.aten.neg(%x) : !x
  %second = torch.aten.exp(%y) : !wide
  func.return %first, %second : !x, !wide
}

// An npu operation with a formula joins its neighbours.
// CHECK-LABEL: func.func @norm(
// CHECK-NEXT:    %[[R:.*]] = kernel.launch(@kernel_{{[0-9]+}}_rms_norm, [%x],
// CHECK-NEXT:    func.return %[[R]]
// CHECK:         kernel.mean(
// CHECK:         kernel.rsqrt(
func.func @norm(%x: !x) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %r = npu.rms_norm(%negated, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// An embedding is a load through an index.
// CHECK-LABEL: func.func @lookup(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%ids, %table],
// CHECK:         %[[ID:.*]] = kernel.load({{.*}}, strides=[1, 0]) : !kernel.row<1, i64>
// CHECK-NEXT:    kernel.lookup(%[[ID]], %{{\w+}}, strides=[0, 1], scale=8, limit=32)
func.func @lookup(%table: !cache, %ids: !ids) -> !x {
  %rows = torch.aten.embedding(%table, %ids) : !x
  %r = torch.aten.neg(%rows) : !x
  func.return %r : !x
}

// A kernel would not check the ids of the rows that are dropped, so the embedding stays.
// CHECK-LABEL: func.func @partly_used_lookup(
// CHECK-NEXT:    %[[ROWS:.*]] = torch.aten.embedding(%table, %ids)
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%[[ROWS]]],
// CHECK-NOT:     kernel.lookup
func.func @partly_used_lookup(%table: !cache, %ids: !ids) -> !torch.tensor<[2, 8], f16> {
  %rows = torch.aten.embedding(%table, %ids) : !x
  %part = torch.aten.slice.Tensor(%rows, 0, 0, 2) : !torch.tensor<[2, 8], f16>
  %negated = torch.aten.neg(%part) : !torch.tensor<[2, 8], f16>
  %r = torch.aten.exp(%negated) : !torch.tensor<[2, 8], f16>
  func.return %r : !torch.tensor<[2, 8], f16>
}

// New keys go straight into their cache.
// CHECK-LABEL: func.func @cache_write(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%k, %slots], into=[%cache],
// CHECK:         %[[SLOT:.*]] = kernel.load({{.*}}) : !kernel.row<1, i64>
// CHECK-NEXT:    kernel.store({{.*}}, indices=[%[[SLOT]]], picks={{\[}}[8, 0, 32]])
// CHECK-NOT:     npu.cache_write
func.func @cache_write(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !x, %slots: !ids) {
  %negated = torch.aten.neg(%k) : !x
  %written = npu.cache_write([%cache], [%negated], [%slots], axes=[0]) : !cache
  func.return
}

// An input with rows of 64 or more may come with any pitch.
// CHECK-LABEL: func.func @long_rows(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x], strides={{\[}}{{\[}}[[PITCH:[a-z]\w*]], 1], [64, 1]]
// CHECK:         kernel.load({{.*}}, strides={{\[}}[[PITCH]], 1])
func.func @long_rows(%x: !torch.tensor<[4, 64], f32>) -> !torch.tensor<[4, 64], f32> {
  %negated = torch.aten.neg(%x) : !torch.tensor<[4, 64], f32>
  %r = torch.aten.exp(%negated) : !torch.tensor<[4, 64], f32>
  func.return %r : !torch.tensor<[4, 64], f32>
}

// What follows a bound size fuses, and takes a run-time float as an argument.
// CHECK-LABEL: func.func @run_time_numbers(
// CHECK-NEXT:    torch.bind(%scale, [[SCALE:\w+]])
// CHECK:         torch.bind(%size, u0, lowest=0)
// CHECK-NEXT:    %[[R:.*]] = kernel.launch(@{{\w+}}, [%rows],
// CHECK-NEXT:    func.return %[[R]]
// CHECK:         kernel.segment(rows=[1], width=8*u0)
// CHECK:         kernel.constant([[SCALE]]) : !kernel.row<1, f32>
func.func @run_time_numbers(%x: !x, %mask: !torch.tensor<[4], bool>, %scale: !torch.float) -> !torch.tensor<[u0, 8], f16> {
  %rows = torch.aten.index.Tensor(%x, [%mask]) : !torch.tensor<[u0, 8], f16>
  %size = torch.aten.sym_size.int(%rows, 0) : !torch.int
  torch.bind(%size, u0, lowest=0)
  %scaled = torch.aten.mul.Tensor(%rows, %scale) : !torch.tensor<[u0, 8], f16>
  %r = torch.aten.relu(%scaled) : !torch.tensor<[u0, 8], f16>
  func.return %r : !torch.tensor<[u0, 8], f16>
}

// A kernel reads a table from memory, so one that is computed is made before it.
// CHECK-LABEL: func.func @computed_table(
// CHECK-NEXT:    %[[TABLE:.*]] = torch.aten.exp(%table)
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%ids, %[[TABLE]]],
func.func @computed_table(%table: !cache, %ids: !ids) -> !x {
  %scaled = torch.aten.exp(%table) : !cache
  %rows = torch.aten.embedding(%scaled, %ids) : !x
  %r = torch.aten.neg(%rows) : !x
  func.return %r : !x
}

// So are its ids, which the host may have to check.
// CHECK-LABEL: func.func @computed_ids(
// CHECK-NEXT:    %[[IDS:.*]] = torch.aten.add.Tensor(%ids, 1)
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%[[IDS]], %table],
func.func @computed_ids(%table: !cache, %ids: !torch.tensor<[4], i32>) -> !x {
  %next = torch.aten.add.Tensor(%ids, 1) : !torch.tensor<[4], i32>
  %rows = torch.aten.embedding(%table, %next) : !x
  %r = torch.aten.neg(%rows) : !x
  func.return %r : !x
}

// A bad id must raise before the cache is written, so the two share no kernel.
// CHECK-LABEL: func.func @lookup_into_a_cache(
// CHECK-NEXT:    %[[ROWS:.*]] = torch.aten.embedding(%table, %ids)
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%[[ROWS]], %slots], into=[%cache],
func.func @lookup_into_a_cache(%cache: !cache {torch.weight = #torch.literal<"cache">}, %table: !cache, %ids: !ids, %slots: !ids) {
  %rows = torch.aten.embedding(%table, %ids) : !x
  %negated = torch.aten.neg(%rows) : !x
  %written = npu.cache_write([%cache], [%negated], [%slots], axes=[0]) : !cache
  func.return
}

// A reduction does not run inside another.
// CHECK-LABEL: func.func @nested_reductions(
// CHECK-NEXT:    %[[INNER:.*]] = torch.aten.sum.dim_IntList(%x, [2])
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%[[INNER]]],
func.func @nested_reductions(%x: !torch.tensor<[2, 4, 8], f32>) -> !torch.tensor<[2], f32> {
  %inner = torch.aten.sum.dim_IntList(%x, [2]) : !torch.tensor<[2, 4], f32>
  %raised = torch.aten.exp(%inner) : !torch.tensor<[2, 4], f32>
  %r = torch.aten.sum.dim_IntList(%raised, [1]) : !torch.tensor<[2], f32>
  func.return %r : !torch.tensor<[2], f32>
}

// A chain of more than 250 scalar functions is cut in two.
// CHECK-LABEL: func.func @long_chain(
// CHECK-NEXT:    %[[FIRST:.*]] = kernel.launch(@{{\w+}}, [%x],
// CHECK:         %[[R:.*]] = kernel.launch(@{{\w+}}, [%[[FIRST]]],
// CHECK-NEXT:    func.return %[[R]]
func.func @long_chain(%x: !x) -> !x {
  %0 = torch.aten.neg(%x) : !x
  // expected-remark @+2 {{missed generated_kernel: aten.layer_norm: the chain is too long for one kernel}}
  %1 = torch.aten.layer_norm(%0, [8]) : !x
  %2 = torch.aten.layer_norm(%1, [8]) : !x
  %3 = torch.aten.layer_norm(%2, [8]) : !x
  %4 = torch.aten.layer_norm(%3, [8]) : !x
  %5 = torch.aten.layer_norm(%4, [8]) : !x
  %6 = torch.aten.layer_norm(%5, [8]) : !x
  %7 = torch.aten.layer_norm(%6, [8]) : !x
  %8 = torch.aten.layer_norm(%7, [8]) : !x
  %9 = torch.aten.layer_norm(%8, [8]) : !x
  %10 = torch.aten.layer_norm(%9, [8]) : !x
  %11 = torch.aten.layer_norm(%10, [8]) : !x
  %12 = torch.aten.layer_norm(%11, [8]) : !x
  %13 = torch.aten.layer_norm(%12, [8]) : !x
  %14 = torch.aten.layer_norm(%13, [8]) : !x
  %15 = torch.aten.layer_norm(%14, [8]) : !x
  %16 = torch.aten.layer_norm(%15, [8]) : !x
  %17 = torch.aten.layer_norm(%16, [8]) : !x
  %18 = torch.aten.layer_norm(%17, [8]) : !x
  %19 = torch.aten.layer_norm(%18, [8]) : !x
  %20 = torch.aten.layer_norm(%19, [8]) : !x
  %21 = torch.aten.layer_norm(%20, [8]) : !x
  %22 = torch.aten.layer_norm(%21, [8]) : !x
  %23 = torch.aten.layer_norm(%22, [8]) : !x
  %24 = torch.aten.layer_norm(%23, [8]) : !x
  func.return %24 : !x
}

// The kernel reads the exp through a view that a later matmul takes too. The view moves behind it.
// CHECK-LABEL: func.func @view_with_a_later_user(
// CHECK-NEXT:    %{{.*}}, %[[EXP:.*]] = kernel.launch(
// CHECK-NEXT:    %[[VIEW:.*]] = torch.aten.permute(%[[EXP]], [1, 0])
// CHECK-NEXT:    torch.aten.mm(%[[VIEW]], %x)
func.func @view_with_a_later_user(%x: !x) -> (!t, !torch.tensor<[8, 8], f16>) {
  %exp = torch.aten.exp(%x) : !x
  %view = torch.aten.permute(%exp, [1, 0]) : !t
  %neg = torch.aten.neg(%view) : !t
  %r = torch.aten.relu(%neg) : !t
  %product = torch.aten.mm(%view, %x) : !torch.tensor<[8, 8], f16>
  func.return %r, %product : !t, !torch.tensor<[8, 8], f16>
}
