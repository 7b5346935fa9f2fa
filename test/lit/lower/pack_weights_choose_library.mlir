// RUN: ascir-opt %s --choose-library --target=cpu | filecheck %s
// RUN: ascir-opt %s --choose-library --verify-unchanged

!x = !torch.tensor<[4, 1024], f32>
!w = !torch.tensor<[1024, 1024], f32>

// A Linear's forward, with the smallest weight that gains: 1024 * 1024 elements.
// CHECK-LABEL: func.func @mm(
// CHECK:         %[[W:.*]] = torch.aten.permute(%turned, [1, 0])
// CHECK-NEXT:    %[[R:.*]] = npu.library_linear(%x, %[[W]], none) :
// CHECK-NEXT:    func.return %[[R]]
func.func @mm(%x: !x, %w: !w) -> !x {
  %turned = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.mm(%x, %turned) : !x
  func.return %r : !x
}

// The bias goes along.
// CHECK-LABEL: func.func @addmm(
// CHECK:         %[[R:.*]] = npu.library_linear(%x, %{{\w+}}, %b) :
// CHECK-NEXT:    func.return %[[R]]
func.func @addmm(%x: !x, %w: !w, %b: !torch.tensor<[1024], f32>) -> !x {
  %turned = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.addmm(%b, %x, %turned) : !x
  func.return %r : !x
}
