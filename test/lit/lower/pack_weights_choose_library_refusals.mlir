// RUN: ascir-opt %s --choose-library --target=cpu --verify-unchanged

!x = !torch.tensor<[4, 1024], f32>
!w = !torch.tensor<[1024, 1024], f32>
!half = !torch.tensor<[1024, 1024], f16>

// The library is used for f32 only.
func.func @half(%x: !half, %w: !half) -> !half {
  %turned = torch.aten.permute(%w, [1, 0]) : !half
  %r = torch.aten.mm(%x, %turned) : !half
  func.return %r : !half
}

// The weight is one row short of 1024 * 1024 elements.
func.func @small_weight(%x: !x, %w: !torch.tensor<[1023, 1024], f32>) -> !torch.tensor<[4, 1023], f32> {
  %turned = torch.aten.permute(%w, [1, 0]) : !torch.tensor<[1024, 1023], f32>
  %r = torch.aten.mm(%x, %turned) : !torch.tensor<[4, 1023], f32>
  func.return %r : !torch.tensor<[4, 1023], f32>
}

// An empty input has nothing to multiply.
func.func @no_row(%x: !torch.tensor<[0, 1024], f32>, %w: !w) -> !torch.tensor<[0, 1024], f32> {
  %turned = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.mm(%x, %turned) : !torch.tensor<[0, 1024], f32>
  func.return %r : !torch.tensor<[0, 1024], f32>
}

// The gradient of the input reads the weight as it is stored.
func.func @dense_weight(%x: !x, %w: !w) -> !x {
  %r = torch.aten.mm(%x, %w) : !x
  func.return %r : !x
}

// The gradient of a weight has a transposed input.
func.func @transposed_input(%w: !w) -> !w {
  %turned = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.mm(%turned, %turned) : !w
  func.return %r : !w
}

// The library has no factor for the matmul.
func.func @alpha(%x: !x, %w: !w, %b: !torch.tensor<[1024], f32>) -> !x {
  %turned = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.addmm(%b, %x, %turned, alpha=2) : !x
  func.return %r : !x
}
