// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// Each call of a layer has an instance, which fetches its own weights. A chain of calls is a loop.
// CHECK-LABEL: def load(
// CHECK-NEXT:  def load_block(index):
// CHECK-NEXT:  weight = weights[f"blocks.{index}.weight"]
// CHECK-NEXT:  {{^ *}}[[SUMS:\w+]] = aten.cumsum.default(weight, 0)
// CHECK:       def block([[X:\w+]]):
// CHECK-NEXT:  torch.mm([[X]], [[SUMS]])
// CHECK:       blocks = [load_block(index) for index in range(3)]
// CHECK:       def forward(x0):
// CHECK:       [[HIDDEN:\w+]] = x0
// CHECK-NEXT:  for block in blocks:
// CHECK-NEXT:  [[HIDDEN]] = block([[HIDDEN]])
// CHECK-NEXT:  return ([[HIDDEN]],)
!x = !torch.tensor<[8, 8], f32>
func.func @main(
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

// A result that outlives the next call rules the loop out, and names with no numbers are listed.
// CHECK-LABEL: def load(
// CHECK:       weights{{\[}}["first", "second", "third"][index]]
// CHECK:       def forward(x0):
// CHECK:       x1 = layers[0](x0)
// CHECK-NEXT:  x2 = layers[1](x1)
// CHECK-NEXT:  x3 = layers[2](x2)
// CHECK-NEXT:  del x2
// CHECK-NEXT:  return (x3, x1)
!x = !torch.tensor<[8, 8], f32>
func.func @main(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"first">},
    %w1: !x {torch.weight = #torch.literal<"second">},
    %w2: !x {torch.weight = #torch.literal<"third">}
) -> (!x, !x) {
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
  func.return %x3, %x1 : !x, !x
}
