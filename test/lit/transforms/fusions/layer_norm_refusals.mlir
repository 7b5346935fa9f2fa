// RUN: ascir-opt %s --fuse-layer-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>
!wide = !torch.tensor<[8, 8], f32>
!wide_row = !torch.tensor<[8, 1], f32>
!column = !torch.tensor<[1, 8], f16>
!double = !torch.tensor<[8, 8], f64>

// `%x` is centred, but divided by the deviation of `%y`.
func.func @variance_of_another_tensor(%x: !x, %y: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%y, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed layer_norm: the variance is of another tensor}}
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}

// Both statistics are of the columns.
func.func @first_axis(%x: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [0], true) : !column
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [0], false, true) : !column
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !column
  %scale = torch.aten.rsqrt(%padded) : !column
  // expected-remark @below {{missed layer_norm: it is not over the last axis}}
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}

// Only the mean is of the columns.
func.func @mean_over_the_first_axis(%x: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [0], true) : !column
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed layer_norm: it is not over the last axis}}
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}

// The centred values pass through f16, and the call would not round there.
func.func @rounded_centring(%x: !wide) -> !wide {
  %mean = torch.aten.mean.dim(%x, [1], true) : !wide_row
  %difference = torch.aten.sub.Tensor(%x, %mean) : !wide
  %rounded = torch.aten._to_copy(%difference, dtype=f16) : !x
  %centred = torch.aten._to_copy(%rounded, dtype=f32) : !wide
  %squares = torch.aten.mul.Tensor(%centred, %centred) : !wide
  %variance = torch.aten.mean.dim(%squares, [1], true) : !wide_row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !wide_row
  %scale = torch.aten.rsqrt(%padded) : !wide_row
  // expected-remark @below {{missed layer_norm: it centres in f16}}
  %r = torch.aten.mul.Tensor(%centred, %scale) : !wide
  func.return %r : !wide
}

// The model centres in f64, and the call would do so in f32.
func.func @centring_in_f64(%x: !x) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f64) : !double
  %mean = torch.aten.mean.dim(%wide, [1], true) : !torch.tensor<[8, 1], f64>
  %difference = torch.aten.sub.Tensor(%wide, %mean) : !double
  %centred = torch.aten._to_copy(%difference, dtype=f16) : !x
  %squares = torch.aten.mul.Tensor(%centred, %centred) : !x
  %variance = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed layer_norm: it centres in f64}}
  %r = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %r : !x
}

// The rest are other functions, so there is no remark.

// The variance has Bessel's correction.
func.func @unbiased_variance(%x: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], true, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}

// The mean that is subtracted is that of another tensor.
func.func @mean_of_another_tensor(%x: !x, %y: !x) -> !x {
  %mean = torch.aten.mean.dim(%y, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  func.return %normed : !x
}
