// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// With a result in half precision, the operator applies both scales.
// CHECK-LABEL: @w8a8(
// CHECK-DAG: %[[EACH:.*]] = torch.aten.reshape(%each, [4])
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[SCALE:.*]] = torch.aten.contiguous(%scale)
// CHECK-DAG: %[[DENSE_EACH:.*]] = torch.aten.contiguous(%[[EACH]])
// CHECK: %[[R:.*]] = torch.npu.npu_quant_matmul(%[[X]], %[[W]], %[[SCALE]],
// CHECK-SAME: pertoken_scale=%[[DENSE_EACH]], output_dtype=f16)
// CHECK-NEXT: func.return %[[R]]
func.func @w8a8(%x: !torch.tensor<[4, 64], i8>, %w: !weight, %scale: !torch.tensor<[8], f32>,
    %each: !torch.tensor<[4, 1], f32>) -> !result {
  %r = npu.int8_matmul(%x, %w, scale=%scale, row_scale=%each, dtype=f16) : !result
  func.return %r : !result
}

// It gives no f32, so for that it gives the sums, and they are scaled afterwards.
// CHECK-LABEL: @w8a8_in_f32(
// CHECK: %[[SUMS:.*]] = torch.npu.npu_quant_matmul({{.*}}, output_dtype=i32)
// CHECK-NEXT: %[[WIDE:.*]] = torch.aten._to_copy(%[[SUMS]], dtype=f32)
// CHECK-NEXT: torch.aten.mul.Tensor(%[[WIDE]], %scale)
func.func @w8a8_in_f32(%x: !torch.tensor<[4, 64], i8>, %w: !weight,
    %scale: !torch.tensor<[8], f32>) -> !torch.tensor<[4, 8], f32> {
  %r = npu.int8_matmul(%x, %w, scale=%scale, dtype=f32) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// The operator adds its offset, so it gets the zero point negated.
// CHECK-LABEL: @weight_only(
// CHECK: %[[NEGATED:.*]] = torch.aten.neg(%zero)
// CHECK-NEXT: %[[VECTOR:.*]] = torch.aten.reshape(%[[NEGATED]], [8])
// CHECK-NEXT: %[[OFFSET:.*]] = torch.aten.contiguous(%[[VECTOR]])
// CHECK: torch.npu.npu_weight_quant_batchmatmul({{.*}}, antiquant_offset=%[[OFFSET]])
func.func @weight_only(%x: !x, %w: !weight, %scale: !scale, %zero: !scale) -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale, %zero) : !result
  func.return %r : !result
}

// Weights of four bits are packed, eight to an i32.
// CHECK-LABEL: @int4_groups(
// CHECK-DAG: %[[PACKED:.*]] = torch.npu.npu_convert_weight_to_int4pack({{.*}} : !torch.tensor<[64, 1], i32>
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[SCALE:.*]] = torch.aten.contiguous(%scale)
// CHECK: torch.npu.npu_weight_quant_batchmatmul(%[[X]], %[[PACKED]], %[[SCALE]],
// CHECK-SAME: antiquant_group_size=32)
func.func @int4_groups(%x: !x, %w: !weight, %scale: !torch.tensor<[2, 8], f16>) -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale, bits=4) : !result
  func.return %r : !result
}

// Weights that are stored in the operator's order, and offsets that are added, are not copied.
// CHECK-LABEL: @stored_int4(
// CHECK-NOT: int4pack
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%words)
// CHECK-DAG: torch.aten.reshape(%offset, [8])
// CHECK: torch.npu.npu_weight_quant_batchmatmul(%{{.*}}, %[[W]],
func.func @stored_int4(%x: !x, %words: !torch.tensor<[64, 1], i32>, %scale: !scale,
    %offset: !scale) -> !result {
  %shifts = torch.aten.arange.start_step(28, -4, step=-4, dtype=i32) : !torch.tensor<[8], i32>
  %column = torch.aten.reshape(%words, [64, 1, 1]) : !torch.tensor<[64, 1, 1], i32>
  %top = torch.aten.__lshift__.Tensor(%column, %shifts) : !torch.tensor<[64, 1, 8], i32>
  %down = torch.aten.__rshift__.Scalar(%top, 28) : !torch.tensor<[64, 1, 8], i32>
  %levels = torch.aten.reshape(%down, [64, 8]) : !torch.tensor<[64, 8], i32>
  %w = torch.aten._to_copy(%levels, dtype=i8) : !weight
  %zero = torch.aten.neg(%offset) : !scale
  %r = npu.weight_only_matmul(%x, %w, %scale, %zero, bits=4) : !result
  func.return %r : !result
}

// The highest nibble comes first, so the weight is packed again.
// CHECK-LABEL: @another_order(
// CHECK: torch.npu.npu_convert_weight_to_int4pack(
func.func @another_order(%x: !x, %words: !torch.tensor<[64, 1], i32>, %scale: !scale,
    %offset: !scale) -> !result {
  %shifts = torch.aten.arange.start_step(0, 32, step=4, dtype=i32) : !torch.tensor<[8], i32>
  %column = torch.aten.reshape(%words, [64, 1, 1]) : !torch.tensor<[64, 1, 1], i32>
  %top = torch.aten.__lshift__.Tensor(%column, %shifts) : !torch.tensor<[64, 1, 8], i32>
  %down = torch.aten.__rshift__.Scalar(%top, 28) : !torch.tensor<[64, 1, 8], i32>
  %levels = torch.aten.reshape(%down, [64, 8]) : !torch.tensor<[64, 8], i32>
  %w = torch.aten._to_copy(%levels, dtype=i8) : !weight
  %zero = torch.aten.neg(%offset) : !scale
  %r = npu.weight_only_matmul(%x, %w, %scale, %zero, bits=4) : !result
  func.return %r : !result
}
