// RUN: ascir-opt %s --fuse-slice-gradients | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>

// Slices that cover the tensor need no zeros and no add.
// CHECK-LABEL: func.func @halves(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%da, %db], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @halves(%da: !half, %db: !half) -> !x {
  %a = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 4, 1) : !x
  %b = torch.aten.slice_backward(%db, [batch, 8], -1, -4, 8, 1) : !x
  %r = torch.aten.add.Tensor(%b, %a) : !x
  func.return %r : !x
}

// Columns that no slice read get zeros.
// CHECK-LABEL: func.func @gap(
// CHECK-NEXT:  %[[ZERO:.*]] = torch.aten.full([], 0.0, dtype=f32,
// CHECK-NEXT:  %[[EXPAND:.*]] = torch.aten.expand(%[[ZERO]], [batch, 4])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%da, %[[EXPAND]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @gap(%da: !half) -> !x {
  %r = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 4, 1) : !x
  func.return %r : !x
}

// Only the columns that both slices read are added.
// CHECK-LABEL: func.func @overlap(
// CHECK-NEXT:  %[[ONLY_A:.*]] = torch.aten.slice.Tensor(%da, dim=1, start=0, end=3)
// CHECK-NEXT:  %[[SHARED_A:.*]] = torch.aten.slice.Tensor(%da, dim=1, start=3, end=5)
// CHECK-NEXT:  %[[SHARED_B:.*]] = torch.aten.slice.Tensor(%db, dim=1, start=0, end=2)
// CHECK-NEXT:  %[[ONLY_B:.*]] = torch.aten.slice.Tensor(%db, dim=1, start=2, end=5)
// CHECK-NEXT:  %[[ADD:.*]] = torch.aten.add.Tensor(%[[SHARED_A]], %[[SHARED_B]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[ONLY_A]], %[[ADD]], %[[ONLY_B]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @overlap(%da: !torch.tensor<[batch, 5], f32>, %db: !torch.tensor<[batch, 5], f32>) -> !x {
  %a = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 5, 1) : !x
  %b = torch.aten.slice_backward(%db, [batch, 8], 1, 3, 8, 1) : !x
  %r = torch.aten.add.Tensor(%a, %b) : !x
  func.return %r : !x
}

// A select is a slice of length one.
// CHECK-LABEL: func.func @selects(
// CHECK-NEXT:  %[[DA_RESHAPE:.*]] = torch.aten.reshape(%da, [1, 8])
// CHECK-NEXT:  %[[DB_RESHAPE:.*]] = torch.aten.reshape(%db, [1, 8])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[DA_RESHAPE]], %[[DB_RESHAPE]]])
// CHECK-NEXT:  func.return %[[R]]
func.func @selects(
    %da: !torch.tensor<[8], f32>, %db: !torch.tensor<[8], f32>
) -> !torch.tensor<[2, 8], f32> {
  %a = torch.aten.select_backward(%da, [2, 8], 0, 0) : !torch.tensor<[2, 8], f32>
  %b = torch.aten.select_backward(%db, [2, 8], 0, -1) : !torch.tensor<[2, 8], f32>
  %r = torch.aten.add.Tensor(%a, %b) : !torch.tensor<[2, 8], f32>
  func.return %r : !torch.tensor<[2, 8], f32>
}

// The gradient of a use of the whole tensor is added after the cat.
// CHECK-LABEL: func.func @other_addend(
// CHECK-NEXT:  %[[CAT:.*]] = torch.aten.cat([%da, %db], dim=1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%[[CAT]], %whole)
// CHECK-NEXT:  func.return %[[R]]
func.func @other_addend(%da: !half, %db: !half, %whole: !x) -> !x {
  %a = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 4, 1) : !x
  %b = torch.aten.slice_backward(%db, [batch, 8], 1, 4, 8, 1) : !x
  %sum = torch.aten.add.Tensor(%a, %whole) : !x
  %r = torch.aten.add.Tensor(%sum, %b) : !x
  func.return %r : !x
}

