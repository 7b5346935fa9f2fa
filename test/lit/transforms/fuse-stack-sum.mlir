// RUN: ascir-opt %s --canonicalize --fuse-stack-sum | filecheck %s
// RUN: ascir-opt %s --canonicalize --fuse-stack-sum=max-operands=2 --remarks -o %t 2>&1 | filecheck %s --check-prefix=CAP

!f = !torch.tensor<[batch, 8], f32>
!h = !torch.tensor<[batch, 8], f16>
!b = !torch.tensor<[4, 8], bf16>

// CAP: missed stack_sum: 3 operands are more than max-operands=2
// CAP-NEXT: applied stack_sum: 2 operands in one chain of adds
// CHECK-LABEL: @three_operands_give_two_adds(
// CHECK-NEXT: %add = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%add, %z)
// CHECK-NEXT: func.return %r
func.func @three_operands_give_two_adds(%x: !f, %y: !f, %z: !f) -> !f {
  %s = torch.aten.stack([%x, %y, %z]) : !torch.tensor<[3, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// CHECK-LABEL: @f16_accumulates_in_f32(
// CHECK-NEXT: %to_copy = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT: %to_copy_1 = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT: %add = torch.aten.add.Tensor(%to_copy, %to_copy_1)
// CHECK-NEXT: %r = torch.aten._to_copy(%add, dtype=f16)
// CHECK-NEXT: func.return %r
func.func @f16_accumulates_in_f32(%x: !h, %y: !h) -> !h {
  %s = torch.aten.stack([%x, %y], dim=-1) : !torch.tensor<[batch, 8, 2], f16>
  %r = torch.aten.sum.dim_IntList(%s, [-1]) : !h
  func.return %r : !h
}

// CHECK-LABEL: @bf16_with_keepdim(
// CHECK-NEXT: %to_copy = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT: %to_copy_1 = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT: %add = torch.aten.add.Tensor(%to_copy, %to_copy_1)
// CHECK-NEXT: %to_copy_2 = torch.aten._to_copy(%add, dtype=bf16)
// CHECK-NEXT: %r = torch.aten.reshape(%to_copy_2, [4, 1, 8])
// CHECK-NEXT: func.return %r
func.func @bf16_with_keepdim(%x: !b, %y: !b) -> !torch.tensor<[4, 1, 8], bf16> {
  %s = torch.aten.stack([%x, %y], dim=1) : !torch.tensor<[4, 2, 8], bf16>
  %r = torch.aten.sum.dim_IntList(%s, [1], keepdim=true) : !torch.tensor<[4, 1, 8], bf16>
  func.return %r : !torch.tensor<[4, 1, 8], bf16>
}

// CHECK-LABEL: @wider_dtype(
// CHECK-NEXT: %to_copy = torch.aten._to_copy(%x, dtype=f32)
// CHECK-NEXT: %to_copy_1 = torch.aten._to_copy(%y, dtype=f32)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%to_copy, %to_copy_1)
// CHECK-NEXT: func.return %r
func.func @wider_dtype(%x: !h, %y: !h) -> !f {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, batch, 8], f16>
  %r = torch.aten.sum.dim_IntList(%s, [0], dtype=f32) : !f
  func.return %r : !f
}

// Eager rounds each operand to `dtype` before it adds.
// CHECK-LABEL: @narrower_dtype(
// CHECK-NEXT: %to_copy = torch.aten._to_copy(%x, dtype=f16)
// CHECK-NEXT: %to_copy_1 = torch.aten._to_copy(%to_copy, dtype=f32)
// CHECK-NEXT: %to_copy_2 = torch.aten._to_copy(%y, dtype=f16)
// CHECK-NEXT: %to_copy_3 = torch.aten._to_copy(%to_copy_2, dtype=f32)
// CHECK-NEXT: %add = torch.aten.add.Tensor(%to_copy_1, %to_copy_3)
// CHECK-NEXT: %r = torch.aten._to_copy(%add, dtype=f16)
// CHECK-NEXT: func.return %r
func.func @narrower_dtype(%x: !f, %y: !f) -> !h {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0], dtype=f16) : !h
  func.return %r : !h
}

// CHECK-LABEL: @cat_of_unsqueezes(
// CHECK-NEXT: %r = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT: func.return %r
func.func @cat_of_unsqueezes(%x: !f, %y: !f) -> !f {
  %u = torch.aten.unsqueeze(%x, 1) : !torch.tensor<[batch, 1, 8], f32>
  %v = torch.aten.unsqueeze(%y, 1) : !torch.tensor<[batch, 1, 8], f32>
  %s = torch.aten.cat([%u, %v], dim=1) : !torch.tensor<[batch, 2, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [1]) : !f
  func.return %r : !f
}

// CHECK-LABEL: @reshaped_cat(
// CHECK-NEXT: %r = torch.aten.add.Tensor(%x, %y)
// CHECK-NEXT: func.return %r
func.func @reshaped_cat(%x: !f, %y: !f) -> !f {
  %c = torch.aten.cat([%x, %y]) : !torch.tensor<[2*batch, 8], f32>
  %s = torch.aten.view(%c, [2, -1, 8]) : !torch.tensor<[2, batch, 8], f32>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// CHECK-LABEL: @two_pools_of_slices(
// CHECK-NEXT: %u = torch.aten.slice.Tensor(%x, dim=1, start=0, end=8)
// CHECK-NEXT: %v = torch.aten.slice.Tensor(%x, dim=1, start=8, end=16)
// CHECK-NEXT: %p = torch.aten.add.Tensor(%u, %y)
// CHECK-NEXT: %q = torch.aten.add.Tensor(%v, %y)
// CHECK-NEXT: func.return %p, %q
func.func @two_pools_of_slices(%x: !torch.tensor<[batch, 16], f32>, %y: !f) -> (!f, !f) {
  %u, %v = torch.aten.split.Tensor(%x, 8, dim=1) : !f, !f
  %s = torch.aten.stack([%u, %y]) : !torch.tensor<[2, batch, 8], f32>
  %t = torch.aten.stack([%v, %y]) : !torch.tensor<[2, batch, 8], f32>
  %p = torch.aten.sum.dim_IntList(%s, [0]) : !f
  %q = torch.aten.sum.dim_IntList(%t, [0]) : !f
  func.return %p, %q : !f, !f
}
