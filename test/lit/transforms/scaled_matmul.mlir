// RUN: ascir-opt %s --target=ascend950 --fuse-quantized --fuse-patterns --canonicalize | filecheck %s
// RUN: ascir-opt %s --target=ascend950 --fuse-quantized --expand-npu | filecheck %s --check-prefix=CALLS

!x = !torch.tensor<[4, 128], bf16>
!weight = !torch.tensor<[128, 128], f8e4m3fn>
!scale = !torch.tensor<[1, 1], f32>

// Projections of one input share their rounding and their matmul.
// CHECK-LABEL: @blocks(
// CHECK: npu.scaled_matmul({{.*}}, scheme="fp8 by block") : !torch.tensor<[4, 256], bf16>
// CALLS-LABEL: @blocks(
// CALLS: torch.npu.npu_dynamic_block_quant(%{{.*}}, dst_type=f8e4m3fn)
// CALLS: torch.npu.npu_quant_matmul({{.*}}, group_sizes=[1, 128, 128])
func.func @blocks(%x: !x, %w: !weight {torch.weight = #torch.literal<"w">}, %s: !scale {torch.weight = #torch.literal<"s">},
    %v: !weight {torch.weight = #torch.literal<"v">}, %t: !scale {torch.weight = #torch.literal<"t">}) -> !x {
  %a = torch.ascir.scaled_linear(%x, %w, %s, none, "fp8 by block") : !x
  %b = torch.ascir.scaled_linear(%x, %v, %t, none, "fp8 by block") : !x
  %r = torch.aten.mul.Tensor(%a, %b) : !x
  func.return %r : !x
}

// A short block of columns would take the scale of the next projection.
// CHECK-LABEL: @short_blocks(
// CHECK-COUNT-2: npu.scaled_matmul({{.*}}) : !torch.tensor<[4, 96], bf16>
func.func @short_blocks(%x: !x, %w: !torch.tensor<[96, 128], f8e4m3fn> {torch.weight = #torch.literal<"w">},
    %s: !scale {torch.weight = #torch.literal<"s">}, %v: !torch.tensor<[96, 128], f8e4m3fn> {torch.weight = #torch.literal<"v">},
    %t: !scale {torch.weight = #torch.literal<"t">}) -> !torch.tensor<[4, 96], bf16> {
  %a = torch.ascir.scaled_linear(%x, %w, %s, none, "fp8 by block") : !torch.tensor<[4, 96], bf16>
  %b = torch.ascir.scaled_linear(%x, %v, %t, none, "fp8 by block") : !torch.tensor<[4, 96], bf16>
  %r = torch.aten.mul.Tensor(%a, %b) : !torch.tensor<[4, 96], bf16>
  func.return %r : !torch.tensor<[4, 96], bf16>
}

// torch_npu has numbers of its own for FP4 and for exponents.
// CALLS-LABEL: @mxfp4(
// CALLS: torch.npu.npu_dynamic_mx_quant(%{{.*}}, round_mode="round")
// CALLS: torch.npu.npu_quant_matmul({{.*}}, x1_dtype=296, x2_dtype=296, pertoken_scale_dtype=293, scale_dtype=293, group_sizes=[1, 1, 32])
func.func @mxfp4(%x: !x, %w: !torch.tensor<[128, 64], u8>, %s: !torch.tensor<[128, 4], u8>) -> !x {
  %r = torch.ascir.scaled_linear(%x, %w, %s, none, "mxfp4") : !x
  func.return %r : !x
}
