// RUN: ascir-opt %s --cse | filecheck %s

!x = !torch.tensor<[batch, 8], f32>

// CHECK-LABEL: @chains_merge(
// CHECK-NEXT: %p = torch.aten.neg(%x)
// CHECK-NEXT: %u = torch.aten.add.Tensor(%p, %x)
// CHECK-NEXT: %r = torch.aten.mul.Tensor(%u, %u)
// CHECK-NEXT: func.return %r
func.func @chains_merge(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %u = torch.aten.add.Tensor(%p, %x) : !x
  %v = torch.aten.add.Tensor(%q, %x, alpha=1) : !x
  %r = torch.aten.mul.Tensor(%u, %v) : !x
  func.return %r : !x
}

// CHECK-LABEL: @literals_differ_by_type_and_sign(
// CHECK-NEXT: %p = torch.aten.mul.Scalar(%x, 0.0)
// CHECK-NEXT: %q = torch.aten.mul.Scalar(%x, -0.0)
// CHECK-NEXT: %s = torch.aten.mul.Scalar(%x, 0)
// CHECK-NEXT: %r = torch.aten.addcmul(%p, %q, %s)
// CHECK-NEXT: func.return %r
func.func @literals_differ_by_type_and_sign(%x: !x) -> !x {
  %p = torch.aten.mul.Scalar(%x, 0.0) : !x
  %q = torch.aten.mul.Scalar(%x, -0.0) : !x
  %s = torch.aten.mul.Scalar(%x, 0) : !x
  %r = torch.aten.addcmul(%p, %q, %s) : !x
  func.return %r : !x
}

// CHECK-LABEL: @nan_equals_itself(
// CHECK-NEXT: %p = torch.aten.mul.Scalar(%x, nan)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%p, %p)
// CHECK-NEXT: func.return %r
func.func @nan_equals_itself(%x: !x) -> !x {
  %p = torch.aten.mul.Scalar(%x, nan) : !x
  %q = torch.aten.mul.Scalar(%x, nan) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}

// CHECK-LABEL: @outputs_keep_their_own_storage(
// CHECK-NEXT: %p = torch.aten.neg(%x)
// CHECK-NEXT: %q = torch.aten.neg(%x)
// CHECK-NEXT: func.return %p, %q
func.func @outputs_keep_their_own_storage(%x: !x) -> (!x, !x) {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  func.return %p, %q : !x, !x
}

// The caller may pass one tensor as both inputs.
// CHECK-LABEL: @write_in_between(
// CHECK-NEXT: %p = torch.aten.neg(%x)
// CHECK-NEXT: %w = torch.aten.relu_(%y)
// CHECK-NEXT: %q = torch.aten.neg(%x)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%p, %q)
// CHECK-NEXT: func.return %r
func.func @write_in_between(%x: !x, %y: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %w = torch.aten.relu_(%y) : !x
  %q = torch.aten.neg(%x) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}

// CHECK-LABEL: @one_is_written_later(
// CHECK-NEXT: %p = torch.aten.neg(%x)
// CHECK-NEXT: %q = torch.aten.neg(%x)
// CHECK-NEXT: %w = torch.aten.relu_(%q)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%p, %w)
// CHECK-NEXT: func.return %r
func.func @one_is_written_later(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %w = torch.aten.relu_(%q) : !x
  %r = torch.aten.add.Tensor(%p, %w) : !x
  func.return %r : !x
}

// CHECK-LABEL: @random_numbers(
// CHECK-NEXT: %p = torch.aten.rand_like(%x)
// CHECK-NEXT: %q = torch.aten.rand_like(%x)
// CHECK-NEXT: %r = torch.aten.add.Tensor(%p, %q)
// CHECK-NEXT: func.return %r
func.func @random_numbers(%x: !x) -> !x {
  %p = torch.aten.rand_like(%x) : !x
  %q = torch.aten.rand_like(%x) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}
