// RUN: ascir-opt %s --lower | filecheck %s
// RUN: ascir-opt %s --lower --target=cpu | filecheck %s
// RUN: ascir-opt %s --emit=python | filecheck %s --check-prefix=TRITON
// RUN: ascir-opt %s --emit=python --target=cpu | filecheck %s --check-prefix=C
// RUN: ascir-opt %s --lower --target=ascend310p | filecheck %s --check-prefix=ATEN

// Like segments are one loop over a table of offsets.
// CHECK: kernel.launch(
// CHECK: kernel.segment(rows=[batch], width=8, {{.*}}table={{..}}40, 0], [3, 8], [17, 16],{{.*}} tile=[{{[0-9]+, [0-9]+}}])
// CHECK-NOT: kernel.cast
// CHECK: kernel.select(
// CHECK: kernel.store(
// CHECK-NOT: kernel.
// CHECK: func.return

// A launch has at most one program for each of the 40 vector cores, with a loop inside.
// TRITON: @triton.jit
// TRITON: tl.program_id(0)
// TRITON: for {{.*}} in range(
// TRITON: tl.where(
// TRITON: tl.store({{.*}}mask=
// TRITON-NOT: @triton.jit
// TRITON: def load(
// TRITON: 40, 0, 3, 8, 17, 16, 29, 24, 0, 32, 52, 40
// TRITON: def forward(x, m):
// TRITON: check_tensor(x, "x", (batch, 64), torch.float16,
// TRITON: check_tensor(m, "m", (batch, 1), torch.bool,
// TRITON: min(40,

// C-NOT: triton
// C: load_c_library(
// C: 40, 0, 3, 8, 17, 16, 29, 24, 0, 32, 52, 40
// C: #pragma omp parallel
// C: def forward(x, m):
// C: check_tensor(x, "x", (batch, 64), torch.float16,

// ATEN-NOT: kernel.
// ATEN-COUNT-6: torch.aten.where.self(
// ATEN: torch.aten.cat(

func.func @main(%x: !torch.tensor<[batch, 64], f16>, %m: !torch.tensor<[batch, 1], bool>) -> !torch.tensor<[batch, 48], f16> {
  %r = npu.multi_slice_concat([%x], [%m], source_indices=[0, 0, 0, 0, 0, 0], offsets=[40, 3, 17, 29, 0, 52], widths=[8, 8, 8, 8, 8, 8], mask_indices=[0, 0, 0, 0, 0, 0]) : !torch.tensor<[batch, 48], f16>
  func.return %r : !torch.tensor<[batch, 48], f16>
}
