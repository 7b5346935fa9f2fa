// RUN: ascir-opt %s --scalarize-tiles --target=cpu | ascir-opt | filecheck %s
// RUN: ascir-opt %s --scalarize-tiles --verify-unchanged

!i = !kernel.scalar<i64>
!row = !kernel.tile<1, 8, f32>
!x = !torch.tensor<[8, 8], f32>

// A chain of lane-wise operations is one loop, which ends at the bound and keeps no tile.
// CHECK-LABEL: kernel.func(@chain)
// CHECK-NOT:     kernel.alloc
// CHECK:         kernel.for(0, %{{\w+}}, simd=true)
// CHECK-NEXT:    (%lane:
// CHECK-NEXT:    kernel.load(%in, offset=%lane)
// CHECK-NEXT:    kernel.mul(
// CHECK-NEXT:    kernel.exp(
// CHECK-NEXT:    kernel.store(%{{\w+}}, %out, offset=%lane)
kernel.func(@chain) {
^entry(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  %count = kernel.constant(5) : !kernel.scalar<i32>
  %a = kernel.load(%in, strides=[0, 1], bounds=[none, %count]) : !row
  %b = kernel.mul(%a, %a) : !row
  %c = kernel.exp(%b) : !row
  kernel.store(%c, %out, strides=[0, 1], bounds=[none, %count])
}

// A carried tile is one array, which is updated in place.
// CHECK-LABEL: kernel.func(@carried)
// CHECK:         %total = kernel.alloc(8)
// CHECK-NOT:     kernel.alloc
// CHECK:         kernel.load(%total, offset=%[[LANE:\w+]])
// CHECK:         %[[SUM:.*]] = kernel.add(%{{.*}}) : !kernel.scalar<f32>
// CHECK-NEXT:    kernel.store(%[[SUM]], %total, offset=%[[LANE]])
kernel.func(@carried) {
^entry(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  %zeros = kernel.constant(0.0) : !row
  %last = kernel.for(0, 64, step=8, carry=[%zeros]) {
  ^body(%at: !i, %total: !row):
    %a = kernel.load(%in, offset=%at, strides=[0, 1]) : !row
    %next = kernel.add(%total, %a) : !row
    kernel.yield([%next])
  } : !row
  kernel.store(%last, %out, strides=[0, 1])
}

// A tile with two users is computed once, and its sum is taken in double.
// CHECK-LABEL: kernel.func(@shared)
// CHECK:         %raised = kernel.alloc(8)
// CHECK:         kernel.exp(
// CHECK:         simd=true, reduction="sum")
// CHECK-NEXT:    !kernel.scalar<f64>
// CHECK-NOT:     kernel.exp
kernel.func(@shared) {
^entry(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  %a = kernel.load(%in, strides=[0, 1]) : !row
  %raised = kernel.exp(%a) : !row
  %sum = kernel.sum(%raised) : !kernel.tile<1, 1, f32>
  %share = kernel.div(%raised, %sum) : !row
  kernel.store(%share, %out, strides=[0, 1])
}

// Where a selection defines the lanes past a bound, those are not read.
// CHECK-LABEL: kernel.func(@filled)
// CHECK:         kernel.for(0, 8, simd=true)
// CHECK:         kernel.if(
// CHECK:         kernel.load(%in,
kernel.func(@filled) {
^entry(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  %count = kernel.constant(5) : !kernel.scalar<i32>
  %zeros = kernel.constant(0.0) : !row
  %lanes = kernel.arange() : !kernel.tile<1, 8, i32>
  %exists = kernel.lt(%lanes, %count) : !kernel.tile<1, 8, bool>
  %a = kernel.load(%in, strides=[0, 1], bounds=[none, %count]) : !row
  %b = kernel.select(%exists, %a, %zeros) : !row
  kernel.store(%b, %out, strides=[0, 1])
}

func.func @main(%x: !x) {
  %a = kernel.launch(@chain, [%x], strides=[[8, 1], [8, 1]], programs=1) : !x
  %b = kernel.launch(@carried, [%x], strides=[[8, 1], [8, 1]], programs=1) : !x
  %c = kernel.launch(@shared, [%x], strides=[[8, 1], [8, 1]], programs=1) : !x
  %d = kernel.launch(@filled, [%x], strides=[[8, 1], [8, 1]], programs=1) : !x
  func.return
}
