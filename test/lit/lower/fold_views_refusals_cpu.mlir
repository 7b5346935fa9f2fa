// RUN: ascir-opt %s --fold-views --target=cpu --verify-unchanged

!rows = !torch.tensor<[8, 8], f32>
!x = !torch.tensor<[2, 4, 8], f32>
!part = !torch.tensor<[4, 8], f32>

// Below 4 MiB, ATen's own views cost less than those of the host.
func.func @small_weight(%x: !torch.tensor<[2, 4, 1024], f32>, %w: !torch.tensor<[1023, 1024], f32> {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[2, 4, 1023], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[2, 4, 1023], f32>
  func.return %r : !torch.tensor<[2, 4, 1023], f32>
}

// One view is one call already.
func.func @single_view(%x: !rows) -> !x {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %r = torch.aten.exp(%split) : !x
  func.return %r : !x
}

// An input may have any strides, and start anywhere in its storage.
func.func @views_of_an_input(%x: !rows) -> !part {
  %split = torch.aten.reshape(%x, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}

// These views are taken at load.
func.func @views_of_a_constant(%x: !rows {torch.weight = #torch.literal<"x">}) -> !part {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}

// The index counts from the end.
func.func @negative_index(%x: !rows) -> !part {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, -1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}

// With a dynamic size, select must check its index at each call.
func.func @dynamic_size(%x: !torch.tensor<[n, 8], f32>, %w: !rows) -> !torch.tensor<[2, 4], f32> {
  %product = torch.aten.mm(%x, %w) : !torch.tensor<[n, 8], f32>
  %split = torch.aten.reshape(%product, [n, 2, 4]) : !torch.tensor<[n, 2, 4], f32>
  %part = torch.aten.select.int(%split, 0, 1) : !torch.tensor<[2, 4], f32>
  %r = torch.aten.exp(%part) : !torch.tensor<[2, 4], f32>
  func.return %r : !torch.tensor<[2, 4], f32>
}

// The caller gets the view that eager gives.
func.func @returned(%x: !rows) -> !part {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  func.return %part : !part
}

// An elementwise result has the strides of its input.
func.func @views_of_an_elementwise_result(%x: !rows) -> !part {
  %source = torch.aten.neg(%x) : !rows
  %split = torch.aten.reshape(%source, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}

// What a kernel writes in place is no new tensor.
func.func @views_of_a_written_operand(%x: !rows, %y: !rows) -> !part {
  %source = kernel.launch(@views_of_a_written_operand_kernel, [%x], into=[%y], strides=[[8, 1], [8, 1]]) : !rows
  %split = torch.aten.reshape(%source, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}
kernel.func(@views_of_a_written_operand_kernel) {
^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f32>
    kernel.store(%row, %to, strides=[0, 1])
  }
}
