// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s
// RUN: ascir-opt %s --split-input-file --emit=python --target=cpu | filecheck %s
// RUN: ascir-opt %s --split-input-file --lower | ascir-opt --split-input-file --emit=python | filecheck %s
// RUN: ascir-opt %s --split-input-file --lower --target=cpu | not ascir-opt --split-input-file --emit=python 2>&1 | filecheck %s --check-prefix=OTHER

// OTHER: error: the IR was lowered for cpu, not for ascend910b; pass --target=cpu

// Work on weights alone runs at load, and a name from the model stays a string.
// CHECK-LABEL: def load(
// CHECK-NEXT:  {{^ *}}[[W:\w+]] = weights['it\'s "w"']
// CHECK-NEXT:  sums = aten.cumsum.default([[W]], 0)
// CHECK:       def forward(x):
// CHECK-NOT:   cumsum
// CHECK:       r = torch.mm(x, sums)
// CHECK-NEXT:  return (r,)
!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %w: !x {torch.weight = #torch.literal<"it's \"w\"">}) -> !x {
  %sums = torch.aten.cumsum(%w, 0) : !x
  %r = torch.aten.mm(%x, %sums) : !x
  func.return %r : !x
}

// -----

// Each temporary is freed after its last use. An input is the caller's.
// CHECK-LABEL: def load(
// CHECK:       first = torch.mm(x, x)
// CHECK-NEXT:  second = torch.mm(first, x)
// CHECK-NEXT:  r = torch.mm(first, second)
// CHECK-NEXT:  del first, second{{$}}
// CHECK-NEXT:  return (r,)
!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x) -> !x {
  %first = torch.aten.mm(%x, %x) : !x
  %second = torch.aten.mm(%first, %x) : !x
  %r = torch.aten.mm(%first, %second) : !x
  func.return %r : !x
}

// -----

// A call first reads its sizes, and checks its inputs, their ranges and the guards.
// CHECK-LABEL: def load(
// CHECK:       def forward(x, y):
// CHECK-NEXT:  batch = size_of(x, "x", 0, 2)
// CHECK-NEXT:  check_tensor(x, "x", (batch, 8), torch.float32,
// CHECK-NEXT:  check_tensor(y, "y", (2 * batch + 1,), torch.int64,
// CHECK-NEXT:  check_range(batch, "x", "batch", 2, 64)
// CHECK-NEXT:  check_guard((4 < batch), ["x"],
// CHECK-NEXT:  cumsum
!x = !torch.tensor<[batch, 8], f32>
func.func @main(%x: !x, %y: !torch.tensor<[2*batch + 1], i64>) -> !x attributes {torch.ranges = #torch.literal<[["batch", 2, 64]]>, torch.guards = #torch.literal<[lt(4, batch)]>} {
  %r = torch.aten.cumsum(%x, 0) : !x
  func.return %r : !x
}

// -----

// An operation that no pass knows is the call that it was.
// CHECK-LABEL: def load(
// CHECK:       (r, indices) = aten.sort.default(x, descending=True)
!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x) -> !x {
  %r, %indices = torch.aten.sort(%x, descending=true) : !x, !torch.tensor<[8, 8], i64>
  func.return %r : !x
}

// -----

// A module's only function is its entry, even if it is private.
// CHECK-LABEL: def forward(alone):
// CHECK-NEXT:  check_tensor(alone,
// CHECK-NEXT:  return (alone,)
func.func private @main(%alone: !torch.tensor<[8], f32>) -> !torch.tensor<[8], f32> {
  func.return %alone : !torch.tensor<[8], f32>
}
