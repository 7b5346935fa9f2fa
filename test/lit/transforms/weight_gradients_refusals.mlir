// RUN: ascir-opt %s --group-weight-gradients --verify-diagnostics --verify-unchanged

// A group takes eight gradients. Each function has seven, and an eighth that cannot join them.

!x = !torch.tensor<[32, 8], f16>
!t = !torch.tensor<[8, 32], f16>
!w = !torch.tensor<[8, 8], f16>
!b = !torch.tensor<[8], f16>

// None of these has the form of a gradient that the vendor's operator could take.
func.func @other_forms(%dy: !x, %x: !x, %t: !t) -> !torch.tensor<[8], f32> {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %not_transposed = torch.aten.mm(%t, %x) : !w
  %left = torch.aten.permute(%dy, [1, 0]) : !t
  %turned = torch.aten.permute(%t, [1, 0]) : !x
  %transposed_right = torch.aten.mm(%left, %turned) : !w
  %transposed_summand = torch.aten.sum.dim_IntList(%turned, [0]) : !b
  %over_columns = torch.aten.sum.dim_IntList(%dy, [1]) : !torch.tensor<[32], f16>
  %widened = torch.aten.sum.dim_IntList(%dy, [0], dtype=f32) : !torch.tensor<[8], f32>
  func.return %widened : !torch.tensor<[8], f32>
}

// A group has one number of rows, and one dtype.
func.func @other_kinds(
    %dy: !x, %short: !torch.tensor<[16, 8], f16>, %brain: !torch.tensor<[32, 8], bf16>
) -> !torch.tensor<[8], bf16> {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %other_rows = torch.aten.sum.dim_IntList(%short, [0]) : !b
  %other_dtype = torch.aten.sum.dim_IntList(%brain, [0]) : !torch.tensor<[8], bf16>
  func.return %other_dtype : !torch.tensor<[8], bf16>
}

// Copying so wide a factor would take longer than the launch that it saves.
func.func @too_large(
    %dy: !torch.tensor<[1024, 8], f16>, %wide: !torch.tensor<[1024, 65000], f16>
) -> !torch.tensor<[65000], f16> {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %r = torch.aten.sum.dim_IntList(%wide, [0]) : !torch.tensor<[65000], f16>
  func.return %r : !torch.tensor<[65000], f16>
}

// The eighth is computed from the seventh.
func.func @dependent(%dy: !x) -> !b {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %scaled = torch.aten.mul.Tensor(%dy, %7) : !x
  %r = torch.aten.sum.dim_IntList(%scaled, [0]) : !b
  func.return %r : !b
}

// The program reads the eighth through its strides.
func.func @observed_strides(%dy: !x) -> !torch.tensor<[4], f16> {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %8 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %r = torch.aten.as_strided(%8, [4], [2]) : !torch.tensor<[4], f16>
  func.return %r : !torch.tensor<[4], f16>
}

// The last could join, but the one before it is outside the vendor's contract.
func.func @empty_member(%dy: !x, %empty: !torch.tensor<[32, 0], f16>) -> !b {
  %1 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%empty, [0]) : !torch.tensor<[0], f16>
  // expected-remark @below {{missed weight_gradients: npu_grouped_matmul: the output width is 0}}
  %r = torch.aten.sum.dim_IntList(%dy, [0]) : !b
  func.return %r : !b
}
