// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// A layer that repeats becomes one function, and one more that loads its weights.
// CHECK-LABEL: def load(
// CHECK-NEXT:  def [[LOAD:\w+]]([[INDEX:\w+]]):
// CHECK-NEXT:  {{^ *}}[[W:\w+]] = weights[f"layers.{[[INDEX]]}.weight"]
// CHECK-NEXT:  {{^ *}}[[SUMS:\w+]] = aten.cumsum.default([[W]], 0)
// CHECK:       def {{\w+}}([[X:\w+]]):
// CHECK-NEXT:  torch.mm([[X]], [[SUMS]])
// CHECK:       [[LAYERS:\w+]] = {{\[}}[[LOAD]]({{\w+}}) for {{\w+}} in range(4)]
// CHECK:       def forward(x0):
// CHECK:       [[HIDDEN:\w+]] = x0
// CHECK-NEXT:  for [[LAYER:\w+]] in [[LAYERS]]:
// CHECK-NEXT:  [[HIDDEN]] = [[LAYER]]([[HIDDEN]])
// CHECK-NEXT:  return ([[HIDDEN]],)
!x = !torch.tensor<[8, 8], f32>
func.func @main(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"layers.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"layers.1.weight">},
    %w2: !x {torch.weight = #torch.literal<"layers.2.weight">},
    %w3: !x {torch.weight = #torch.literal<"layers.3.weight">}
) -> !x {
  %sums0 = torch.aten.cumsum(%w0, 0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums0) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumsum(%mixed0, 0) : !x
  %sums1 = torch.aten.cumsum(%w1, 0) : !x
  %hidden1 = torch.aten.mm(%x1, %sums1) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x1) : !x
  %x2 = torch.aten.cumsum(%mixed1, 0) : !x
  %sums2 = torch.aten.cumsum(%w2, 0) : !x
  %hidden2 = torch.aten.mm(%x2, %sums2) : !x
  %scanned2 = torch.aten.cumsum(%hidden2, 1) : !x
  %mixed2 = torch.aten.mm(%scanned2, %x2) : !x
  %x3 = torch.aten.cumsum(%mixed2, 0) : !x
  %sums3 = torch.aten.cumsum(%w3, 0) : !x
  %hidden3 = torch.aten.mm(%x3, %sums3) : !x
  %scanned3 = torch.aten.cumsum(%hidden3, 1) : !x
  %mixed3 = torch.aten.mm(%scanned3, %x3) : !x
  %x4 = torch.aten.cumsum(%mixed3, 0) : !x
  func.return %x4 : !x
}

// -----

// Two layers stay as they are.
// CHECK-LABEL: def load(
// CHECK-NEXT:  weights["layers.0.weight"]
// CHECK-NEXT:  weights["layers.1.weight"]
// CHECK:       def forward(x0):
// CHECK-COUNT-4: torch.mm(
!x = !torch.tensor<[8, 8], f32>
func.func @main(
    %x0: !x,
    %w0: !x {torch.weight = #torch.literal<"layers.0.weight">},
    %w1: !x {torch.weight = #torch.literal<"layers.1.weight">}
) -> !x {
  %sums0 = torch.aten.cumsum(%w0, 0) : !x
  %hidden0 = torch.aten.mm(%x0, %sums0) : !x
  %scanned0 = torch.aten.cumsum(%hidden0, 1) : !x
  %mixed0 = torch.aten.mm(%scanned0, %x0) : !x
  %x1 = torch.aten.cumsum(%mixed0, 0) : !x
  %sums1 = torch.aten.cumsum(%w1, 0) : !x
  %hidden1 = torch.aten.mm(%x1, %sums1) : !x
  %scanned1 = torch.aten.cumsum(%hidden1, 1) : !x
  %mixed1 = torch.aten.mm(%scanned1, %x1) : !x
  %x2 = torch.aten.cumsum(%mixed1, 0) : !x
  func.return %x2 : !x
}
