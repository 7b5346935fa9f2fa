// RUN: ascir-opt %s --emit=python | filecheck %s
// RUN: ascir-opt %s --emit=python --target=cpu | filecheck %s

// Work on weights alone runs at load, and a name from the model stays a string.
// CHECK: def load(weights, device):
// CHECK: weights[{{.}}it{{.*}}s {{.*}}w{{.*}}]
// CHECK: cumsum
// CHECK: def forward(x):
// CHECK: check_tensor(x, "x", (batch, 8), torch.float32,

// An operation that no pass knows is the call that it was.
// CHECK-NOT: cumsum
// CHECK: mm
// CHECK: aten.sort.default({{.*}}descending=True)
// CHECK: return

!x = !torch.tensor<[batch, 8], f32>
!w = !torch.tensor<[8, 8], f32>

func.func @main(%x: !x, %w: !w {torch.weight = #torch.literal<"it's \"w\"">}) -> (!x, !torch.tensor<[batch, 8], i64>) {
  %c = torch.aten.cumsum(%w, 0) : !w
  %p = torch.aten.mm(%x, %c) : !x
  %values, %indices = torch.aten.sort(%p, descending=true) : !x, !torch.tensor<[batch, 8], i64>
  func.return %values, %indices : !x, !torch.tensor<[batch, 8], i64>
}
