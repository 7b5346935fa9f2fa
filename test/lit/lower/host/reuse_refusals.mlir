// RUN: ascir-opt %s --hoist-to-load | ascir-opt --reuse-buffers --verify-unchanged

!x = !torch.tensor<[128, 128], f32>
!small = !torch.tensor<[128, 127], f32>
!ints = !torch.tensor<[128, 128], i32>

// An input is the caller's.
func.func @input(%x: !x) -> !x {
  %r = torch.aten.relu(%x) : !x
  func.return %r : !x
}

// The next call needs a result from load again.
func.func @loaded(%w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %square = torch.aten.mm(%w, %w) : !x
  %r = torch.aten.relu(%square) : !x
  func.return %r : !x
}

// The temporary is used later.
func.func @live(%x: !x) -> (!x, !x) {
  %hidden = torch.aten.mm(%x, %x) : !x
  %r = torch.aten.relu(%hidden) : !x
  func.return %r, %hidden : !x, !x
}

// A view of it is used later.
func.func @viewed(%x: !x) -> (!x, !x) {
  %hidden = torch.aten.mm(%x, %x) : !x
  %view = torch.aten.permute(%hidden, [1, 0]) : !x
  %r = torch.aten.relu(%hidden) : !x
  func.return %r, %view : !x, !x
}

// The operand is a view of an input.
func.func @not_fresh(%x: !x) -> !x {
  %view = torch.aten.permute(%x, [1, 0]) : !x
  %r = torch.aten.relu(%view) : !x
  func.return %r : !x
}

// It is smaller than 64 KiB.
func.func @small(%x: !x, %y: !small) -> !small {
  %hidden = torch.aten.mm(%x, %y) : !small
  %r = torch.aten.relu(%hidden) : !small
  func.return %r : !small
}

// The result has another dtype.
func.func @promotes(%x: !ints) -> !x {
  %hidden = torch.aten.mm(%x, %x) : !ints
  %r = torch.aten.sigmoid(%hidden) : !x
  func.return %r : !x
}
