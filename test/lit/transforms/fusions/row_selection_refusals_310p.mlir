// RUN: ascir-opt %s --target=ascend310p --fuse-row-selection --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!zero = !torch.tensor<[], f16>

// This target has no generated kernels, so the choice is a launch wherever it stands.
func.func @before_a_residual(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// The same holds before a quantisation.
func.func @before_quantisation(
    %x: !torch.tensor<[8, 2, 4], f16>, %has_key: !torch.tensor<[8, 1, 1], bool>
) -> !torch.tensor<[8, 8], i8> {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !torch.tensor<[8, 2, 4], f16>
  %merged = torch.aten.reshape(%chosen, [8, 8]) : !x
  %r = torch.aten._to_copy(%merged, dtype=i8) : !torch.tensor<[8, 8], i8>
  func.return %r : !torch.tensor<[8, 8], i8>
}
