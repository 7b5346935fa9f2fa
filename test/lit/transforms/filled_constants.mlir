// RUN: ascir-opt %s --functionalize | filecheck %s

!table = !torch.tensor<[4, 4], f32>
!row = !torch.tensor<[4], f32>

// A write to a part of a constant becomes a scatter, so the table is a value that load computes.
// CHECK-LABEL: func.func @written_row(
// CHECK-NEXT:  %[[TABLE:.*]] = torch.aten.ones([4, 4], dtype=f32)
// CHECK:       %[[ROW:.*]] = torch.aten.mul.Tensor(%{{.*}}, 3)
// CHECK-NEXT:  %[[FILLED:.*]] = torch.aten.select_scatter(%[[TABLE]], %[[ROW]], 0, 1)
// CHECK-NEXT:  torch.aten.add.Tensor(%x, %[[FILLED]])
func.func @written_row(%x: !table) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.mul_.Tensor(%row, 3) : !row
  %r = torch.aten.add.Tensor(%x, %table) : !table
  func.return %r : !table
}

// A part of a part is scattered back through each view. A weight counts as a constant.
// CHECK-LABEL: func.func @nested_views(
// CHECK-NEXT:  %[[TABLE:.*]] = torch.aten.ones([4, 4], dtype=f32)
// CHECK:       %[[FIRST:.*]] = torch.aten.copy(%{{.*}}, %part)
// CHECK:       %[[SECOND:.*]] = torch.aten.slice_scatter(%{{.*}}, %[[FIRST]], start=0, end=2)
// CHECK-NEXT:  %[[FILLED:.*]] = torch.aten.select_scatter(%[[TABLE]], %[[SECOND]], 0, 1)
// CHECK-NEXT:  torch.aten.add.Tensor(%x, %[[FILLED]])
func.func @nested_views(
    %x: !table, %part: !torch.tensor<[2], f32> {torch.weight = #torch.literal<"part">}
) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %corner = torch.aten.slice.Tensor(%row, 0, 0, 2) : !torch.tensor<[2], f32>
  %0 = torch.aten.copy_(%corner, %part) : !torch.tensor<[2], f32>
  %r = torch.aten.add.Tensor(%x, %table) : !table
  func.return %r : !table
}

// Each read sees the writes before it, and no later one.
// CHECK-LABEL: func.func @read_between_writes(
// CHECK-NEXT:  %[[TABLE:.*]] = torch.aten.ones([4, 4], dtype=f32)
// CHECK:       %[[ROW:.*]] = torch.aten.mul.Tensor(%{{.*}}, 3)
// CHECK-NEXT:  %[[FIRST:.*]] = torch.aten.select_scatter(%[[TABLE]], %[[ROW]], 0, 1)
// CHECK-NEXT:  %[[EARLY:.*]] = torch.aten.exp(%[[FIRST]])
// CHECK:       %[[SECOND:.*]] = torch.aten.mul.Tensor(%{{.*}}, 5)
// CHECK-NEXT:  %[[FILLED:.*]] = torch.aten.select_scatter(%[[FIRST]], %[[SECOND]], 0, 1)
// CHECK-NEXT:  torch.aten.add.Tensor(%[[EARLY]], %[[FILLED]])
func.func @read_between_writes(%x: !table) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.mul_.Tensor(%row, 3) : !row
  %early = torch.aten.exp(%table) : !table
  %1 = torch.aten.mul_.Tensor(%row, 5) : !row
  %r = torch.aten.add.Tensor(%early, %table) : !table
  func.return %r : !table
}
