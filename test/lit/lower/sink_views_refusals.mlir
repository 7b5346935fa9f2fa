// RUN: ascir-opt %s --sink-views --verify-unchanged

!x = !torch.tensor<[4, 8], f16>
!t = !torch.tensor<[8, 4], f16>

// A clone has storage of its own.
func.func @no_view(%x: !x, %y: !x) -> (!x, !x) {
  %copy = torch.aten.clone(%x) : !x
  %other = torch.aten.neg(%y) : !x
  %r = torch.aten.exp(%copy) : !x
  func.return %other, %r : !x, !x
}

// A reshape of a transposed tensor is a launch.
func.func @reshape_that_copies(%x: !t, %y: !x) -> (!x, !t) {
  %turned = torch.aten.permute(%x, [1, 0]) : !x
  %copy = torch.aten.reshape(%turned, [8, 4]) : !t
  %other = torch.aten.neg(%y) : !x
  %r = torch.aten.exp(%copy) : !t
  func.return %other, %r : !x, !t
}

// If the reshape copies at run time, it must do so before its source is written.
func.func @source_is_written(%x: !x) -> !t {
  %view = torch.aten.reshape(%x, [8, 4]) : !t
  %written = torch.aten.relu_(%x) : !x
  %r = torch.aten.exp(%view) : !t
  func.return %r : !t
}

// Nothing is known of a view whose place is an operand.
func.func @run_time_index(%x: !x, %y: !x, %row: !torch.int) -> (!x, !torch.tensor<[8], f16>) {
  %view = torch.aten.select.int(%x, 0, %row) : !torch.tensor<[8], f16>
  %other = torch.aten.neg(%y) : !x
  %r = torch.aten.exp(%view) : !torch.tensor<[8], f16>
  func.return %other, %r : !x, !torch.tensor<[8], f16>
}

// A view with no user has nowhere to go.
func.func @unused(%x: !x, %y: !x) -> !x {
  %view = torch.aten.permute(%x, [1, 0]) : !t
  %other = torch.aten.neg(%y) : !x
  func.return %other : !x
}
