// RUN: ascir-opt %s --fuse-quantized --verify-diagnostics --verify-unchanged

!levels = !torch.tensor<[256, 128], i8>
!wide = !torch.tensor<[256, 128], f16>

// A table below 64 KiB is not worth work at each call.
func.func @small(
    %ids: !torch.tensor<[4], i64>,
    %w: !torch.tensor<[255, 128], i8> {torch.weight = #torch.literal<"w">}
) -> !torch.tensor<[4, 128], f16> {
  %table = torch.aten._to_copy(%w, dtype=f16) : !torch.tensor<[255, 128], f16>
  %r = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}

// With a scale for each element, what is stored is larger than the wide table.
func.func @nothing_to_spare(
    %ids: !torch.tensor<[4], i64>, %w: !levels {torch.weight = #torch.literal<"w">},
    %scale: !levels {torch.weight = #torch.literal<"scale">}
) -> !torch.tensor<[4, 128], f16> {
  %levels = torch.aten._to_copy(%w, dtype=f16) : !wide
  %table = torch.aten.mul.Tensor(%levels, %scale) : !wide
  %r = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}

// A weight of floats is not quantised.
func.func @float_weight(
    %ids: !torch.tensor<[4], i64>, %w: !wide {torch.weight = #torch.literal<"w">}
) -> !torch.tensor<[4, 128], f32> {
  %table = torch.aten._to_copy(%w, dtype=f32) : !torch.tensor<[256, 128], f32>
  %r = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f32>
  func.return %r : !torch.tensor<[4, 128], f32>
}

// A table that is an input is widened at each call already.
func.func @input(%ids: !torch.tensor<[4], i64>, %w: !levels) -> !torch.tensor<[4, 128], f16> {
  %table = torch.aten._to_copy(%w, dtype=f16) : !wide
  %r = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}

// With constant ids, the lookup itself runs at load.
func.func @constant_lookup(
    %ids: !torch.tensor<[4], i64> {torch.weight = #torch.literal<"ids">},
    %w: !levels {torch.weight = #torch.literal<"w">}, %x: !torch.tensor<[4, 128], f16>
) -> !torch.tensor<[4, 128], f16> {
  %table = torch.aten._to_copy(%w, dtype=f16) : !wide
  %rows = torch.aten.embedding(%table, %ids) : !torch.tensor<[4, 128], f16>
  %r = torch.aten.add.Tensor(%x, %rows) : !torch.tensor<[4, 128], f16>
  func.return %r : !torch.tensor<[4, 128], f16>
}
