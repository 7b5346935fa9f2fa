// RUN: ascir-opt %s --target=cuda --fuse-quantized --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
!xq = !torch.tensor<[4, 64], i8>
!wq = !torch.tensor<[64, 32], i8>
!w = !torch.tensor<[64, 32], f16>

// A float matmul must not become one that raises for some batch.
func.func @both_dequantized(%x: !xq, %w: !wq) -> !y {
  %input = torch.aten._to_copy(%x, dtype=f16) : !x
  %weight = torch.aten._to_copy(%w, dtype=f16) : !w
  // expected-remark @below {{missed int8_matmul: torch's int8 matmul on cuda takes only some sizes}}
  // expected-remark @below {{missed weight_only_matmul: cuda has nothing better for npu.weight_only_matmul}}
  %r = torch.aten.mm(%input, %weight) : !y
  func.return %r : !y
}
