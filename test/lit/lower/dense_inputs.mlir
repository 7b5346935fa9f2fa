// RUN: ascir-opt %s --dense-inputs | filecheck %s --check-prefixes=CHECK,NPU
// RUN: ascir-opt %s --dense-inputs --target=cpu | filecheck %s --check-prefixes=CHECK,CPU

!x = !torch.tensor<[2, 4, 8], f16>
!t = !torch.tensor<[4, 2, 8], f16>
!wide = !torch.tensor<[2, 4, 16], f16>
!w = !torch.tensor<[8, 8], f16>

// The rows of a transposed input have no single pitch.
// CHECK-LABEL: func.func @linear(
// CHECK-NEXT:    %[[TURNED:.*]] = torch.aten.permute(%x,
// CHECK-NEXT:    %[[DENSE:.*]] = torch.aten.contiguous(%[[TURNED]])
// CHECK-NEXT:    torch.aten.linear(%[[DENSE]], %w, bias=%b)
func.func @linear(%x: !t, %w: !w {torch.weight = #torch.literal<"w">}, %b: !torch.tensor<[8], f16>) -> !x {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !x
  %r = torch.aten.linear(%turned, %w, %b) : !x
  func.return %r : !x
}

// The same holds for a matmul.
// CHECK-LABEL: func.func @matmul(
// CHECK:         %[[DENSE:.*]] = torch.aten.contiguous(
// CHECK-NEXT:    torch.aten.matmul(%[[DENSE]], %w)
func.func @matmul(%x: !t, %w: !w) -> !x {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !x
  %r = torch.aten.matmul(%turned, %w) : !x
  func.return %r : !x
}

// These rows have one pitch, but fold-views flattens a linear only if its weight is constant.
// CHECK-LABEL: func.func @slice_with_a_variable_weight(
// CHECK:         %[[DENSE:.*]] = torch.aten.contiguous(
// CHECK-NEXT:    torch.aten.linear(%[[DENSE]], %w)
func.func @slice_with_a_variable_weight(%x: !wide, %w: !w) -> !x {
  %part = torch.aten.slice.Tensor(%x, 2, 0, 8) : !x
  %r = torch.aten.linear(%part, %w) : !x
  func.return %r : !x
}

// With a constant weight, only the CPU needs the copy.
// CHECK-LABEL: func.func @slice_with_a_constant_weight(
// CHECK-NEXT:    %[[PART:.*]] = torch.aten.slice.Tensor(%x,
// NPU-NEXT:      torch.aten.linear(%[[PART]], %w)
// CPU-NEXT:      %[[DENSE:.*]] = torch.aten.contiguous(%[[PART]])
// CPU-NEXT:      torch.aten.linear(%[[DENSE]], %w)
func.func @slice_with_a_constant_weight(%x: !wide, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %part = torch.aten.slice.Tensor(%x, 2, 0, 8) : !x
  %r = torch.aten.linear(%part, %w) : !x
  func.return %r : !x
}
