// RUN: ascir-opt %s --fuse-row-selection | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!w = !torch.tensor<[8], f16>
!h = !torch.tensor<[2, 4, 8], f16>
!zero = !torch.tensor<[], f16>
!by_head = !torch.tensor<[2, 2, 4, 4], f16>

// The matmul takes the rows as they are. The choice follows it, where the add's kernel takes it in.
// CHECK-LABEL: func.func @before_a_residual(
// CHECK:       %[[ZEROS:.*]] = torch.aten.full([1, 8], 0.0,
// CHECK-NEXT:  %[[OF_ZEROS:.*]] = torch.aten.addmm(%b, %[[ZEROS]], %w)
// CHECK-NEXT:  %[[KEPT:.*]] = torch.aten.addmm(%b, %x, %w)
// CHECK-NEXT:  %[[Y:.*]] = torch.aten.where.self(%{{\w+}}, %[[KEPT]], %[[OF_ZEROS]])
// CHECK-NEXT:  torch.aten.add.Tensor(%residual, %[[Y]])
func.func @before_a_residual(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x,
    %w: !x {torch.weight = #torch.literal<"w">},
    %b: !w {torch.weight = #torch.literal<"b">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.addmm(%b, %chosen, %w) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// The views that merge the heads may come between, and a norm may come before the add.
// CHECK-LABEL: func.func @merged_heads(
// CHECK:       %[[TOKENS:.*]] = torch.aten.permute(%x, [0, 2, 1, 3])
// CHECK-NEXT:  %[[MERGED:.*]] = torch.aten.reshape(%[[TOKENS]], [2, 4, 8])
// CHECK:       %[[KEPT:.*]] = torch.aten.linear(%[[MERGED]], %w)
// CHECK:       %[[Y:.*]] = torch.aten.where.self(%{{\w+}}, %[[KEPT]],
// CHECK-NEXT:  npu.rms_norm(%[[Y]],
func.func @merged_heads(
    %x: !by_head, %has_key: !torch.tensor<[2, 1, 4, 1], bool>, %residual: !h,
    %w: !x {torch.weight = #torch.literal<"w">}
) -> !h {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !by_head
  %tokens = torch.aten.permute(%chosen, [0, 2, 1, 3]) : !torch.tensor<[2, 4, 2, 4], f16>
  %merged = torch.aten.reshape(%tokens, [2, 4, 8]) : !h
  %y = torch.aten.linear(%merged, %w) : !h
  %normed = npu.rms_norm(%y, eps=0.1, dtype=f16) : !h
  %r = torch.aten.add.Tensor(%residual, %normed) : !h
  func.return %r : !h
}

// The projection may have integer weights.
// CHECK-LABEL: func.func @integer_weights(
// CHECK:       %[[KEPT:.*]] = npu.weight_only_matmul(%x, %w, %scale)
// CHECK:       %[[Y:.*]] = torch.aten.where.self(%{{\w+}}, %[[KEPT]],
// CHECK-NEXT:  torch.aten.add.Tensor(%residual, %[[Y]])
func.func @integer_weights(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %residual: !x,
    %w: !torch.tensor<[8, 8], i8> {torch.weight = #torch.literal<"w">},
    %scale: !torch.tensor<[1, 8], f16> {torch.weight = #torch.literal<"scale">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = npu.weight_only_matmul(%chosen, %w, %scale) : !x
  %r = torch.aten.add.Tensor(%residual, %y) : !x
  func.return %r : !x
}

// Rows that are rounded to i8 are chosen after the heads are merged, by the rounding kernel.
// CHECK-LABEL: func.func @before_quantisation(
// CHECK:       %[[MERGED:.*]] = torch.aten.reshape(%x, [8, 8])
// CHECK:       %[[CHOSEN:.*]] = torch.aten.where.self(%{{\w+}}, %[[MERGED]],
// CHECK-NEXT:  torch.aten._to_copy(%[[CHOSEN]], dtype=i8)
func.func @before_quantisation(
    %x: !torch.tensor<[8, 2, 4], f16>, %has_key: !torch.tensor<[8, 1, 1], bool>
) -> !torch.tensor<[8, 8], i8> {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !torch.tensor<[8, 2, 4], f16>
  %merged = torch.aten.reshape(%chosen, [8, 8]) : !x
  %r = torch.aten._to_copy(%merged, dtype=i8) : !torch.tensor<[8, 8], i8>
  func.return %r : !torch.tensor<[8, 8], i8>
}

// A factor on the residual branch joins the same kernel.
// CHECK-LABEL: func.func @scaled_branch(
// CHECK:       %[[KEPT:.*]] = torch.aten.mm(%x, %w)
// CHECK:       torch.aten.where.self(%{{.*}}, %[[KEPT]],
func.func @scaled_branch(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>, %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !zero
  %chosen = torch.aten.where.self(%has_key, %x, %zero) : !x
  %y = torch.aten.mm(%chosen, %w) : !x
  %scaled = torch.aten.mul.Tensor(%y, 0.5) : !x
  %r = torch.aten.add.Tensor(%x, %scaled) : !x
  func.return %r : !x
}
