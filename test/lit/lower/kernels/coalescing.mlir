// RUN: ascir-opt %s --fuse-kernels --tile-kernels | ascir-opt | filecheck %s
// RUN: ascir-opt %s --fuse-kernels --tile-kernels --target=cuda | filecheck %s --check-prefix=GPU

// Only Ascend, where short transfers are slow, takes rows apart on the chip.
// GPU:     tile=
// GPU-NOT: kernel.{{slice|concat|alternate|interleave|repeat}}

!x = !torch.tensor<[1, 4, 2, 32], f32>
!table = !torch.tensor<[1, 4, 1, 32], f32>

// RoPE's halves come from one load of the row, and leave in one store.
// CHECK-LABEL: func.func @halves(
// CHECK:         %[[X:.*]] = kernel.load({{.*}}, 1]) : !kernel.row<32, f32>
// CHECK-NEXT:    kernel.slice(%[[X]], start=0) : !kernel.row<16, f32>
// CHECK:         kernel.slice(%[[X]], start=16) : !kernel.row<16, f32>
// CHECK:         %[[ROW:.*]] = kernel.concat({{.*}}) : !kernel.row<32, f32>
// CHECK-NEXT:    kernel.store(%[[ROW]],
// CHECK-NOT:     kernel.store
func.func @halves(%x: !x, %cos: !table, %sin: !table) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %r = npu.rotary(%negated, %cos, %sin, dtype=f32) : !x
  func.return %r : !x
}

// So do its pairs.
// CHECK-LABEL: func.func @pairs(
// CHECK:         %[[X:.*]] = kernel.load({{.*}}, 1]) : !kernel.row<32, f32>
// CHECK-NEXT:    kernel.alternate(%[[X]], start=0) : !kernel.row<16, f32>
// CHECK:         kernel.alternate(%[[X]], start=1) : !kernel.row<16, f32>
// CHECK:         %[[ROW:.*]] = kernel.interleave({{.*}}) : !kernel.row<32, f32>
// CHECK-NEXT:    kernel.store(%[[ROW]],
// CHECK-NOT:     kernel.store
func.func @pairs(%x: !x, %cos: !table, %sin: !table) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %r = npu.rotary(%negated, %cos, %sin, interleaved=true, dtype=f32) : !x
  func.return %r : !x
}

// Halves of 512 bytes are long enough to move on their own.
// CHECK-LABEL: func.func @long_halves(
// CHECK:         kernel.segment({{.*}}, width=128, tile=
// CHECK-NOT:     kernel.slice
// CHECK-COUNT-2: kernel.store(
func.func @long_halves(%x: !torch.tensor<[1, 4, 2, 256], f32>, %cos: !torch.tensor<[1, 4, 1, 256], f32>, %sin: !torch.tensor<[1, 4, 1, 256], f32>) -> !torch.tensor<[1, 4, 2, 256], f32> {
  %negated = torch.aten.neg(%x) : !torch.tensor<[1, 4, 2, 256], f32>
  %r = npu.rotary(%negated, %cos, %sin, dtype=f32) : !torch.tensor<[1, 4, 2, 256], f32>
  func.return %r : !torch.tensor<[1, 4, 2, 256], f32>
}

// The vector unit takes a part of a row only from a multiple of 8 lanes.
// CHECK-LABEL: func.func @unaligned_halves(
// CHECK:         kernel.segment({{.*}}, width=6, tile=
// CHECK-NOT:     kernel.slice
// CHECK-COUNT-2: kernel.store(
func.func @unaligned_halves(%x: !torch.tensor<[1, 4, 2, 12], f32>, %cos: !torch.tensor<[1, 4, 1, 12], f32>, %sin: !torch.tensor<[1, 4, 1, 12], f32>) -> !torch.tensor<[1, 4, 2, 12], f32> {
  %negated = torch.aten.neg(%x) : !torch.tensor<[1, 4, 2, 12], f32>
  %r = npu.rotary(%negated, %cos, %sin, dtype=f32) : !torch.tensor<[1, 4, 2, 12], f32>
  func.return %r : !torch.tensor<[1, 4, 2, 12], f32>
}

