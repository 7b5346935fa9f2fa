// RUN: ascir-opt %s --fuse-rms-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>
!wide = !torch.tensor<[8, 8], f32>
!wide_row = !torch.tensor<[8, 1], f32>
!column = !torch.tensor<[1, 8], f16>
!double = !torch.tensor<[8, 8], f64>

// Each column is normalised, not each row.
func.func @first_axis(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [0], true) : !column
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !column
  %scale = torch.aten.rsqrt(%padded) : !column
  // expected-remark @below {{missed rms_norm: the mean is not over the last axis}}
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}

// The sum of the squares is not divided by their number.
func.func @sum_of_squares(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %sum = torch.aten.sum.dim_IntList(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%sum, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed rms_norm: the squares are not averaged}}
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}

// The scale passes through f16, and the fused operation would not round there.
func.func @rounded_scale(%x: !wide) -> !wide {
  %squares = torch.aten.mul.Tensor(%x, %x) : !wide
  %mean = torch.aten.mean.dim(%squares, [1], true) : !wide_row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !wide_row
  %scale = torch.aten.rsqrt(%padded) : !wide_row
  %rounded = torch.aten._to_copy(%scale, dtype=f16) : !row
  %back = torch.aten._to_copy(%rounded, dtype=f32) : !wide_row
  // expected-remark @below {{missed rms_norm: a cast rounds to f16 on the way}}
  %r = torch.aten.mul.Tensor(%x, %back) : !wide
  func.return %r : !wide
}

// The model asks for f64, and the fused operation computes in f32.
func.func @computed_in_f64(%x: !x) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f64) : !double
  // expected-remark @below {{missed rms_norm: a dtype is not f16, bf16 or f32}}
  %normed = torch.aten.rms_norm(%wide, [8]) : !double
  // expected-remark @below {{missed rms_norm: it computes in f64 on the way}}
  %r = torch.aten._to_copy(%normed, dtype=f16) : !x
  func.return %r : !x
}

// The mean is returned too, so it would be computed twice.
func.func @mean_is_returned(%x: !x) -> (!x, !row) {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  // expected-remark @below {{missed rms_norm: aten.mean.dim has another user, func.return}}
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r, %mean : !x, !row
}

// The rest are other functions, so there is no remark.

// The eps is added to the root, not under it.
func.func @eps_outside_the_root(%x: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%x, %x) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %root = torch.aten.sqrt(%mean) : !row
  %padded = torch.aten.add.Tensor(%root, 0.1) : !row
  %r = torch.aten.div.Tensor(%x, %padded) : !x
  func.return %r : !x
}

// The squares are those of another tensor.
func.func @squares_of_another_tensor(%x: !x, %y: !x) -> !x {
  %squares = torch.aten.mul.Tensor(%y, %y) : !x
  %mean = torch.aten.mean.dim(%squares, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}

// The mean is of cubes.
func.func @cubes(%x: !x) -> !x {
  %cubes = torch.aten.pow.Tensor_Scalar(%x, 3) : !x
  %mean = torch.aten.mean.dim(%cubes, [1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %r = torch.aten.mul.Tensor(%x, %scale) : !x
  func.return %r : !x
}
