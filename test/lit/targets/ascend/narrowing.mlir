// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>
!bf16 = !torch.tensor<[4, 64], bf16>

// What f16 cannot hold of an f32 scale is applied afterwards, unless that factor is all ones.
// CHECK-LABEL: @wide_scale(
// CHECK: %[[PRODUCT:.*]] = torch.npu.npu_weight_quant_batchmatmul(
// CHECK: %[[FACTOR:.*]] = npu.unless_all(%{{.*}}, 1)
// CHECK-NEXT: npu.corrected(%[[PRODUCT]], factor=%[[FACTOR]])
func.func @wide_scale(%x: !x, %w: !weight,
    %scale: !torch.tensor<[1, 8], f32> {torch.weight = #torch.literal<"scale">}) -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale) : !result
  func.return %r : !result
}

// bf16 has the range of f32, so the scale is only rounded.
// CHECK-LABEL: @wide_scale_in_bf16(
// CHECK: torch.aten._to_copy(%scale, dtype=bf16)
// CHECK: %[[PRODUCT:.*]] = torch.npu.npu_weight_quant_batchmatmul(
// CHECK-NEXT: func.return %[[PRODUCT]]
func.func @wide_scale_in_bf16(%x: !bf16, %w: !weight, %scale: !torch.tensor<[1, 8], f32>)
    -> !torch.tensor<[4, 8], bf16> {
  %r = npu.weight_only_matmul(%x, %w, %scale) : !torch.tensor<[4, 8], bf16>
  func.return %r : !torch.tensor<[4, 8], bf16>
}

// What rounding takes from a zero point comes back as an offset, times the sum of the input.
// CHECK-LABEL: @wide_zero_point(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: %[[PRODUCT:.*]] = torch.npu.npu_weight_quant_batchmatmul(
// CHECK: npu.corrected(%[[PRODUCT]], offsets=%{{.*}}, x=%[[X]])
func.func @wide_zero_point(%x: !x, %w: !weight, %scale: !scale, %zero: !torch.tensor<[1, 8], f32>)
    -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale, %zero) : !result
  func.return %r : !result
}

// What rounding takes from a bias is added afterwards.
// CHECK-LABEL: @wide_bias(
// CHECK: %[[PRODUCT:.*]] = torch.npu.npu_weight_quant_batchmatmul({{.*}}, bias=%{{.*}})
// CHECK: npu.corrected(%[[PRODUCT]], bias=%{{.*}})
func.func @wide_bias(%x: !x, %w: !weight, %scale: !scale, %bias: !torch.tensor<[8], f32>)
    -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale, bias=%bias) : !result
  func.return %r : !result
}