// Three addends in half precision are summed in f32 and rounded once.
// CHECK-LABEL: func.func @three_in_f16(
// CHECK:       %[[DA_F32:.*]] = torch.aten._to_copy(%{{.*}}, dtype=f32)
// CHECK-NEXT:  %[[B_F32:.*]] = torch.aten._to_copy(%b, dtype=f32)
// CHECK-NEXT:  %[[TWO:.*]] = torch.aten.add.Tensor(%[[DA_F32]], %[[B_F32]])
// CHECK-NEXT:  %[[C_F32:.*]] = torch.aten._to_copy(%c, dtype=f32)
// CHECK-NEXT:  %[[THREE:.*]] = torch.aten.add.Tensor(%[[TWO]], %[[C_F32]])
// CHECK-NEXT:  torch.aten._to_copy(%[[THREE]], dtype=f16)
func.func @three_in_f16(
    %da: !torch.tensor<[4], f16>, %b: !torch.tensor<[8], f16>, %c: !torch.tensor<[8], f16>
) -> !torch.tensor<[8], f16> {
  %a = torch.aten.slice_backward(%da, [8], 0, 0, 4, 1) : !torch.tensor<[8], f16>
  %sum = torch.aten.add.Tensor(%a, %b) : !torch.tensor<[8], f16>
  %r = torch.aten.add.Tensor(%sum, %c) : !torch.tensor<[8], f16>
  func.return %r : !torch.tensor<[8], f16>
}

// An add with an alpha is not taken apart, so each slice is padded alone.
// CHECK-LABEL: func.func @alpha(
// CHECK:       %[[A:.*]] = torch.aten.cat([%da, %{{.*}}], dim=1)
// CHECK:       %[[B:.*]] = torch.aten.cat([%{{.*}}, %db], dim=1)
// CHECK-NEXT:  torch.aten.add.Tensor(%[[A]], %[[B]], alpha=2)
func.func @alpha(%da: !half, %db: !half) -> !x {
  %a = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 4, 1) : !x
  %b = torch.aten.slice_backward(%db, [batch, 8], 1, 4, 8, 1) : !x
  %r = torch.aten.add.Tensor(%a, %b, alpha=2) : !x
  func.return %r : !x
}

// Either of these two slices may end first, so each is padded alone.
// CHECK-LABEL: func.func @unproved_order(
// CHECK:       %[[A:.*]] = torch.aten.cat([%da, %{{.*}}])
// CHECK:       %[[B:.*]] = torch.aten.cat([%db, %{{.*}}])
// CHECK-NEXT:  torch.aten.add.Tensor(%[[A]], %[[B]])
func.func @unproved_order(
    %da: !torch.tensor<[m], f32>, %db: !torch.tensor<[n], f32>
) -> !torch.tensor<[m + n], f32> {
  %a = torch.aten.slice_backward(%da, [m + n], 0, 0, m, 1) : !torch.tensor<[m + n], f32>
  %b = torch.aten.slice_backward(%db, [m + n], 0, 0, n, 1) : !torch.tensor<[m + n], f32>
  %r = torch.aten.add.Tensor(%a, %b) : !torch.tensor<[m + n], f32>
  func.return %r : !torch.tensor<[m + n], f32>
}

