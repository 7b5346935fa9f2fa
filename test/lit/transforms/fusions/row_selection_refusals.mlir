// RUN: ascir-opt %s --fuse-row-selection --verify-diagnostics --verify-unchanged

// The rule only moves a choice to a cheaper place, so a case that it leaves gets no remark.

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!zero = !torch.tensor<[], f16>

// The choice is of columns, which the matmul mixes.
func.func @columns(
    %x: !x, %has_key: !torch.tensor<[8], bool>, %residual: !x,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// The other rows are ones.
func.func @ones(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %one = torch.aten.full([], 1.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %one) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// The chosen rows are returned too, so the choice would be made twice.
func.func @choice_is_returned(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> (!x, !x) {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r, %chosen : !x, !x
}

// The weight is an input, so its product with zeros cannot be computed at load.
func.func @weight_is_an_input(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x, %w: !x
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// No add follows, so no kernel would take in the choice.
func.func @no_residual(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %r = torch.aten.mm(%y, %w) : !x
  func.return %r : !x
}

// The result is four times as wide as the input, so the choice would cost more there.
func.func @wide_result(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !torch.tensor<[8, 32], f16>,
    %w: !torch.tensor<[8, 32], f16> {torch.weight = #torch.literal<"w">}
) -> !torch.tensor<[8, 32], f16> {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !torch.tensor<[8, 32], f16>
  %r = torch.aten.add.Tensor(%residual, %y) : !torch.tensor<[8, 32], f16>
  func.return %r : !torch.tensor<[8, 32], f16>
}

// Each head has a condition of its own, so a merged row is partly kept.
func.func @choice_by_head(
    %x: !torch.tensor<[8, 2, 4], f16>, %has_key: !torch.tensor<[8, 2, 1], bool>
) -> !torch.tensor<[8, 8], i8> {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !torch.tensor<[8, 2, 4], f16>
  %merged = torch.aten.reshape(%chosen, [8, 8]) : !x
  %r = torch.aten._to_copy(%merged, dtype=i8) : !torch.tensor<[8, 8], i8>
  func.return %r : !torch.tensor<[8, 8], i8>
}

// The merged rows are not rounded to i8.
func.func @not_quantised(
    %x: !torch.tensor<[8, 2, 4], f16>, %has_key: !torch.tensor<[8, 1, 1], bool>
) -> !wide {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !torch.tensor<[8, 2, 4], f16>
  %merged = torch.aten.reshape(%chosen, [8, 8]) : !x
  %r = torch.aten._to_copy(%merged, dtype=f32) : !wide
  func.return %r : !wide
}

// The vendor pads shallow values, so its result needs a copy. The `where` makes that.
func.func @padded_heads(
    %q: !torch.tensor<[1, 2, 8, 32], f16>, %v: !torch.tensor<[1, 2, 8, 16], f16>,
    %has_key: !torch.tensor<[8, 1, 1], bool>, %residual: !x,
    %w: !torch.tensor<[32, 8], f16> {torch.weight = #torch.literal<"w">}
) -> !x {
  %attended = npu.attention(%q, %q, %v, scale=0.5) : !torch.tensor<[1, 2, 8, 16], f16>
  %by_token = torch.aten.permute(%attended, [0, 2, 1, 3]) : !torch.tensor<[1, 8, 2, 16], f16>
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %by_token, %zero) : !torch.tensor<[1, 8, 2, 16], f16>
  %merged = torch.aten.reshape(%chosen, [8, 32]) : !torch.tensor<[8, 32], f16>
  %y = torch.aten.mm(%merged, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}
