// RUN: ascir-opt %s --fuse-kernels --tile-kernels --lower-segments | ascir-opt | filecheck %s --check-prefixes=CHECK,TILES
// RUN: ascir-opt %s --fuse-kernels --tile-kernels --lower-segments --target=cpu | ascir-opt | filecheck %s --check-prefixes=CHECK,SCALARS
// RUN: ascir-opt %s --expand-loop-kernels | ascir-opt | filecheck %s --check-prefix=BAGS
// RUN: ascir-opt %s --expand-loop-kernels --target=ascend310p --verify-unchanged

// Loops are right only for the target that they were built for.
// RUN: ascir-opt %s --fuse-kernels --lower-kernels --target=cpu | not ascir-opt --lower 2>&1 | filecheck %s --check-prefix=OTHER
// RUN: ascir-opt %s --expand-loop-kernels --target=cpu | not ascir-opt --lower 2>&1 | filecheck %s --check-prefix=OTHER
// OTHER: error: the IR was lowered for cpu, not for ascend910b; pass --target=cpu

// Programs take every so many tiles, after a weight is loaded once. A bound masks the last tile.
// Threads take neighbouring rows, and start only for enough work.
// CHECK-LABEL:  func.func @rows(
// TILES-NEXT:     sizes=[floordiv(batch + 63, 64), batch], programs=max(1, min(40, floordiv(batch + 63, 64))), cost=[
// TILES:          kernel.if(
// TILES:          kernel.load(%in1, strides=[0, 1]) : !kernel.tile<1, 64, f32>
// TILES:          kernel.for(%program, %{{\w+}}, step=%programs)
// TILES:          kernel.load(%in0, {{.*}}, bounds=[%height, none]) : !kernel.tile<64, 64, f32>
// TILES:          kernel.store({{.*}}, bounds=[%height, none])
// SCALARS-NEXT:   programs=65534*lt(199999, {{[0-9]+}}*batch) + 1,
// SCALARS:        kernel.floordiv(%{{\w+}}, %programs)
// SCALARS:        kernel.for(0, 64, simd=true)
// SCALARS-NOT:    kernel.for
// SCALARS:        kernel.store(
!rows = !torch.tensor<[batch, 64], f32>
func.func @rows(%x: !torch.tensor<[batch, 1, 64], f32>, %w: !torch.tensor<[64], f32>) -> !rows {
  %flat = torch.aten.reshape(%x, [batch, 64]) : !rows
  %scaled = torch.aten.mul.Tensor(%flat, %w) : !rows
  %r = torch.aten.sqrt(%scaled) : !rows
  func.return %r : !rows
}

// A row that no tile holds is reduced lane by lane over its tiles. C sums runs of it in double.
// CHECK-LABEL:  func.func @long_row(
// TILES:          %[[PARTIAL:.*]] = kernel.for(0, 100001, step={{[0-9]+}}, carry=[
// TILES:          kernel.arange()
// TILES:          kernel.select(
// TILES:          kernel.sum(%[[PARTIAL]])
// SCALARS:        kernel.for(0, 100001, step=1024, carry=[
// SCALARS:        kernel.for({{.*}}, simd=true, reduction="sum")
// SCALARS-NEXT:   %partial: !kernel.scalar<f64>
!long = !torch.tensor<[2, 100001], f32>
func.func @long_row(%x: !long) -> !long {
  %total = torch.aten.sum.dim_IntList(%x, [1], true) : !torch.tensor<[2, 1], f32>
  %r = torch.aten.div.Tensor(%x, %total) : !long
  func.return %r : !long
}

// A table of offsets becomes an operand.
// CHECK-LABEL:  func.func @table(
// CHECK-NEXT:     %[[TABLE:.*]] = npu.numbers_on(device, [40, 0, 3, 8, 17, 16])
// CHECK-NEXT:     kernel.launch(@{{\w+}}, [%x, %[[TABLE]]],
// CHECK:          kernel.load(%table0,
// SCALARS:        kernel.prefetch(%in0,
!part = !torch.tensor<[4, 8], f32>
func.func @table(%x: !torch.tensor<[4, 48], f32>) -> !torch.tensor<[4, 24], f32> {
  %a = torch.aten.slice.Tensor(%x, 1, 40, 48) : !part
  %b = torch.aten.slice.Tensor(%x, 1, 3, 11) : !part
  %c = torch.aten.slice.Tensor(%x, 1, 17, 25) : !part
  %joined = torch.aten.cat([%a, %b, %c], 1) : !torch.tensor<[4, 24], f32>
  %r = torch.aten.neg(%joined) : !torch.tensor<[4, 24], f32>
  func.return %r : !torch.tensor<[4, 24], f32>
}

// An id is checked, and quietly where it is proved to be good.
// CHECK-LABEL:  func.func @lookups(
// CHECK:          kernel.checked(%{{\w+}}, 0, 20) :
// CHECK-LABEL:  func.func @proved_lookups(
// TILES:          kernel.checked(%{{\w+}}, 0, 20, quiet=true)
!table = !torch.tensor<[20, 8], f32>
!ids = !torch.tensor<[4], i64>
func.func @lookups(%table: !table, %ids: !ids) -> !part {
  %rows = torch.aten.embedding(%table, %ids) : !part
  %r = torch.aten.neg(%rows) : !part
  func.return %r : !part
}
func.func @proved_lookups(%table: !table, %ids: !ids) -> !part {
  %inside = torch.aten.clamp(%ids, 0, 19) : !ids
  %rows = torch.aten.embedding(%table, %inside) : !part
  %r = torch.aten.neg(%rows) : !part
  func.return %r : !part
}

// Triton skips a write at a bad index and leaves its range to the host. C checks it itself.
// CHECK-LABEL:  func.func @cache_write(
// TILES-NEXT:     ranges={{\[}}[1, 0, 20]]
// TILES:          kernel.if(
// TILES-NEXT:     kernel.store(
// SCALARS-NOT:    ranges=
// SCALARS:        kernel.checked(%{{\w+}}, 0, 20)
func.func @cache_write(%cache: !table {torch.weight = #torch.literal<"cache">}, %k: !part, %slots: !ids) {
  %negated = torch.aten.neg(%k) : !part
  %written = npu.cache_write([%cache], [%negated], [%slots], axes=[0]) : !table
  func.return
}

// An operation with a kernel of its own becomes a launch, and what that reads becomes operands.
// BAGS-LABEL:   func.func @bags(
// BAGS-NEXT:      %[[FIRST:\w+]], %[[PLACES:\w+]] = npu.dense_tables([%t, %u],
// BAGS-NEXT:      %[[LAYOUT:.*]] = npu.numbers_on(device, [0, 8])
// BAGS-NEXT:      kernel.launch(@kernel_0_embedding_bags, [%[[FIRST]], %[[PLACES]], %[[LAYOUT]], %ids], {{.*}}, programs=40,
// BAGS:           kernel.for(0, 2)
// BAGS:           kernel.for(0, 1, carry=[
// BAGS:           kernel.checked(%index, 0, 20, quiet=true)
func.func @bags(%t: !table, %u: !table, %ids: !ids) -> !torch.tensor<[4, 16], f32> {
  %r, %flags = npu.embedding_bags([%t, %u], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0], [1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]]) : !torch.tensor<[4, 16], f32>, !torch.tensor<[0], i64>
  func.return %r : !torch.tensor<[4, 16], f32>
}
