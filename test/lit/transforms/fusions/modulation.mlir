// RUN: ascir-opt %s --fuse-ada-layer-norm --fuse-gated-residual | filecheck %s

!h = !torch.tensor<[2, 4, 8], f16>
!sample = !torch.tensor<[2, 1, 8], f16>
!wide_h = !torch.tensor<[2, 4, 8], f32>

// The usual `1 + scale` is the factor. It has one row for each sample.
// CHECK-LABEL: func.func @for_each_sample(
// CHECK-NEXT:  %[[FACTOR:.*]] = torch.aten.add.Tensor(%scale, 1)
// CHECK-NEXT:  %[[R:.*]] = npu.ada_layer_norm(%x, %[[FACTOR]], %shift, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @for_each_sample(%x: !h, %scale: !sample, %shift: !sample) -> !h {
  %normed = torch.aten.layer_norm(%x, [8], eps=0.1) : !h
  %factor = torch.aten.add.Tensor(%scale, 1) : !sample
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !h
  %r = torch.aten.add.Tensor(%scaled, %shift) : !h
  func.return %r : !h
}

// Here each token has a row, the norm has parameters, and the casts around it are looked through.
// CHECK-LABEL: func.func @for_each_token(
// CHECK-NEXT:  %[[R:.*]] = npu.ada_layer_norm(%x, %factor, %shift, weight=%w, bias=%b, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @for_each_token(
    %x: !h, %factor: !h, %shift: !h, %w: !torch.tensor<[8], f32>, %b: !torch.tensor<[8], f32>
) -> !h {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide_h
  %normed = torch.aten.layer_norm(%wide, [8], %w, %b, 0.1) : !wide_h
  %scaled = torch.aten.mul.Tensor(%factor, %normed) : !wide_h
  %shifted = torch.aten.add.Tensor(%shift, %scaled) : !wide_h
  %r = torch.aten._to_copy(%shifted, dtype=f16) : !h
  func.return %r : !h
}

// A gated residual, `x + y * gate`.
// CHECK-LABEL: func.func @gated_residual(
// CHECK-NEXT:  %[[R:.*]] = npu.gated_residual(%x, %y, %gate, product=f16, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @gated_residual(%x: !h, %y: !h, %gate: !sample) -> !h {
  %update = torch.aten.mul.Tensor(%y, %gate) : !h
  %r = torch.aten.add.Tensor(%x, %update) : !h
  func.return %r : !h
}

// The update may come first. The operation records that the product was in f32.
// CHECK-LABEL: func.func @update_first(
// CHECK-NEXT:  %[[R:.*]] = npu.gated_residual(%x, %gate, %y, product=f32, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @update_first(%x: !h, %y: !h, %gate: !torch.tensor<[2, 1, 8], f32>) -> !h {
  %update = torch.aten.mul.Tensor(%gate, %y) : !wide_h
  %sum = torch.aten.add.Tensor(%update, %x) : !wide_h
  %r = torch.aten._to_copy(%sum, dtype=f16) : !h
  func.return %r : !h
}
