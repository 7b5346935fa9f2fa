// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// At most 40 programs, one for each vector core, loop over the tiles. A weight is loaded before that.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       @triton.jit(do_not_specialize=
// CHECK-NEXT:  def [[KERNEL:\w+]]([[X:\w+]], [[W:\w+]], [[OUT:\w+]],
// CHECK:       {{^ *}}[[PROGRAM:\w+]] = tl.program_id(0).to(tl.int64)
// CHECK:       tl.load([[W]] + {{\w+}}){{$}}
// CHECK:       for {{\w+}} in range([[PROGRAM]],
// CHECK:       [[ROW:\w+]] = tl.load([[X]] + {{.*}}, mask=[[MASK:\w+ < \w+]])
// CHECK-NEXT:  [[ROW]].to(tl.float32)
// CHECK:       tl.max(
// CHECK:       tl.sum(
// CHECK:       [[RESULT:\w+]] = {{\w+}}.to(tl.float16)
// CHECK-NEXT:  tl.store([[OUT]] + {{.*}}, [[RESULT]], mask=[[MASK]])
// CHECK:       [[KERNEL]][(max(1, min(40, ((batch + 63) // 64))),)](
!x = !torch.tensor<[batch, 64], f16>
func.func @main(%x: !x, %w: !torch.tensor<[64], f16>) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, %w) : !x
  %r = torch.aten.softmax.int(%scaled, 1) : !x
  func.return %r : !x
}

// -----

// Like segments are one loop over a table of offsets.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       @triton.jit
// CHECK:       for {{\w+}} in range({{\w+}}, 3 * {{\w+}},
// CHECK:       [[ENTRY:\w+]] = entry * 2
// CHECK-NEXT:  {{^ *}}[[FROM:\w+]] = tl.load([[TABLE:\w+]] + [[ENTRY]])
// CHECK-NEXT:  {{^ *}}[[TO:\w+]] = tl.load([[TABLE]] + ([[ENTRY]] + 1))
// CHECK:       tl.load({{\w+}} + ([[FROM]] +
// CHECK-NEXT:  tl.where(
// CHECK-NEXT:  tl.store({{\w+}} + ([[TO]] +
// CHECK-NOT:   tl.store
// CHECK:       def load(
// CHECK-NEXT:  numbers_on(device, (40, 0, 3, 8, 17, 16))
// CHECK:       def forward(x, m):
// CHECK:       .view(torch.int8),
!y = !torch.tensor<[batch, 24], f16>
func.func @main(%x: !torch.tensor<[batch, 64], f16>, %m: !torch.tensor<[batch, 1], bool>) -> !y {
  %r = npu.multi_slice_concat([%x], [%m], source_indices=[0, 0, 0], offsets=[40, 3, 17], widths=[8, 8, 8], mask_indices=[0, 0, 0]) : !y
  func.return %r : !y
}

// -----

// A bad id is clamped into the table, and sets a flag that the host reads.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       [[ID:\w+]] = tl.load(in0 + item)
// CHECK-NEXT:  {{^ *}}[[INSIDE:\w+]] = tl.minimum(tl.maximum([[ID]], 0), 19)
// CHECK-NEXT:  tl.load({{\w+}} + [[INSIDE]] * 8 +
// CHECK:       {{^ *}}[[FAULT:\w+]] = [[FAULT]] | ([[ID]] ^ [[INSIDE]])
// CHECK-NEXT:  {{^ *}}[[FLAG:\w+]] = tl.cast(([[FAULT]] != 0), tl.int64)
// CHECK-NEXT:  tl.store(flags + program, [[FLAG]])
// CHECK:       [[FLAGS:\w+]] = torch.empty((4,), dtype=torch.int64,
// CHECK-NEXT:  {{\w+}}[(4,)]({{.*}}, [[FLAGS]])
// CHECK:       read_on_host([[FLAGS]], {{\[}}[4, 1, 0]], [])
!x = !torch.tensor<[4, 8], f32>
func.func @main(%table: !torch.tensor<[20, 8], f32>, %ids: !torch.tensor<[4], i64>) -> !x {
  %rows = torch.aten.embedding(%table, %ids) : !x
  %r = torch.aten.exp(%rows) : !x
  func.return %r : !x
}
