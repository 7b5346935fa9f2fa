// RUN: ascir-opt %s --fuse-kernels --target=cpu | filecheck %s

!x = !torch.tensor<[4, 8], f32>

// A call is cheap here and each kernel must be built, so unrelated operations share no launch.
// CHECK-LABEL: func.func @unrelated(
// CHECK-NEXT:    torch.aten.neg(%x)
// CHECK-NEXT:    torch.aten.exp(%y)
func.func @unrelated(%x: !x, %y: !x) -> (!x, !x) {
  %first = torch.aten.neg(%x) : !x
  %second = torch.aten.exp(%y) : !x
  func.return %first, %second : !x, !x
}

// ATen's sine is faster than C's, so the kernel starts after it.
// CHECK-LABEL: func.func @slow_function(
// CHECK-NEXT:    %[[SINE:.*]] = torch.aten.sin(%x)
// CHECK-NEXT:    %[[R:.*]] = kernel.launch(@{{\w+}}, [%[[SINE]]],
// CHECK:         func.return %[[R]]
func.func @slow_function(%x: !x) -> !x {
  %sine = torch.aten.sin(%x) : !x
  %negated = torch.aten.neg(%sine) : !x
  %r = torch.aten.exp(%negated) : !x
  func.return %r : !x
}
