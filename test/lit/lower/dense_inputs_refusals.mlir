// RUN: ascir-opt %s --dense-inputs --verify-unchanged

!x = !torch.tensor<[2, 4, 8], f16>
!t = !torch.tensor<[4, 2, 8], f16>
!wide = !torch.tensor<[2, 4, 16], f16>
!w = !torch.tensor<[8, 8], f16>

// There is nothing to copy.
func.func @contiguous(%x: !x, %w: !w) -> !x {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r : !x
}

// The library takes a transposed matrix as it is.
func.func @matrix(%x: !w, %w: !w) -> !w {
  %turned = torch.aten.permute(%x, [1, 0]) : !w
  %r = torch.aten.linear(%turned, %w) : !w
  func.return %r : !w
}

// This is a batched matmul in any case.
func.func @batch_of_weights(%x: !t, %w: !torch.tensor<[2, 8, 8], f16>) -> !x {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !x
  %r = torch.aten.matmul(%turned, %w) : !x
  func.return %r : !x
}

// ATen's matmul views rows that have one pitch as a matrix.
func.func @matmul_of_a_slice(%x: !wide, %w: !w) -> !x {
  %part = torch.aten.slice.Tensor(%x, 2, 0, 8) : !x
  %r = torch.aten.matmul(%part, %w) : !x
  func.return %r : !x
}
