// RUN: ascir-opt %s --target=cpu --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 64], f16>
!weight = !torch.tensor<[64, 8], i8>
!scale = !torch.tensor<[1, 8], f16>
!result = !torch.tensor<[4, 8], f16>

// torch's int8 matmul takes the weight as a linear layer stores it, and the bias is added after.
// CHECK-LABEL: @weight_only(
// CHECK-DAG: %[[W:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-DAG: %[[SCALE:.*]] = torch.aten.reshape(%scale, [8])
// CHECK: %[[PRODUCT:.*]] = npu.int8_linear(%x, %[[W]], %[[SCALE]])
// CHECK-NEXT: torch.aten.add.Tensor(%[[PRODUCT]], %bias)
func.func @weight_only(%x: !x, %w: !weight, %scale: !scale, %bias: !torch.tensor<[8], f16>)
    -> !result {
  %r = npu.weight_only_matmul(%x, %w, %scale, bias=%bias) : !result
  func.return %r : !result
}
