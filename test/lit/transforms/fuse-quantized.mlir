// RUN: ascir-opt %s --fuse-quantized | filecheck %s

// CHECK-LABEL: func.func @dynamic
// CHECK: npu.int8_matmul(%x, %w, scale=%{{.*}}, row_scale=%{{.*}}, dtype=bf16)
// CHECK-NOT: _int_mm
func.func @dynamic(%x: !torch.tensor<[4, 32], i8>, %w: !torch.tensor<[32, 8], i8>, %rows: !torch.tensor<[4, 1], f32>, %columns: !torch.tensor<[8], f32>) -> !torch.tensor<[4, 8], bf16> {
  %sums = torch.aten._int_mm(%x, %w) : !torch.tensor<[4, 8], i32>
  %0 = torch.aten.mul.Tensor(%sums, %rows) : !torch.tensor<[4, 8], f32>
  %1 = torch.aten.mul.Tensor(%columns, %0) : !torch.tensor<[4, 8], f32>
  %2 = torch.aten._to_copy(%1, dtype=bf16) : !torch.tensor<[4, 8], bf16>
  func.return %2 : !torch.tensor<[4, 8], bf16>
}

// CHECK-LABEL: func.func @weight_only
// CHECK: npu.weight_only_matmul(%x, %w, %{{.*}})
// CHECK-NOT: torch.aten.mm
func.func @weight_only(%x: !torch.tensor<[4, 32], f16>, %w: !torch.tensor<[32, 8], i8>, %scale: !torch.tensor<[8], f16>) -> !torch.tensor<[4, 8], f16> {
  %wide = torch.aten.mul.Tensor(%w, %scale) : !torch.tensor<[32, 8], f16>
  %y = torch.aten.mm(%x, %wide) : !torch.tensor<[4, 8], f16>
  func.return %y : !torch.tensor<[4, 8], f16>
}
