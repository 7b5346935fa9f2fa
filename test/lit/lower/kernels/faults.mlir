// RUN: ascir-opt %s --flag-faults | ascir-opt | filecheck %s
// RUN: ascir-opt %s --flag-faults --flag-faults | filecheck %s
// RUN: ascir-opt %s --flag-faults --target=cpu --verify-unchanged

// The last target's kernels raise by themselves.

!i = !kernel.scalar<i64>
!ids = !torch.tensor<[batch], i64>

// The index is clamped. Its loop carries whether that changed one, and each program stores that.
// The number of programs becomes a constant, since it is the number of flags.
// CHECK-LABEL: func.func @bad(
// CHECK-NEXT:    %r, %flags = kernel.launch(@may_be_bad, {{.*}}, flags=true, sizes=[batch], programs=40) : {{.*}}, !torch.tensor<[40], i64>
// CHECK:         %[[FAULT:.*]] = kernel.for({{.*}}, carry=[
// CHECK:         %[[LOW:.*]] = kernel.maximum(%id, 0)
// CHECK-NEXT:    %inside = kernel.minimum(%[[LOW]], 19)
// CHECK-NEXT:    %[[CHANGE:.*]] = kernel.xor(%id, %inside)
// CHECK-NEXT:    %[[NEXT:.*]] = kernel.or(%fault, %[[CHANGE]])
// CHECK:         kernel.yield([%[[NEXT]]])
// CHECK:         kernel.ne(%[[FAULT]], 0)
// CHECK:         kernel.store(%{{\w+}}, %flags, offset=%program)
func.func @bad(%ids: !ids) -> !ids {
  %r = kernel.launch(@may_be_bad, [%ids], strides=[[1], [1]], sizes=[batch], programs=min(40, batch)) : !ids
  func.return %r : !ids
}
kernel.func(@may_be_bad) {
^entry(%in: !kernel.buffer<i64>, %out: !kernel.buffer<i64>, %n: !i):
  kernel.for(0, %n) {
  ^body(%at: !i):
    %id = kernel.load(%in, offset=%at) : !i
    %inside = kernel.checked(%id, 0, 20) : !i
    kernel.store(%inside, %out, offset=%at)
  }
}

// A quiet check only clamps.
// CHECK-LABEL: func.func @good(
// CHECK-NOT:     flags
// CHECK:         %inside = kernel.minimum(
// CHECK-NEXT:    kernel.store(%inside, %out)
// CHECK-NEXT:  }
func.func @good(%ids: !ids) -> !ids {
  %r = kernel.launch(@is_good, [%ids], strides=[[1], [1]], programs=1) : !ids
  func.return %r : !ids
}
kernel.func(@is_good) {
^entry(%in: !kernel.buffer<i64>, %out: !kernel.buffer<i64>):
  %id = kernel.load(%in) : !i
  %inside = kernel.checked(%id, 0, 20, quiet=true) : !i
  kernel.store(%inside, %out)
}
