// RUN: ascir-opt %s --target=ascend950 --fuse-quantized --verify-diagnostics --verify-unchanged
// RUN: ascir-opt %s --fuse-quantized --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=A2

// A2: ascend910b has no matmul for FP8 and MX

!weight = !torch.tensor<[8, 96], f8e4m3fn>
!x = !torch.tensor<[4, 96], bf16>
!result = !torch.tensor<[4, 8], bf16>

// The input is not in half precision.
func.func @f32(%x: !torch.tensor<[4, 96], f32>, %w: !weight, %s: !torch.tensor<[8, 1], f32>)
    -> !torch.tensor<[4, 8], f32> {
  // expected-remark @below {{it takes f16 or bf16, not f32}}
  %r = torch.ascir.scaled_linear(%x, %w, %s, none, "fp8 by token") : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// The operator takes exponents in pairs.
func.func @three_blocks(%x: !x, %w: !weight, %s: !torch.tensor<[8, 3], u8>) -> !result {
  // expected-remark @below {{the inner size is no multiple of 64}}
  %r = torch.ascir.scaled_linear(%x, %w, %s, none, "mxfp8") : !result
  func.return %r : !result
}

// The scales are those of another scheme.
func.func @other_scales(%x: !x, %w: !weight, %s: !torch.tensor<[8, 1], f32>) -> !result {
  // expected-remark @below {{the scale is not}}
  %r = torch.ascir.scaled_linear(%x, %w, %s, none, "fp8 by block") : !result
  func.return %r : !result
}
