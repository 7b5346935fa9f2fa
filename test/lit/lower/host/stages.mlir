// RUN: ascir-opt %s --hoist-to-load | filecheck %s
// RUN: not ascir-opt %s --bufferize 2>&1 | filecheck %s --check-prefix=EARLY

// EARLY: error: --bufferize takes the IR that --hoist-to-load gives

!x = !torch.tensor<[8, 8], f32>

// Work on weights alone runs at load, wherever it stood.
// CHECK-LABEL: func.func @weights(
// CHECK-NEXT:    %sums = torch.aten.cumsum(%w, 0)
// CHECK-NEXT:    %[[R:.*]] = host.forward() {
// CHECK-NEXT:      %square = torch.aten.mm(%x, %x)
// CHECK-NEXT:      %r = torch.aten.mm(%square, %sums)
// CHECK-NEXT:      host.yield([%r])
// CHECK-NEXT:    }
// CHECK-NEXT:    func.return %[[R]]
func.func @weights(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %square = torch.aten.mm(%x, %x) : !x
  %sums = torch.aten.cumsum(%w, 0) : !x
  %r = torch.aten.mm(%square, %sums) : !x
  func.return %r : !x
}

// A buffer that the program writes is state, and is read at each call.
// CHECK-LABEL: func.func @written(
// CHECK-SAME:    torch.state = #torch.literal<true>
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      torch.aten.cumsum(%w, 0)
func.func @written(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %sums = torch.aten.cumsum(%w, 0) : !x
  %written = torch.aten.add_.Tensor(%w, %x) : !x
  %r = torch.aten.mm(%x, %sums) : !x
  func.return %r : !x
}

// The caller may write to a result, so each call makes its own.
// CHECK-LABEL: func.func @returned(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      torch.aten.cumsum(%w, 0)
func.func @returned(%w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %sums = torch.aten.cumsum(%w, 0) : !x
  func.return %sums : !x
}

// Random numbers are drawn at each call.
// CHECK-LABEL: func.func @random(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      torch.aten.rand_like(%w)
func.func @random(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %noise = torch.aten.rand_like(%w) : !x
  %r = torch.aten.mm(%x, %noise) : !x
  func.return %r : !x
}
