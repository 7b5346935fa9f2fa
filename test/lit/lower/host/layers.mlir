// RUN: ascir-opt %s --split-input-file --hoist-to-load --outline-layers | filecheck %s

// A layer that repeats becomes one function, which also has the work at load on its weights.
// CHECK-LABEL: func.func private @block(
// CHECK-SAME:    %weight: {{[^%]*}} {torch.weight = #torch.literal<"weight">}, %[[X:\w+]]:
// CHECK-NEXT:    %[[SUMS:.*]] = torch.aten.cumsum(%weight, 0)
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      torch.aten.mm(%[[X]], %[[SUMS]])
// CHECK:       func.func @chain(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %x1 = func.call @block(%w0, %x0)
// CHECK-NEXT:      %x2 = func.call @block(%w1, %x1)
// CHECK-NEXT:      %x3 = func.call @block(%w2, %x2)
// CHECK-NEXT:      host.yield([%x3])
!x = !torch.tensor<[8, 8], f32>
func.func @chain(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"blocks.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"blocks.1.weight">},
    %w2: !x {torch.weight = #torch.literal<"blocks.2.weight">}
) -> !x {
  %sums0 = torch.aten.cumsum(%w0, 0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums0) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumprod(%mixed0, 0) : !x
  %sums1 = torch.aten.cumsum(%w1, 0) : !x
  %hidden1 = torch.aten.mm(%x1, %sums1) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x1) : !x
  %x2 = torch.aten.cumprod(%mixed1, 0) : !x
  %sums2 = torch.aten.cumsum(%w2, 0) : !x
  %hidden2 = torch.aten.mm(%x2, %sums2) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x2) : !x
  %x3 = torch.aten.cumprod(%mixed2, 0) : !x
  func.return %x3 : !x
}

// -----

// What any one layer passes on is a result of the function. Shared work at load stays outside.
// CHECK-LABEL: func.func @tapped(
// CHECK-NEXT:    %sums = torch.aten.cumsum(%w0, 0)
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %{{\w+}}, %x1 = func.call @layer(%x0, %sums)
// CHECK-NEXT:      %hidden1, %x2 = func.call @layer(%x1, %sums)
// CHECK-NEXT:      %{{\w+}}, %x3 = func.call @layer(%x2, %sums)
// CHECK-NEXT:      host.yield([%x3, %hidden1])
!x = !torch.tensor<[8, 8], f32>
func.func @tapped(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"blocks.0.weight">}
) -> (!x, !x) {
  %sums = torch.aten.cumsum(%w0, 0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumprod(%mixed0, 0) : !x
  %hidden1 = torch.aten.mm(%x1, %sums) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x1) : !x
  %x2 = torch.aten.cumprod(%mixed1, 0) : !x
  %hidden2 = torch.aten.mm(%x2, %sums) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x2) : !x
  %x3 = torch.aten.cumprod(%mixed2, 0) : !x
  func.return %x3, %hidden1 : !x, !x
}

// -----

// Work at load that no call needs stays outside, and so does what it reads.
// CHECK-LABEL: func.func @unused_at_load(
// CHECK:         torch.aten.neg(%sums2)
// CHECK-NEXT:    host.forward() {
// CHECK-COUNT-3:   func.call @layer(
!x = !torch.tensor<[8, 8], f32>
func.func @unused_at_load(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"blocks.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"blocks.1.weight">},
    %w2: !x {torch.weight = #torch.literal<"blocks.2.weight">}
) -> !x {
  %sums0 = torch.aten.cumsum(%w0, 0) : !x
  %unused0 = torch.aten.neg(%sums0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums0) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumprod(%mixed0, 0) : !x
  %sums1 = torch.aten.cumsum(%w1, 0) : !x
  %unused1 = torch.aten.neg(%sums1) : !x
  %hidden1 = torch.aten.mm(%x1, %sums1) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x1) : !x
  %x2 = torch.aten.cumprod(%mixed1, 0) : !x
  %sums2 = torch.aten.cumsum(%w2, 0) : !x
  %unused2 = torch.aten.neg(%sums2) : !x
  %hidden2 = torch.aten.mm(%x2, %sums2) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x2) : !x
  %x3 = torch.aten.cumprod(%mixed2, 0) : !x
  func.return %x3 : !x
}
