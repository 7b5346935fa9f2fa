// RUN: ascir-opt %s --fuse-quantized | filecheck %s

// The spellings of `(levels - zero) * scale` that a weight is read through.

!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
!wq = !torch.tensor<[64, 32], i8>
!w = !torch.tensor<[64, 32], f16>

// `linear` has its weight transposed, and so are the levels and the scales.
// CHECK-LABEL: func.func @linear(
// CHECK-NEXT:  %[[W_PERMUTE:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT:  %[[SCALE_PERMUTE:.*]] = torch.aten.permute(%scale, [1, 0])
// CHECK-NEXT:  npu.weight_only_matmul(%x, %[[W_PERMUTE]], %[[SCALE_PERMUTE]])
func.func @linear(
    %x: !x, %w: !torch.tensor<[32, 64], i8>, %scale: !torch.tensor<[32, 1], f16>
) -> !y {
  %weight = torch.aten.mul.Tensor(%w, %scale) : !torch.tensor<[32, 64], f16>
  %r = torch.aten.linear(%x, %weight) : !y
  func.return %r : !y
}

// A zero point comes before the scale.
// CHECK-LABEL: func.func @zero_points(
// CHECK-NEXT:  %[[R:.*]] = npu.weight_only_matmul(%x, %w, %scale, zero=%zero)
// CHECK-NEXT:  func.return %[[R]]
func.func @zero_points(
    %x: !x, %w: !wq, %zero: !torch.tensor<[1, 32], f16>, %scale: !torch.tensor<[1, 32], f16>
) -> !y {
  %centred = torch.aten.sub.Tensor(%w, %zero) : !w
  %weight = torch.aten.mul.Tensor(%centred, %scale) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// A division is a scale, which is kept in f32 so that it loses nothing.
// CHECK-LABEL: func.func @divided(
// CHECK:       %[[RECIPROCAL:.*]] = torch.aten.reciprocal(%{{.*}})
// CHECK-NEXT:  npu.weight_only_matmul(%x, %w, %[[RECIPROCAL]])
func.func @divided(%x: !x, %w: !wq, %steps: !torch.tensor<[1, 32], f16>) -> !y {
  %weight = torch.aten.div.Tensor(%w, %steps) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// Groups of 32 rows, spelled by a reshape of the levels.
// CHECK-LABEL: func.func @groups_by_reshape(
// CHECK-NEXT:  %[[W_RESHAPE:.*]] = torch.aten.reshape(%w, [64, 32])
// CHECK-NEXT:  %[[SCALES_RESHAPE:.*]] = torch.aten.reshape(%scales, [2, 32])
// CHECK-NEXT:  %[[R:.*]] = npu.weight_only_matmul(%x, %[[W_RESHAPE]], %[[SCALES_RESHAPE]])
// CHECK-NEXT:  func.return %[[R]]
func.func @groups_by_reshape(
    %x: !x, %w: !torch.tensor<[2, 32, 32], i8>, %scales: !torch.tensor<[2, 1, 32], f16>
) -> !y {
  %grouped = torch.aten.mul.Tensor(%w, %scales) : !torch.tensor<[2, 32, 32], f16>
  %weight = torch.aten.reshape(%grouped, [64, 32]) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// The same groups, spelled by a repeat of the scales.
// CHECK-LABEL: func.func @groups_by_repeat(
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%scales, [2, 32])
// CHECK-NEXT:  %[[R:.*]] = npu.weight_only_matmul(%x, %w, %[[RESHAPE]])
// CHECK-NEXT:  func.return %[[R]]
func.func @groups_by_repeat(%x: !x, %w: !wq, %scales: !torch.tensor<[2, 1, 32], f16>) -> !y {
  %repeated = torch.aten.expand(%scales, [2, 32, 32]) : !torch.tensor<[2, 32, 32], f16>
  %spread = torch.aten.reshape(%repeated, [64, 32]) : !w
  %weight = torch.aten.mul.Tensor(%w, %spread) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// Levels from 0 to 15 are int4 once 8 is taken off them and off the zero point.
// CHECK-LABEL: func.func @unsigned_int4(
// CHECK-NEXT:  %[[LEVELS:.*]] = torch.aten.bitwise_and.Scalar(%packed, 15)
// CHECK-NEXT:  %[[LEVELS_I8:.*]] = torch.aten._to_copy(%[[LEVELS]], dtype=i8)
// CHECK-NEXT:  torch.aten.full([1, 1], -8, dtype=i32,
// CHECK-NEXT:  %[[SUB:.*]] = torch.aten.sub.Tensor(%[[LEVELS_I8]], 8)
// CHECK:       npu.weight_only_matmul(%x, %[[SUB]], %scale, zero=%{{.*}}, bits=4)
func.func @unsigned_int4(
    %x: !x, %packed: !torch.tensor<[64, 32], u8> {torch.weight = #torch.literal<"packed">},
    %scale: !torch.tensor<[1, 32], f16> {torch.weight = #torch.literal<"scale">}
) -> !y {
  %levels = torch.aten.bitwise_and.Scalar(%packed, 15) : !torch.tensor<[64, 32], u8>
  %weight = torch.aten.mul.Tensor(%levels, %scale) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}
