// RUN: ascir-opt %s --tile-kernels | filecheck %s --check-prefixes=CHECK,TRITON
// RUN: ascir-opt %s --tile-kernels --target=cpu | filecheck %s --check-prefixes=CHECK,C

!x = !torch.tensor<[4, 64], f32>

// Three segments that differ only in offsets and width are one loop over a table.
// CHECK-LABEL: func.func @three_segments(
// CHECK:         kernel.segment(rows=[4], width=[[WIDTH:\w+]], variables=["[[FROM:\w+]]", "[[TO:\w+]]", "[[WIDTH]]"],
// CHECK-SAME:      table={{\[}}[40, 0, 3], [3, 3, 5], [17, 8, 7]], tile=[4, 8])
// CHECK-NEXT:    %[[ROW:.*]] = kernel.load({{.*}}, offset=[[FROM]], strides=[64, 1])
// CHECK-NEXT:    kernel.store(%[[ROW]], {{.*}}, offset=[[TO]], strides=[15, 1])
// CHECK-NOT:     kernel.segment
func.func @three_segments(%x: !x) -> !torch.tensor<[4, 15], f32> {
  %r = kernel.launch(@three_segments_kernel, [%x], strides=[[64, 1], [15, 1]]) : !torch.tensor<[4, 15], f32>
  func.return %r : !torch.tensor<[4, 15], f32>
}
kernel.func(@three_segments_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=3) {
    %a = kernel.load(%from, offset=40, strides=[64, 1]) : !kernel.row<3, f32>
    kernel.store(%a, %to, strides=[15, 1])
  }
  kernel.segment(rows=[4], width=5) {
    %b = kernel.load(%from, offset=3, strides=[64, 1]) : !kernel.row<5, f32>
    kernel.store(%b, %to, offset=3, strides=[15, 1])
  }
  kernel.segment(rows=[4], width=7) {
    %c = kernel.load(%from, offset=17, strides=[64, 1]) : !kernel.row<7, f32>
    kernel.store(%c, %to, offset=8, strides=[15, 1])
  }
}

// Two are too few.
// CHECK-LABEL: func.func @two_segments(
// CHECK:         kernel.segment(rows=[4], width=3, tile=
// CHECK:         kernel.segment(rows=[4], width=5, tile=
func.func @two_segments(%x: !x) -> !torch.tensor<[4, 8], f32> {
  %r = kernel.launch(@two_segments_kernel, [%x], strides=[[64, 1], [8, 1]]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
kernel.func(@two_segments_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=3) {
    %a = kernel.load(%from, offset=40, strides=[64, 1]) : !kernel.row<3, f32>
    kernel.store(%a, %to, strides=[8, 1])
  }
  kernel.segment(rows=[4], width=5) {
    %b = kernel.load(%from, offset=3, strides=[64, 1]) : !kernel.row<5, f32>
    kernel.store(%b, %to, offset=3, strides=[8, 1])
  }
}

// Four like terms of a sum are a loop too, but a C compiler vectorises them better unrolled.
// CHECK-LABEL: func.func @four_terms(
// CHECK:         %[[START:.*]] = kernel.load(
// TRITON-NEXT:   %[[SUM:.*]] = kernel.accumulate(%[[START]], variables=["[[FROM:\w+]]"], table={{\[}}[8], [16], [24], [32]])
// TRITON-NEXT:   %[[TERM:.*]] = kernel.load({{.*}}, offset=[[FROM]],
// TRITON-NEXT:   kernel.yield(%[[TERM]])
// TRITON:        kernel.store(%[[SUM]],
// C-COUNT-4:     kernel.add(
func.func @four_terms(%x: !x) -> !torch.tensor<[4, 8], f32> {
  %r = kernel.launch(@four_terms_kernel, [%x], strides=[[64, 1], [8, 1]]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
kernel.func(@four_terms_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %x0 = kernel.load(%from, strides=[64, 1]) : !kernel.row<8, f32>
    %x1 = kernel.load(%from, offset=8, strides=[64, 1]) : !kernel.row<8, f32>
    %x2 = kernel.load(%from, offset=16, strides=[64, 1]) : !kernel.row<8, f32>
    %x3 = kernel.load(%from, offset=24, strides=[64, 1]) : !kernel.row<8, f32>
    %x4 = kernel.load(%from, offset=32, strides=[64, 1]) : !kernel.row<8, f32>
    %sum1 = kernel.add(%x0, %x1) : !kernel.row<8, f32>
    %sum2 = kernel.add(%sum1, %x2) : !kernel.row<8, f32>
    %sum3 = kernel.add(%sum2, %x3) : !kernel.row<8, f32>
    %sum4 = kernel.add(%sum3, %x4) : !kernel.row<8, f32>
    kernel.store(%sum4, %to, strides=[8, 1])
  }
}

// Three are too few.
// CHECK-LABEL: func.func @three_terms(
// CHECK-COUNT-3: kernel.add(
func.func @three_terms(%x: !x) -> !torch.tensor<[4, 8], f32> {
  %r = kernel.launch(@three_terms_kernel, [%x], strides=[[64, 1], [8, 1]]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
kernel.func(@three_terms_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %x0 = kernel.load(%from, strides=[64, 1]) : !kernel.row<8, f32>
    %x1 = kernel.load(%from, offset=8, strides=[64, 1]) : !kernel.row<8, f32>
    %x2 = kernel.load(%from, offset=16, strides=[64, 1]) : !kernel.row<8, f32>
    %x3 = kernel.load(%from, offset=24, strides=[64, 1]) : !kernel.row<8, f32>
    %sum1 = kernel.add(%x0, %x1) : !kernel.row<8, f32>
    %sum2 = kernel.add(%sum1, %x2) : !kernel.row<8, f32>
    %sum3 = kernel.add(%sum2, %x3) : !kernel.row<8, f32>
    kernel.store(%sum3, %to, strides=[8, 1])
  }
}
