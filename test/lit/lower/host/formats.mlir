// RUN: ascir-opt %s --hoist-to-load --cast-formats | filecheck %s
// RUN: ascir-opt %s --hoist-to-load --cast-formats --target=cpu | filecheck %s --check-prefix=CPU

// CPU-NOT: {{host.base_format|host.fractal_nz}}

!x = !torch.tensor<[4, 64], f16>
!w = !torch.tensor<[64, 64], f16>
!half = !torch.tensor<[4, 32], f16>
!quarter = !torch.tensor<[4, 16], f16>
!q = !torch.tensor<[64, 64], i8>
!scale = !torch.tensor<[64], f32>

// This operator takes NZ only for its weight. Its input is cast at each call, and its bias at load.
// CHECK-LABEL: func.func @operands(
// CHECK-NEXT:    %[[BIAS:.*]] = host.base_format(%b)
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %[[X:.*]] = host.base_format(%x)
// CHECK-NEXT:      torch.npu.npu_grouped_matmul([%[[X]]], [%w], bias=[%[[BIAS]]],
func.func @operands(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !torch.tensor<[64], f16> {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.npu.npu_grouped_matmul([%x], [%w], bias=[%b], group_type=-1) : !x
  func.return %r : !x
}

// The result of such an operator is in the base format, and so is a view of it.
// CHECK-LABEL: func.func @known(
// CHECK:         %view = torch.aten.alias(%half)
// CHECK-NEXT:    torch.npu.npu_swiglu(%view)
func.func @known(%x: !x) -> !quarter {
  %half = torch.npu.npu_swiglu(%x) : !half
  %view = torch.aten.alias(%half) : !half
  %r = torch.npu.npu_swiglu(%view) : !quarter
  func.return %r : !quarter
}

// An operator with a legacy form takes any format, and may give any.
// CHECK-LABEL: func.func @legacy(
// CHECK:         %hidden = torch.npu.npu_fast_gelu(%x)
// CHECK-NEXT:    %[[BASE:.*]] = host.base_format(%hidden)
// CHECK-NEXT:    torch.npu.npu_swiglu(%[[BASE]])
func.func @legacy(%x: !x) -> !half {
  %hidden = torch.npu.npu_fast_gelu(%x) : !x
  %r = torch.npu.npu_swiglu(%hidden) : !half
  func.return %r : !half
}

// The constant weight of an int8 matmul is cast to NZ at load.
// CHECK-LABEL: func.func @int8(
// CHECK:         %[[W:.*]] = host.fractal_nz(%w)
// CHECK-NEXT:    host.forward() {
// CHECK:           torch.npu.npu_quant_matmul(%{{.*}}, %[[W]],
func.func @int8(%x: !q, %w: !q {torch.weight = #torch.literal<"w">}, %scale: !scale {torch.weight = #torch.literal<"scale">}) -> !w {
  %r = torch.npu.npu_quant_matmul(%x, %w, %scale, output_dtype=f16) : !w
  func.return %r : !w
}

// A weight that is an input would be cast at each call, which does not pay.
// CHECK-LABEL: func.func @int8_input(
// CHECK-NOT:     host.fractal_nz
func.func @int8_input(%x: !q, %w: !q, %scale: !scale) -> !w {
  %r = torch.npu.npu_quant_matmul(%x, %w, %scale, output_dtype=f16) : !w
  func.return %r : !w
}
