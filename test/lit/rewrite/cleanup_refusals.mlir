// RUN: ascir-opt %s --cse --dce --verify-unchanged

!x = !torch.tensor<[batch, 8], f32>

// 0.0, -0.0 and 0 are three literals.
func.func @literals_differ_by_type_and_sign(%x: !x) -> !x {
  %p = torch.aten.mul.Scalar(%x, 0.0) : !x
  %q = torch.aten.mul.Scalar(%x, -0.0) : !x
  %s = torch.aten.mul.Scalar(%x, 0) : !x
  %r = torch.aten.addcmul(%p, %q, %s) : !x
  func.return %r : !x
}

// The caller could write to one result, and see it in the other.
func.func @outputs_keep_their_own_storage(%x: !x) -> (!x, !x) {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  func.return %p, %q : !x, !x
}

// The caller may pass one tensor as both inputs.
func.func @write_in_between(%x: !x, %y: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %w = torch.aten.relu_(%y) : !x
  %q = torch.aten.neg(%x) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}

// The write would reach %p too.
func.func @one_is_written_later(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %w = torch.aten.relu_(%q) : !x
  %r = torch.aten.add.Tensor(%p, %w) : !x
  func.return %r : !x
}

// Each call draws its own numbers.
func.func @random_numbers(%x: !x) -> !x {
  %p = torch.aten.rand_like(%x) : !x
  %q = torch.aten.rand_like(%x) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}

// `as_strided` can observe how the second was made.
func.func @observed_strides(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %view = torch.aten.as_strided(%q, [batch, 8], [8, 1]) : !x
  %r = torch.aten.add.Tensor(%p, %view) : !x
  func.return %r : !x
}

// Even equal views are two tensors to the caller.
func.func @returned_views(%x: !x) -> (!x, !x) {
  %p = torch.aten.alias(%x) : !x
  %q = torch.aten.alias(%x) : !x
  func.return %p, %q : !x, !x
}