// Sliding windows cut each other into ever more parts, so one cat takes only 16 of these 17.
// CHECK-LABEL: func.func @too_much_overlap(
// CHECK:       torch.aten.cat(
// CHECK:       torch.aten.cat(
// CHECK:       %[[ALL:.*]] = torch.aten.add.Tensor(%{{.*}}, %{{.*}}) : !torch.tensor<[33], f32>
// CHECK-NEXT:  func.return %[[ALL]]
func.func @too_much_overlap(%d: !torch.tensor<[17], f32>) -> !torch.tensor<[33], f32> {
  %p0 = torch.aten.slice_backward(%d, [33], 0, 0, 17, 1) : !torch.tensor<[33], f32>
  %p1 = torch.aten.slice_backward(%d, [33], 0, 1, 18, 1) : !torch.tensor<[33], f32>
  %p2 = torch.aten.slice_backward(%d, [33], 0, 2, 19, 1) : !torch.tensor<[33], f32>
  %p3 = torch.aten.slice_backward(%d, [33], 0, 3, 20, 1) : !torch.tensor<[33], f32>
  %p4 = torch.aten.slice_backward(%d, [33], 0, 4, 21, 1) : !torch.tensor<[33], f32>
  %p5 = torch.aten.slice_backward(%d, [33], 0, 5, 22, 1) : !torch.tensor<[33], f32>
  %p6 = torch.aten.slice_backward(%d, [33], 0, 6, 23, 1) : !torch.tensor<[33], f32>
  %p7 = torch.aten.slice_backward(%d, [33], 0, 7, 24, 1) : !torch.tensor<[33], f32>
  %p8 = torch.aten.slice_backward(%d, [33], 0, 8, 25, 1) : !torch.tensor<[33], f32>
  %p9 = torch.aten.slice_backward(%d, [33], 0, 9, 26, 1) : !torch.tensor<[33], f32>
  %p10 = torch.aten.slice_backward(%d, [33], 0, 10, 27, 1) : !torch.tensor<[33], f32>
  %p11 = torch.aten.slice_backward(%d, [33], 0, 11, 28, 1) : !torch.tensor<[33], f32>
  %p12 = torch.aten.slice_backward(%d, [33], 0, 12, 29, 1) : !torch.tensor<[33], f32>
  %p13 = torch.aten.slice_backward(%d, [33], 0, 13, 30, 1) : !torch.tensor<[33], f32>
  %p14 = torch.aten.slice_backward(%d, [33], 0, 14, 31, 1) : !torch.tensor<[33], f32>
  %p15 = torch.aten.slice_backward(%d, [33], 0, 15, 32, 1) : !torch.tensor<[33], f32>
  %p16 = torch.aten.slice_backward(%d, [33], 0, 16, 33, 1) : !torch.tensor<[33], f32>
  %s1 = torch.aten.add.Tensor(%p0, %p1) : !torch.tensor<[33], f32>
  %s2 = torch.aten.add.Tensor(%s1, %p2) : !torch.tensor<[33], f32>
  %s3 = torch.aten.add.Tensor(%s2, %p3) : !torch.tensor<[33], f32>
  %s4 = torch.aten.add.Tensor(%s3, %p4) : !torch.tensor<[33], f32>
  %s5 = torch.aten.add.Tensor(%s4, %p5) : !torch.tensor<[33], f32>
  %s6 = torch.aten.add.Tensor(%s5, %p6) : !torch.tensor<[33], f32>
  %s7 = torch.aten.add.Tensor(%s6, %p7) : !torch.tensor<[33], f32>
  %s8 = torch.aten.add.Tensor(%s7, %p8) : !torch.tensor<[33], f32>
  %s9 = torch.aten.add.Tensor(%s8, %p9) : !torch.tensor<[33], f32>
  %s10 = torch.aten.add.Tensor(%s9, %p10) : !torch.tensor<[33], f32>
  %s11 = torch.aten.add.Tensor(%s10, %p11) : !torch.tensor<[33], f32>
  %s12 = torch.aten.add.Tensor(%s11, %p12) : !torch.tensor<[33], f32>
  %s13 = torch.aten.add.Tensor(%s12, %p13) : !torch.tensor<[33], f32>
  %s14 = torch.aten.add.Tensor(%s13, %p14) : !torch.tensor<[33], f32>
  %s15 = torch.aten.add.Tensor(%s14, %p15) : !torch.tensor<[33], f32>
  %s16 = torch.aten.add.Tensor(%s15, %p16) : !torch.tensor<[33], f32>
  func.return %s16 : !torch.tensor<[33], f32>
}
