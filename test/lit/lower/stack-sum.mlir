// RUN: ascir-opt %s --optimize --lower | filecheck %s --check-prefixes=CHECK,ASCEND
// RUN: ascir-opt %s --optimize --lower --target=cpu | filecheck %s
// RUN: ascir-opt %s --optimize --emit=python | filecheck %s --check-prefix=TRITON

// One kernel reads the slices in place and adds them in f32.
// CHECK: func.func @main(
// CHECK-NEXT: kernel.launch([%x],
// CHECK: kernel.segment(rows=[batch], width=8, {{.*}}tile=[
// CHECK: kernel.cast({{.*}} : !kernel.row<8, f32>
// ASCEND: kernel.accumulate({{.*}}table={{..}}8], [16], [24], [32], [40], [48], [56]])
// CHECK: kernel.cast({{.*}} : !kernel.row<8, f16>
// CHECK-NEXT: kernel.store(
// CHECK-NOT: {{kernel.launch|torch.aten}}
// CHECK: func.return

// TRITON: @triton.jit
// TRITON: .to(tl.float32)
// TRITON: in range(7):
// TRITON: .to(tl.float16)
// TRITON-NOT: {{@triton.jit|stack}}

!s = !torch.tensor<[batch, 8], f16>

func.func @main(%x: !torch.tensor<[batch, 64], f16>) -> !s {
  %a, %b, %c, %d, %e, %f, %g, %h = torch.aten.split.Tensor(%x, 8, dim=1) : !s, !s, !s, !s, !s, !s, !s, !s
  %s = torch.aten.stack([%a, %b, %c, %d, %e, %f, %g, %h]) : !torch.tensor<[8, batch, 8], f16>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !s
  func.return %r : !s
}
