// RUN: ascir-opt %s --fuse-layer-norm | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>
!wide = !torch.tensor<[8, 8], f32>
!wide_row = !torch.tensor<[8, 1], f32>
!w = !torch.tensor<[8], f16>

// The variance is the mean of the centred squares, and a weight and a bias follow.
// CHECK-LABEL: func.func @weight_and_bias(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%x, [8], weight=%w, bias=%b, eps=0.1)
// CHECK-NEXT:  func.return %[[R]]
func.func @weight_and_bias(%x: !x, %w: !w, %b: !w) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %squares = torch.aten.pow.Tensor_Scalar(%centred, 2) : !x
  %variance = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %deviation = torch.aten.sqrt(%padded) : !row
  %normed = torch.aten.div.Tensor(%centred, %deviation) : !x
  %scaled = torch.aten.mul.Tensor(%w, %normed) : !x
  %r = torch.aten.add.Tensor(%scaled, %b) : !x
  func.return %r : !x
}

// The variance is `var(unbiased=False)`, and nothing follows.
// CHECK-LABEL: func.func @biased_variance(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1)
// CHECK-NEXT:  func.return %[[R]]
func.func @biased_variance(%x: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}

// The variance is `var(correction=0)`, and only a weight follows.
// CHECK-LABEL: func.func @no_correction(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%x, [8], weight=%w, eps=0.1)
// CHECK-NEXT:  func.return %[[R]]
func.func @no_correction(%x: !x, %w: !w) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.correction(%x, [1], correction=0, keepdim=true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !x
  func.return %r : !x
}

// Casts to f32 and back are looked through.
// CHECK-LABEL: func.func @statistics_in_f32(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1) : !torch.tensor<[8, 8], f16>
// CHECK-NEXT:  func.return %[[R]]
func.func @statistics_in_f32(%x: !x) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide
  %mean = torch.aten.mean.dim(%wide, [1], true) : !wide_row
  %centred = torch.aten.sub.Tensor(%wide, %mean) : !wide
  %variance = torch.aten.var.dim(%wide, [1], false, true) : !wide_row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !wide_row
  %scale = torch.aten.rsqrt(%padded) : !wide_row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !wide
  %r = torch.aten._to_copy(%normed, dtype=f16) : !x
  func.return %r : !x
}

// A factor that adds an axis to the result is no weight, and stays outside.
// CHECK-LABEL: func.func @factor_adds_an_axis(
// CHECK-NEXT:  %[[N:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1)
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[N]], %w)
func.func @factor_adds_an_axis(
    %x: !x, %w: !torch.tensor<[1, 1, 8], f16>
) -> !torch.tensor<[1, 8, 8], f16> {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !torch.tensor<[1, 8, 8], f16>
  func.return %r : !torch.tensor<[1, 8, 8], f16>
}

// A factor for each element is a modulation, which is left to --fuse-ada-layer-norm.
// CHECK-LABEL: func.func @modulation(
// CHECK-NEXT:  %[[N:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1)
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[N]], %w)
func.func @modulation(%x: !x, %w: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !x
  func.return %r : !x
}

// A factor of another dtype stays outside too.
// CHECK-LABEL: func.func @wider_factor(
// CHECK-NEXT:  %[[N:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1)
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[N]], %w)
func.func @wider_factor(%x: !x, %w: !torch.tensor<[8], f32>) -> !wide {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  %r = torch.aten.mul.Tensor(%normed, %w) : !wide
  func.return %r : !wide
}
