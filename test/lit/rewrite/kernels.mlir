// RUN: ascir-opt %s --merge-kernels | filecheck %s
// RUN: ascir-opt %s --merge-kernels --merge-kernels | filecheck %s

// Kernels that differ only in names become one, an unused one goes, and no name hides a global.
// CHECK-LABEL: func.func @main(
// CHECK-NEXT:    kernel.launch(@kernel_0_torch, {{.*}}, sizes=[n],
// CHECK-NEXT:    kernel.launch(@kernel_1_other,
// CHECK-NEXT:    kernel.launch(@kernel_0_torch, {{.*}}, sizes=[m],
// CHECK:       kernel.func(@kernel_0_torch)
// CHECK:       kernel.func(@kernel_1_other)
// CHECK-NOT:   kernel.func
!i = !kernel.scalar<i64>
!out = !torch.tensor<[2], i64>
func.func @main(%x: !torch.tensor<[n, m], f32>) {
  %a = kernel.launch(@torch, [], strides=[[1]], sizes=[n], programs=1) : !out
  %b = kernel.launch(@other, [], strides=[[1]], sizes=[n], programs=1) : !out
  %c = kernel.launch(@twin, [], strides=[[1]], sizes=[m], programs=1) : !out
  func.return
}
kernel.func(@other) {
^entry(%out: !kernel.buffer<i64>, %n: !i):
  kernel.store(%n, %out, offset=1)
}
kernel.func(@twin) {
^entry(%to: !kernel.buffer<i64>, %m: !i):
  kernel.store(%m, %to)
}
kernel.func(@torch) {
^entry(%out: !kernel.buffer<i64>, %n: !i):
  kernel.store(%n, %out)
}
kernel.func(@unused) {
^entry(%out: !kernel.buffer<i64>):
  %program = kernel.program() : !i
}
