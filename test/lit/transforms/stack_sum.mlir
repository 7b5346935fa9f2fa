// RUN: ascir-opt %s --canonicalize --fuse-stack-sum | filecheck %s

!f = !torch.tensor<[batch, 8], f32>
!h = !torch.tensor<[batch, 8], f16>
!b = !torch.tensor<[4, 8], bf16>

// The stack is never built.
// CHECK-LABEL: func.func @three_operands_give_two_adds(
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%[[ADD]], %z)
// CHECK-NEXT:  func.return %[[R]]
func.func @three_operands_give_two_adds(%x: !f, %y: !f, %z: !f) -> !f {
  %s = torch.aten.stack([%x, %y, %z]) : !torch.tensor<[3, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// Half precision is added in f32 and rounded once, as eager's sum does.
// CHECK-LABEL: func.func @f16_accumulates_in_f32(
// CHECK-NEXT:  %[[X_F32:.*]] = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT:  %[[Y_F32:.*]] = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[X_F32]], %[[Y_F32]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten._to_copy(%[[ADD]], dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @f16_accumulates_in_f32(%x: !h, %y: !h) -> !h {
  %s = torch.aten.stack([%x, %y], dim=-1) : !torch.tensor<[batch, 8, 2], f16>
  %r = torch.aten.sum.dim_IntList(%s, [-1]) : !h
  func.return %r : !h
}

// `keepdim` is a reshape of the total.
// CHECK-LABEL: func.func @bf16_with_keepdim(
// CHECK-NEXT:  %[[X_F32:.*]] = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT:  %[[Y_F32:.*]] = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[X_F32]], %[[Y_F32]])
// CHECK-NEXT:  %[[X_BF16:.*]] = torch.aten._to_copy(%[[ADD]], dtype=bf16)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[X_BF16]], [4, 1, 8])
// CHECK-NEXT:  func.return %[[R]]
func.func @bf16_with_keepdim(%x: !b, %y: !b) -> !torch.tensor<[4, 1, 8], bf16> {
  %s = torch.aten.stack([%x, %y], dim=1) : !torch.tensor<[4, 2, 8], bf16>
  %r = torch.aten.sum.dim_IntList(%s, [1], keepdim=true) : !torch.tensor<[4, 1, 8], bf16>
  func.return %r : !torch.tensor<[4, 1, 8], bf16>
}

// With `dtype=f32` the total is not rounded.
// CHECK-LABEL: func.func @wider_dtype(
// CHECK-NEXT:  %[[X_F32:.*]] = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT:  %[[Y_F32:.*]] = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%[[X_F32]], %[[Y_F32]])
// CHECK-NEXT:  func.return %[[R]]
func.func @wider_dtype(%x: !h, %y: !h) -> !f {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, batch, 8], f16>
  %r = torch.aten.sum.dim_IntList(%s, [0], dtype=f32) : !f
  func.return %r : !f
}

// Eager rounds each operand to `dtype` before it adds.
// CHECK-LABEL: func.func @narrower_dtype(
// CHECK-NEXT:  %[[X_F16:.*]] = torch.aten._to_copy(%x, dtype=f16)
// CHECK-NEXT:  %[[X_F32:.*]] = torch.aten._to_copy(%[[X_F16]], dtype=f32)
// CHECK-NEXT:  %[[Y_F16:.*]] = torch.aten._to_copy(%y, dtype=f16)
// CHECK-NEXT:  %[[Y_F32:.*]] = torch.aten._to_copy(%[[Y_F16]], dtype=f32)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[X_F32]], %[[Y_F32]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten._to_copy(%[[ADD]], dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @narrower_dtype(%x: !f, %y: !f) -> !h {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0], dtype=f16) : !h
  func.return %r : !h
}

// Decomposition writes a stack as a cat of unsqueezed operands.
// CHECK-LABEL: func.func @cat_of_unsqueezes(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT:  func.return %[[R]]
func.func @cat_of_unsqueezes(%x: !f, %y: !f) -> !f {
  %u = torch.aten.unsqueeze(%x, 1) : !torch.tensor<[batch, 1, 8], f32>
  %v = torch.aten.unsqueeze(%y, 1) : !torch.tensor<[batch, 1, 8], f32>
  %s = torch.aten.cat([%u, %v], dim=1) : !torch.tensor<[batch, 2, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [1]) : !f
  func.return %r : !f
}

// Or as a cat and a reshape.
// CHECK-LABEL: func.func @reshaped_cat(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT:  func.return %[[R]]
func.func @reshaped_cat(%x: !f, %y: !f) -> !f {
  %c = torch.aten.cat([%x, %y]) : !torch.tensor<[2*batch, 8], f32>
  %s = torch.aten.view(%c, [2, -1, 8]) : !torch.tensor<[2, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// Two sums may share an operand.
// CHECK-LABEL: func.func @two_pools_of_slices(
// CHECK-NEXT:  %[[U:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8)
// CHECK-NEXT:  %[[V:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=8, end=16)
// CHECK-NEXT:  %[[P:.*]] = torch.aten.add.Tensor(%[[U]], %y)
// CHECK-NEXT:  %[[Q:.*]] = torch.aten.add.Tensor(%[[V]], %y)
// CHECK-NEXT:  func.return %[[P]], %[[Q]]
func.func @two_pools_of_slices(%x: !torch.tensor<[batch, 16], f32>, %y: !f) -> (!f, !f) {
  %u, %v = torch.aten.split.Tensor(%x, 8, dim=1) : !f, !f
  %s = torch.aten.stack([%u, %y]) : !torch.tensor<[2, batch, 8], f32>
  %t = torch.aten.stack([%v, %y]) : !torch.tensor<[2, batch, 8], f32>
  %p = torch.aten.sum.dim_IntList(%s, [0]) : !f
  %q = torch.aten.sum.dim_IntList(%t, [0]) : !f
  func.return %p, %q : !f, !f
}
