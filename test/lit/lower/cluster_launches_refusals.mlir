// RUN: ascir-opt %s --cluster-launches --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!large = !torch.tensor<[8192, 8192], f16>

// A large tensor that is made early holds its memory for longer.
func.func @large(%x: !large, %w: !large) -> !large {
  %hidden = torch.aten.mm(%x, %x) : !large
  %weight = torch.aten.neg(%w) : !large
  %r = torch.aten.mm(%hidden, %weight) : !large
  func.return %r : !large
}

// No kernel could take a cumulative sum.
func.func @no_formula(%x: !x, %w: !x) -> !x {
  %hidden = torch.aten.mm(%x, %x) : !x
  %weight = torch.aten.cumsum(%w, 0) : !x
  %r = torch.aten.mm(%hidden, %weight) : !x
  func.return %r : !x
}

// Moved up, it would read the weight before the update.
func.func @written_input(%x: !x, %w: !x) -> !x {
  %updated = torch.aten.add_.Tensor(%w, %x) : !x
  %weight = torch.aten.neg(%w) : !x
  %r = torch.aten.mm(%x, %weight) : !x
  func.return %r : !x
}

// It neither depends on inputs alone, nor only makes results.
func.func @between_two_matmuls(%x: !x, %w: !x) -> !x {
  %hidden = torch.aten.mm(%x, %x) : !x
  %activated = torch.aten.neg(%hidden) : !x
  %other = torch.aten.mm(%w, %w) : !x
  %r = torch.aten.mm(%activated, %other) : !x
  func.return %r : !x
}

// Nothing moves in a block that binds a size, since it might pass the binding.
func.func @bound_size(%x: !x, %w: !x, %count: !torch.int) -> !x {
  torch.bind(%count, u0, lowest=0)
  %hidden = torch.aten.mm(%x, %x) : !x
  %weight = torch.aten.neg(%w) : !x
  %r = torch.aten.mm(%hidden, %weight) : !x
  func.return %r : !x
}
