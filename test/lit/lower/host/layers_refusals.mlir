// RUN: ascir-opt %s --hoist-to-load | ascir-opt --outline-layers --verify-unchanged

!x = !torch.tensor<[8, 8], f32>

// Two layers stay as they are.
func.func @two(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"blocks.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"blocks.1.weight">}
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
  func.return %x2 : !x
}

// Branches side by side are no layers.
func.func @towers(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"blocks.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"blocks.1.weight">},
    %w2: !x {torch.weight = #torch.literal<"blocks.2.weight">}
) -> (!x, !x, !x) {
  %sums0 = torch.aten.cumsum(%w0, 0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums0) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumprod(%mixed0, 0) : !x
  %sums1 = torch.aten.cumsum(%w1, 0) : !x
  %hidden1 = torch.aten.mm(%x0, %sums1) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x0) : !x
  %x2 = torch.aten.cumprod(%mixed1, 0) : !x
  %sums2 = torch.aten.cumsum(%w2, 0) : !x
  %hidden2 = torch.aten.mm(%x0, %sums2) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x0) : !x
  %x3 = torch.aten.cumprod(%mixed2, 0) : !x
  func.return %x1, %x2, %x3 : !x, !x, !x
}

// The second layer has the same operations, but wires them otherwise.
func.func @wiring(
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
  %mixed1 = torch.aten.mm(%scanned1, %hidden1) : !x
  %x2 = torch.aten.cumprod(%mixed1, 0) : !x
  %sums2 = torch.aten.cumsum(%w2, 0) : !x
  %hidden2 = torch.aten.mm(%x2, %sums2) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x2) : !x
  %x3 = torch.aten.cumprod(%mixed2, 0) : !x
  func.return %x3 : !x
}

// The second layer does other work at load.
func.func @load(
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
  %sums1 = torch.aten.cumsum(%w1, 1) : !x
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
