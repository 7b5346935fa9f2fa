// RUN: ascir-opt %s --target=cpu --expand-npu --cse --dce | filecheck %s

!x = !torch.tensor<[4, 64], f32>
!weight = !torch.tensor<[64, 8], i8>
!stored = !torch.tensor<[8, 64], i8>
!scale = !torch.tensor<[1, 8], f32>
!result = !torch.tensor<[4, 8], f32>

// torch has a matmul for bf16 and int8. It takes the weight as a linear layer stores it.
// CHECK-LABEL: @bf16(
// CHECK-DAG: %[[W:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-DAG: %[[SCALE:.*]] = torch.aten.reshape(%scale, [8])
// CHECK: %[[PRODUCT:.*]] = npu.int8_linear(%x, %[[W]], %[[SCALE]])
// CHECK-NEXT: torch.aten.add.Tensor(%[[PRODUCT]], %bias)
func.func @bf16(%x: !torch.tensor<[4, 64], bf16>, %w: !weight, %scale: !torch.tensor<[1, 8], bf16>,
    %bias: !torch.tensor<[8], bf16>) -> !torch.tensor<[4, 8], bf16> {
  %r = npu.weight_only_matmul(%x, %w, %scale, bias=%bias) : !torch.tensor<[4, 8], bf16>
  func.return %r : !torch.tensor<[4, 8], bf16>
}

// Four rows go to the kernel, which reads the words and the offsets as they are.
// CHECK-LABEL: @few_rows(
// CHECK: npu.few_rows_linear(%{{.*}}, %words, scale=%scale, offset=%offset, most=16)
// CHECK-NOT: npu.quantized_linear
func.func @few_rows(%x: !x, %words: !torch.tensor<[64, 1], i32>, %scale: !scale,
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

// The number of rows decides at each call.
// CHECK-LABEL: @any_rows(
// CHECK: %[[FEW:.*]] = npu.few_rows_linear(
// CHECK-NEXT: npu.quantized_linear({{.*}}, done=%[[FEW]], most=16)
func.func @any_rows(%x: !torch.tensor<[rows, 64], f32>, %stored: !stored, %scale: !scale)
    -> !torch.tensor<[rows, 8], f32> {
  %w = torch.aten.permute(%stored, [1, 0]) : !weight
  %r = npu.weight_only_matmul(%x, %w, %scale) : !torch.tensor<[rows, 8], f32>
  func.return %r : !torch.tensor<[rows, 8], f32>
}

// CHECK-LABEL: @many_rows(
// CHECK-NOT: npu.few_rows_linear
// CHECK: npu.quantized_linear(
func.func @many_rows(%x: !torch.tensor<[17, 64], f32>, %stored: !stored, %scale: !scale)
    -> !torch.tensor<[17, 8], f32> {
  %w = torch.aten.permute(%stored, [1, 0]) : !weight
  %r = npu.weight_only_matmul(%x, %w, %scale) : !torch.tensor<[17, 8], f32>
  func.return %r : !torch.tensor<[17, 8], f32>
}

// The kernel would need a transposed copy of this weight.
// CHECK-LABEL: @stored_by_rows(
// CHECK-NOT: npu.few_rows_linear
// CHECK: npu.quantized_linear(
func.func @stored_by_rows(%x: !x, %w: !weight, %scale: !scale) -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale) : !result
  func.return %r : !result
}

// CHECK-LABEL: @w8a8(
// CHECK: torch.aten._to_copy(%x, dtype=i16)
// CHECK: npu.few_rows_linear({{.*}}, most=48) : !torch.tensor<[4, 8], i32>
func.func @w8a8(%x: !torch.tensor<[4, 64], i8>, %stored: !stored) -> !result {
  %w = torch.aten.permute(%stored, [1, 0]) : !weight
  %r = npu.int8_matmul(%x, %w, dtype=f32) : !result
  func.return %r : !result
}
