// RUN: ascir-opt %s --tile-kernels | filecheck %s --check-prefixes=CHECK,NPU
// RUN: ascir-opt %s --tile-kernels --target=cpu | filecheck %s --check-prefixes=CHECK,CPU
// RUN: ascir-opt %s --tile-kernels --target=cuda | filecheck %s --check-prefixes=CHECK,GPU
// RUN: ascir-opt %s --tile-kernels --target=ascend310p --verify-unchanged

// The last target has no kernel compiler, so nothing is tiled for it.

// A small segment is one tile. Only Ascend takes a width that is no power of two.
// CHECK-LABEL: func.func @small(
// CHECK:         kernel.segment(rows=[4], width=24,
// NPU-SAME:        tile=[4, 24])
// CPU-SAME:        tile=[4, 32])
// GPU-SAME:        tile=[4, 32])
func.func @small(%x: !torch.tensor<[4, 24], f32>) -> !torch.tensor<[4, 24], f32> {
  %r = kernel.launch(@small_kernel, [%x], strides=[[24, 1], [24, 1]]) : !torch.tensor<[4, 24], f32>
  func.return %r : !torch.tensor<[4, 24], f32>
}
kernel.func(@small_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=24) {
    %row = kernel.load(%from, strides=[24, 1]) : !kernel.row<24, f32>
    kernel.store(%row, %to, strides=[24, 1])
  }
}

// A tile has as many whole rows as the on-chip buffer, or the target's limit, allows.
// CHECK-LABEL: func.func @many_rows(
// CHECK:         kernel.segment(rows=[batch], width=256,
// NPU-SAME:        tile=[16, 256])
// CPU-SAME:        tile=[8, 256])
// GPU-SAME:        tile=[4, 256])
func.func @many_rows(%x: !torch.tensor<[batch, 256], f32>) -> !torch.tensor<[batch, 256], f32> {
  %r = kernel.launch(@many_rows_kernel, [%x], strides=[[256, 1], [256, 1]]) : !torch.tensor<[batch, 256], f32>
  func.return %r : !torch.tensor<[batch, 256], f32>
}
kernel.func(@many_rows_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=256) {
    %row = kernel.load(%from, strides=[256, 1]) : !kernel.row<256, f32>
    kernel.store(%row, %to, strides=[256, 1])
  }
}

// It has fewer, if otherwise some of the 40 vector cores would be idle.
// CHECK-LABEL: func.func @few_rows(
// CHECK:         kernel.segment(rows=[512], width=256,
// NPU-SAME:        tile=[8, 256])
// CPU-SAME:        tile=[8, 256])
// GPU-SAME:        tile=[4, 256])
func.func @few_rows(%x: !torch.tensor<[512, 256], f32>) -> !torch.tensor<[512, 256], f32> {
  %r = kernel.launch(@few_rows_kernel, [%x], strides=[[256, 1], [256, 1]]) : !torch.tensor<[512, 256], f32>
  func.return %r : !torch.tensor<[512, 256], f32>
}
kernel.func(@few_rows_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[512], width=256) {
    %row = kernel.load(%from, strides=[256, 1]) : !kernel.row<256, f32>
    kernel.store(%row, %to, strides=[256, 1])
  }
}

// A long row is cut. On Ascend a tile that divides it is preferred, since that needs no mask.
// CHECK-LABEL: func.func @long_row(
// CHECK:         kernel.segment(rows=[1], width=768000,
// NPU-SAME:        tile=[1, 3840])
// CPU-SAME:        tile=[1, 2048])
// GPU-SAME:        tile=[1, 1024])
func.func @long_row(%x: !torch.tensor<[768000], f32>) -> !torch.tensor<[768000], f32> {
  %r = kernel.launch(@long_row_kernel, [%x], strides=[[1], [1]]) : !torch.tensor<[768000], f32>
  func.return %r : !torch.tensor<[768000], f32>
}
kernel.func(@long_row_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[1], width=768000) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<768000, f32>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// Offsets inside a tile have 32 bits, so it cannot span rows that lie this far apart.
// CHECK-LABEL: func.func @distant_rows(
// CHECK:         kernel.segment(rows=[4], width=8, tile=[1, 8])
func.func @distant_rows(%x: !torch.tensor<[4, 2147483648], f32>) -> !torch.tensor<[4, 8], f32> {
  %r = kernel.launch(@distant_rows_kernel, [%x], strides=[[2147483648, 1], [8, 1]]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
kernel.func(@distant_rows_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %row = kernel.load(%from, strides=[2147483648, 1]) : !kernel.row<8, f32>
    kernel.store(%row, %to, strides=[8, 1])
  }
}

// Ascend tiles the axis along which its transfers are longest.
// CHECK-LABEL: func.func @choice_of_axis(
// NPU:           kernel.segment(rows=[2, 512], width=8, tile=[256, 8])
// NPU-NEXT:      kernel.load({{.*}}, strides=[4096, 8, 1])
// CPU:           kernel.segment(rows=[512, 2], width=8, tile=[2, 8])
// GPU:           kernel.segment(rows=[512, 2], width=8, tile=[2, 8])
func.func @choice_of_axis(%x: !torch.tensor<[512, 2, 8], f32>) -> !torch.tensor<[512, 2, 8], f32> {
  %r = kernel.launch(@choice_of_axis_kernel, [%x], strides=[[8, 4096, 1], [8, 4096, 1]]) : !torch.tensor<[512, 2, 8], f32>
  func.return %r : !torch.tensor<[512, 2, 8], f32>
}
kernel.func(@choice_of_axis_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[512, 2], width=8) {
    %row = kernel.load(%from, strides=[8, 4096, 1]) : !kernel.row<8, f32>
    kernel.store(%row, %to, strides=[8, 4096, 1])
  }
}

// Triton reads each id as a scalar, so a tile with a lookup has one row.
// CHECK-LABEL: func.func @lookup(
// CHECK:         kernel.segment(rows=[4], width=8,
// NPU-SAME:        tile=[1, 8])
// CPU-SAME:        tile=[4, 8])
// GPU-SAME:        tile=[1, 8])
func.func @lookup(%ids: !torch.tensor<[4], i64>, %table: !torch.tensor<[32, 8], f32>) -> !torch.tensor<[4, 8], f32> {
  %r = kernel.launch(@lookup_kernel, [%ids, %table], strides=[[1], [8, 1], [8, 1]]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
kernel.func(@lookup_kernel) {
^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    %row = kernel.lookup(%id, %from, strides=[0, 1], scale=8, limit=32) : !kernel.row<8, f32>
    kernel.store(%row, %to, strides=[8, 1])
  }
}
