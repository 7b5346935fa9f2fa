// RUN: ascir-opt %s --fuse-rms-norm | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!row = !torch.tensor<[batch, 1], f16>
!wide = !torch.tensor<[batch, 64], f32>
!wide_row = !torch.tensor<[batch, 1], f32>
!w = !torch.tensor<[64], f16>
!cube = !torch.tensor<[2, 8, 8], f16>

// Llama's spelling: the statistics are in f32, and the weight comes after the cast back.
// CHECK-LABEL: func.func @llama(
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, weight=%w, eps=1.0e-06, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @llama(%x: !x, %w: !w) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide
  %squares = torch.aten.pow.Tensor_Scalar(%wide, 2) : !wide
  %mean = torch.aten.mean.dim(%squares, [1], true) : !wide_row
  %padded = torch.aten.add.Tensor(%mean, 1.0e-06) : !wide_row
  %scale = torch.aten.rsqrt(%padded) : !wide_row
  %normed = torch.aten.mul.Tensor(%wide, %scale) : !wide
  %narrow = torch.aten._to_copy(%normed, dtype=f16) : !x
  %r = torch.aten.mul.Tensor(%w, %narrow) : !x
  func.return %r : !x
}

// Without a weight, the match ends at the normalised rows.
// CHECK-LABEL: func.func @no_weight(
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @no_weight(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}

// The arithmetic is matched as a polynomial, so a sum over 64 and a division by a root do too.
// CHECK-LABEL: func.func @sum_and_division(
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, weight=%w, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @sum_and_division(%x: !x, %w: !w) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %sum = torch.aten.sum.dim_IntList(%squares, [1], true) : !row
  %mean = torch.aten.div.Tensor(%sum, 64) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %root = torch.aten.sqrt(%padded) : !row
  %weighted = torch.aten.mul.Tensor(%w, %x) : !x
  %r = torch.aten.div.Tensor(%weighted, %root) : !x
  func.return %r : !x
}

// torch's own operator, with its weight.
// CHECK-LABEL: func.func @called(
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, weight=%w, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @called(%x: !x, %w: !w) -> !x {
  %r = torch.aten.rms_norm(%x, [64], %w, 0.1) : !x
  func.return %r : !x
}

// Gemma's `1 + w` after a bare call is the weight. The default eps is that of f32.
// CHECK-LABEL: func.func @called_then_weighted(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.add.Tensor(%w, 1)
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, weight=%[[W]], eps=1.1920928955078125e-07, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @called_then_weighted(%x: !x, %w: !w) -> !x {
  %normed = torch.aten.rms_norm(%x, [64]) : !x
  %gain = torch.aten.add.Tensor(%w, 1) : !w
  %r = torch.aten.mul.Tensor(%normed, %gain) : !x
  func.return %r : !x
}

// Leading axes of size 1 are dropped from the weight.
// CHECK-LABEL: func.func @weight_of_rank_2(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.reshape(%w, [64])
// CHECK-NEXT:  %[[R:.*]] = npu.rms_norm(%x, weight=%[[W]],
// CHECK-NEXT:  func.return %[[R]]
func.func @weight_of_rank_2(%x: !x, %w: !torch.tensor<[1, 64], f16>) -> !x {
  %normed = torch.aten.rms_norm(%x, [64]) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !x
  func.return %r : !x
}

// Several normalised axes are flattened into one.
// CHECK-LABEL: func.func @two_axes(
// CHECK-DAG:   %[[X:.*]] = torch.aten.reshape(%x, [2, 64])
// CHECK-DAG:   %[[W:.*]] = torch.aten.reshape(%w, [64])
// CHECK:       %[[N:.*]] = npu.rms_norm(%[[X]], weight=%[[W]],
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[N]], [2, 8, 8])
// CHECK-NEXT:  func.return %[[R]]
func.func @two_axes(%x: !cube, %w: !torch.tensor<[8, 8], f16>) -> !cube {
  %normed = torch.aten.rms_norm(%x, [8, 8]) : !cube
  %r = torch.aten.mul.Tensor(%normed, %w) : !cube
  func.return %r : !cube
}

// A factor that covers only one of the two axes is no weight, and stays outside.
// CHECK-LABEL: func.func @factor_of_too_few_axes(
// CHECK:       %[[N:.*]] = npu.rms_norm(%{{\w+}}, eps=
// CHECK-NEXT:  %[[CUBE:.*]] = torch.aten.reshape(%[[N]], [2, 8, 8])
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[CUBE]], %w)
func.func @factor_of_too_few_axes(%x: !cube, %w: !torch.tensor<[8], f16>) -> !cube {
  %normed = torch.aten.rms_norm(%x, [8, 8]) : !cube
  %r = torch.aten.mul.Tensor(%normed, %w) : !cube
  func.return %r : !cube
}

// So does a factor that differs from row to row.
// CHECK-LABEL: func.func @factor_for_each_element(
// CHECK-NEXT:  %[[N:.*]] = npu.rms_norm(%x, eps=
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[N]], %w)
func.func @factor_for_each_element(%x: !x, %w: !x) -> !x {
  %normed = torch.aten.rms_norm(%x, [64]) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !x
  func.return %r : !x
}
