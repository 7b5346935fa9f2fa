// RUN: ascir-opt %s --hoist-to-load --check-inputs | filecheck %s
// RUN: ascir-opt %s --hoist-to-load --check-inputs=tensors=false | filecheck %s --check-prefix=TRAIN

!x = !torch.tensor<[batch, 8], f32>

// A call first reads its sizes, and checks its inputs, their ranges and the guards.
// CHECK-LABEL: func.func @sizes(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %[[BATCH:.*]] = host.size_of(%x, "x", 0, 2)
// CHECK-NEXT:      torch.bind(%[[BATCH]], batch)
// CHECK-NEXT:      host.check_tensor(%y, "y", [2*batch + 1], i64, device)
// CHECK-NEXT:      host.check_tensor(%x, "x", [batch, 8], f32, device)
// CHECK-NEXT:      host.check_range(batch, "x", "batch", 2, 64)
// CHECK-NEXT:      host.check_guard(lt(4, batch), ["x"])
// CHECK-NEXT:      torch.aten.cumsum
// TRAIN-LABEL: func.func @sizes(
// TRAIN:           torch.bind(%{{.*}}, batch)
// TRAIN-NEXT:      host.check_range(
func.func @sizes(%y: !torch.tensor<[2*batch + 1], i64>, %x: !x) -> !x attributes {torch.ranges = #torch.literal<[["batch", 2, 64]]>, torch.guards = #torch.literal<[lt(4, batch)]>} {
  %r = torch.aten.cumsum(%x, 0) : !x
  func.return %r : !x
}

// A symbol that is no input's size is solved for.
// CHECK-LABEL: func.func @solved(
// CHECK:           %[[SIZE:.*]] = host.size_of(%y, "y", 0, 1)
// CHECK-NEXT:      %[[TWICE:.*]] = torch.scalar("sub", [%[[SIZE]], 1])
// CHECK-NEXT:      %[[N:.*]] = torch.scalar("floordiv", [%[[TWICE]], 2])
// CHECK-NEXT:      torch.bind(%[[N]], n)
func.func @solved(%y: !torch.tensor<[2*n + 1], i64>) {
  func.return
}

// An integer input gives its symbol, and a specialised one must have its value. A weight is not checked.
// CHECK-LABEL: func.func @numbers(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %[[K:.*]] = host.integer_of(%k, "k")
// CHECK-NEXT:      torch.bind(%[[K]], k)
// CHECK-NEXT:      host.check_value(%k, "k", k)
// CHECK-NEXT:      host.check_value(%flag, "flag", true)
// CHECK-NEXT:      host.check_range(k, "k", "k", -inf, inf)
// CHECK-NEXT:      host.yield
func.func @numbers(%k: !torch.int {torch.value = #torch.literal<k>}, %flag: !torch.bool {torch.value = #torch.literal<true>}, %w: !torch.tensor<[8], f32> {torch.weight = #torch.literal<"w">}) {
  func.return
}