// After a norm over all heads, the row is the token's, and the tables are repeated for each head.
// CHECK-LABEL: func.func @norm_of_all_heads(
// CHECK:         kernel.segment(rows=[4], width=64,
// CHECK:         kernel.mean(
// CHECK-COUNT-4: kernel.repeat({{.*}}) : !kernel.row<32, f32>
// CHECK:         kernel.interleave({{.*}}) : !kernel.row<64, f32>
func.func @norm_of_all_heads(%x: !torch.tensor<[1, 4, 64], f32>, %cos: !table, %sin: !table) -> !x {
  %normed = npu.rms_norm(%x, eps=0.1, dtype=f32) : !torch.tensor<[1, 4, 64], f32>
  %heads = torch.aten.reshape(%normed, [1, 4, 2, 32]) : !x
  %r = npu.rotary(%heads, %cos, %sin, interleaved=true, dtype=f32) : !x
  func.return %r : !x
}

// Short neighbouring parts of a row are stored together.
// CHECK-LABEL: func.func @short_parts(
// CHECK:         kernel.segment(rows=[4], width=24,
// CHECK:         %[[LEFT:.*]] = kernel.exp(
// CHECK-NEXT:    %[[RIGHT:.*]] = kernel.load(
// CHECK-NEXT:    %[[ROW:.*]] = kernel.concat(%[[LEFT]], %[[RIGHT]])
// CHECK-NEXT:    kernel.store(%[[ROW]],
func.func @short_parts(%x: !torch.tensor<[4, 8], f32>, %y: !torch.tensor<[4, 16], f32>) -> !torch.tensor<[4, 24], f32> {
  %a = torch.aten.exp(%x) : !torch.tensor<[4, 8], f32>
  %r = torch.aten.cat([%a, %y], 1) : !torch.tensor<[4, 24], f32>
  func.return %r : !torch.tensor<[4, 24], f32>
}

// Every other element is taken from a dense row.
// CHECK-LABEL: func.func @even_columns(
// CHECK:         %[[X:.*]] = kernel.load({{.*}}, strides=[0, 1]) : !kernel.row<96, f32>
// CHECK-NEXT:    kernel.alternate(%[[X]], start=0)
func.func @even_columns(%x: !torch.tensor<[3, 32], f32>) -> !torch.tensor<[3, 16], f32> {
  %even = torch.aten.slice.Tensor(%x, dim=1, step=2) : !torch.tensor<[3, 16], f32>
  %a = torch.aten.exp(%even) : !torch.tensor<[3, 16], f32>
  %r = torch.aten.relu(%a) : !torch.tensor<[3, 16], f32>
  func.return %r : !torch.tensor<[3, 16], f32>
}

// Here that row would end one element past the buffer.
// CHECK-LABEL: func.func @even_columns_to_the_end(
// CHECK:         kernel.load({{.*}}, strides=[31, 2]) : !kernel.row<16, f32>
func.func @even_columns_to_the_end(%x: !torch.tensor<[3, 31], f32>) -> !torch.tensor<[3, 16], f32> {
  %even = torch.aten.slice.Tensor(%x, dim=1, step=2) : !torch.tensor<[3, 16], f32>
  %a = torch.aten.exp(%even) : !torch.tensor<[3, 16], f32>
  %r = torch.aten.relu(%a) : !torch.tensor<[3, 16], f32>
  func.return %r : !torch.tensor<[3, 16], f32>
}

// The zeros that pad one output get a segment of their own, so the other's pairs are still one load.
// CHECK-LABEL: func.func @beside_a_padding(
// CHECK:         kernel.alternate(
// CHECK:         kernel.constant(0.0)
func.func @beside_a_padding(%x: !torch.tensor<[64, 128], f32>, %v: !torch.tensor<[64, 64], f32>)
    -> (!torch.tensor<[64, 128], f32>, !torch.tensor<[64, 128], f32>) {
  %even = torch.aten.slice.Tensor(%x, dim=1, start=0, end=127, step=2) : !torch.tensor<[64, 64], f32>
  %odd = torch.aten.slice.Tensor(%x, dim=1, start=1, end=128, step=2) : !torch.tensor<[64, 64], f32>
  %sum = torch.aten.add.Tensor(%even, %odd) : !torch.tensor<[64, 64], f32>
  %joined = torch.aten.cat([%v, %sum], 1) : !torch.tensor<[64, 128], f32>
  %zeros = torch.aten.full([64, 64], 0.0, dtype=f32, device=device) : !torch.tensor<[64, 64], f32>
  %padded = torch.aten.cat([%v, %zeros], 1) : !torch.tensor<[64, 128], f32>
  func.return %joined, %padded : !torch.tensor<[64, 128], f32>, !torch.tensor<[64, 128], f32>
}
