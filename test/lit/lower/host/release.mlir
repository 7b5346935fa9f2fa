// RUN: ascir-opt %s --hoist-to-load --release-memory | filecheck %s --check-prefixes=CHECK,KEEP
// RUN: ascir-opt %s --hoist-to-load --release-memory=inputs | filecheck %s --check-prefixes=CHECK,FREE
// RUN: ascir-opt %s --hoist-to-load --release-memory | ascir-opt --lower --verify-unchanged

!x = !torch.tensor<[8, 8], f32>

// Each temporary is released after its last use. An input is the caller's, unless it is given up.
// CHECK-LABEL: func.func @temporaries(
// KEEP-SAME:     host.releases = #torch.literal<"temporaries">
// FREE-SAME:     host.releases = #torch.literal<"inputs">
// CHECK:         %first = torch.aten.mm(%x, %x)
// CHECK-NEXT:    %second = torch.aten.mm(%first, %x)
// FREE-NEXT:     host.release([%x])
// CHECK-NEXT:    %r = torch.aten.mm(%first, %second)
// CHECK-NEXT:    host.release([%first, %second])
// CHECK-NEXT:    host.yield([%r])
func.func @temporaries(%x: !x) -> !x {
  %first = torch.aten.mm(%x, %x) : !x
  %second = torch.aten.mm(%first, %x) : !x
  %r = torch.aten.mm(%first, %second) : !x
  func.return %r : !x
}

// What only other work at load reads is released there. What a call reads is kept for the next.
// CHECK-LABEL: func.func @at_load(
// CHECK-NEXT:    %sums = torch.aten.cumsum(%w, 0)
// CHECK-NEXT:    %kept = torch.aten.cumsum(%sums, 1)
// CHECK-NEXT:    host.release([%sums])
// CHECK-NOT:     host.release([{{.*}}%kept
// CHECK:         func.return
func.func @at_load(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %sums = torch.aten.cumsum(%w, 0) : !x
  %kept = torch.aten.cumsum(%sums, 1) : !x
  %r = torch.aten.mm(%x, %kept) : !x
  func.return %r : !x
}

// A result that nothing uses is released at once, and a number never is.
// CHECK-LABEL: func.func @unused(
// CHECK:         %size = torch.aten.sym_size.int(%x, 0)
// CHECK-NEXT:    %r, %indices = torch.aten.sort(%x)
// CHECK-NEXT:    host.release([{{(%x, )?}}%indices])
func.func @unused(%x: !x) -> !x {
  %size = torch.aten.sym_size.int(%x, 0) : !torch.int
  %r, %indices = torch.aten.sort(%x) : !x, !torch.tensor<[8, 8], i64>
  func.return %r : !x
}

// A region of control flow releases its own temporaries, and not its arguments.
// CHECK-LABEL: func.func @regions(
// CHECK:         %negated = torch.aten.neg(%y)
// CHECK-NEXT:    %sums = torch.aten.cumsum(%negated, 0)
// CHECK-NEXT:    host.release([%negated])
func.func @regions(%p: !torch.tensor<[], bool>, %x: !x) -> !x {
  %r = torch.higher_order.cond([%p, region, region, [%x]]) {
  ^bb0(%y: !x):
    %negated = torch.aten.neg(%y) : !x
    %sums = torch.aten.cumsum(%negated, 0) : !x
    torch.yield([%sums])
  } {
  ^bb0(%z: !x):
    torch.yield([%z])
  } : !x
  func.return %r : !x
}
