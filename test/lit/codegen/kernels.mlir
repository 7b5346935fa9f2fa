// RUN: ascir-opt %s --emit=python | filecheck %s --check-prefixes=CHECK,TRITON
// RUN: ascir-opt %s --emit=python --target=cpu | filecheck %s --check-prefixes=CHECK,C

// One kernel serves all tables. Their addresses and their layout are put on the device at load.
// CHECK:       for {{.*}}table{{.*}} 2
// TRITON:      [[ID:\w+]] = tl.load(ids +
// TRITON-NEXT: {{^ *}}[[INSIDE:\w+]] = tl.minimum(tl.maximum([[ID]], 0), 99)
// TRITON-NEXT: tl.load({{.*}}[[INSIDE]] * 8{{.*}})
// TRITON:      | ([[ID]] ^ [[INSIDE]])
// TRITON:      {{\w+}}.to(tl.float16)
// TRITON-NEXT: tl.store(out +
// C:           if ([[ID:\w+]] < 0 || [[ID]] >= 100) return 1;
// C:           #pragma omp simd
// C-NEXT:      for (
// C-NOT:       for
// C:           from_f16(
// CHECK:       def load(
// CHECK:       = numbers_on(device, (0, 8))
// CHECK:       ([[T:\w+]], {{\w+}}) = dense_tables([t, u], {{\[}}[100, 8], [100, 8]], torch.float16)
// CHECK:       def forward(i):
// CHECK:       r = torch.empty((4, 16), dtype=torch.float16,
// TRITON-NEXT: {{^ *}}[[FLAGS:\w+]] = torch.empty((40,), dtype=torch.int64,
// TRITON-NEXT: {{\w+}}[(40,)](
// TRITON-NEXT: [[T]],
// TRITON:      read_on_host([[FLAGS]], {{\[}}[40, 1, 0]], [])
// C-NOT:       read_on_host
!ids = !torch.tensor<[4, 3], i64>
!vectors = !torch.tensor<[4, 3, 8], f16>
!rows = !torch.tensor<[4, 8], f16>
!table = !torch.tensor<[100, 8], f16>
!joined = !torch.tensor<[4, 16], f16>
func.func @main(%i: !ids, %t: !table {torch.weight = #torch.literal<"t">}, %u: !table {torch.weight = #torch.literal<"u">}) -> !joined {
  %each_a = torch.aten.embedding(%t, %i) : !vectors
  %a = torch.aten.sum.dim_IntList(%each_a, [1]) : !rows
  %each_b = torch.aten.embedding(%u, %i) : !vectors
  %b = torch.aten.sum.dim_IntList(%each_b, [1]) : !rows
  %r = torch.aten.cat([%a, %b], 1) : !joined
  func.return %r : !joined
}
