// RUN: ascir-opt %s --fuse-quantized | filecheck %s

!levels = !torch.tensor<[256, 128], i8>
!wide = !torch.tensor<[256, 128], f16>

// No operator takes this weight narrow. Widened at each call, it is not held wide from load.
// CHECK-LABEL: func.func @offset_after_the_scale(
// CHECK-NEXT:  %[[W:.*]] = npu.at_each_call(%w)
// CHECK-NEXT:  %[[SCALE:.*]] = npu.at_each_call(%scale)
// CHECK-NEXT:  %[[MUL:.*]] = torch.aten.mul.Tensor(%[[W]], %[[SCALE]])
// CHECK-NEXT:  %[[OFFSET:.*]] = npu.at_each_call(%offset)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[MUL]], %[[OFFSET]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.mm(%x, %[[ADD]])
// CHECK-NEXT:  func.return %[[R]]
func.func @offset_after_the_scale(
    %x: !torch.tensor<[4, 256], f16>, %w: !levels {torch.weight = #torch.literal<"w">},
    %scale: !torch.tensor<[128], f16> {torch.weight = #torch.literal<"scale">},
    %offset: !torch.tensor<[128], f16> {torch.weight = #torch.literal<"offset">}
) -> !torch.tensor<[4, 128], f16> {
  %scaled = torch.aten.mul.Tensor(%w, %scale) : !wide
  %weight = torch.aten.add.Tensor(%scaled, %offset) : !wide
  %r = torch.aten.mm(%x, %weight) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}

// An embedding looks up the levels and their scales, and widens only those rows.
// CHECK-LABEL: func.func @embedding(
// CHECK-NEXT:  torch.aten.embedding(%w, %ids)
// CHECK:       torch.aten.embedding(%scale, %ids)
// CHECK:       torch.aten.mul.Tensor(%{{.*}}, %{{.*}})
func.func @embedding(
    %ids: !torch.tensor<[4], i64>, %w: !levels {torch.weight = #torch.literal<"w">},
    %scale: !torch.tensor<[256, 1], f16> {torch.weight = #torch.literal<"scale">}
) -> !torch.tensor<[4, 128], f16> {
  %table = torch.aten.mul.Tensor(%w, %scale) : !wide
  %r = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}
