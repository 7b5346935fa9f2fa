// RUN: ascir-opt %s --functionalize --verify-unchanged

!table = !torch.tensor<[4, 4], f32>
!row = !torch.tensor<[4], f32>

// A scatter would copy the whole table at each call.
func.func @written_from_an_input(%x: !table, %part: !row) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.copy_(%row, %part) : !row
  %r = torch.aten.add.Tensor(%x, %table) : !table
  func.return %r : !table
}

// A weight that the program writes is no constant.
func.func @weight_is_written(
    %x: !table, %part: !row {torch.weight = #torch.literal<"part">},
    %counter: !row {torch.weight = #torch.literal<"counter">}
) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.copy_(%row, %part) : !row
  %1 = torch.aten.add_.Tensor(%part, 1) : !row
  %r = torch.aten.add.Tensor(%x, %table) : !table
  func.return %r : !table
}

// A table of symbolic size cannot be computed at load.
func.func @symbolic_size(%x: !torch.tensor<[n + 2, 4], f32>) -> !torch.tensor<[n + 2, 4], f32> {
  %table = torch.aten.ones([n + 2, 4], dtype=f32) : !torch.tensor<[n + 2, 4], f32>
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.mul_.Tensor(%row, 3) : !row
  %r = torch.aten.add.Tensor(%x, %table) : !torch.tensor<[n + 2, 4], f32>
  func.return %r : !torch.tensor<[n + 2, 4], f32>
}

// Another view of the table sees the write.
func.func @seen_through_another_view(%x: !table) -> !table {
  %table = torch.aten.ones([4, 4], dtype=f32) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %turned = torch.aten.t(%table) : !table
  %0 = torch.aten.mul_.Tensor(%row, 3) : !row
  %r = torch.aten.add.Tensor(%x, %turned) : !table
  func.return %r : !table
}

// Every row of the table is the same memory.
func.func @rows_overlap(%x: !table) -> !table {
  %ones = torch.aten.ones([1, 4], dtype=f32) : !torch.tensor<[1, 4], f32>
  %table = torch.aten.expand(%ones, [4, 4]) : !table
  %row = torch.aten.select.int(%table, 0, 1) : !row
  %0 = torch.aten.mul_.Tensor(%row, 3) : !row
  %r = torch.aten.add.Tensor(%x, %table) : !table
  func.return %r : !table
}
