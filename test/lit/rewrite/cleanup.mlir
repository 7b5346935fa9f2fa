// RUN: ascir-opt %s --cse | filecheck %s

!x = !torch.tensor<[batch, 8], f32>

// One merge makes the next possible, and a default that is spelled out changes nothing.
// CHECK-LABEL: @chains_merge(
// CHECK-NEXT: %[[NEG:.*]] = torch.aten.neg(%x)
// CHECK-NEXT: %[[SUM:.*]] = torch.aten.add.Tensor(%[[NEG]], %x)
// CHECK-NEXT: %[[R:.*]] = torch.aten.mul.Tensor(%[[SUM]], %[[SUM]])
// CHECK-NEXT: func.return %[[R]]
func.func @chains_merge(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %u = torch.aten.add.Tensor(%p, %x) : !x
  %v = torch.aten.add.Tensor(%q, %x, alpha=1) : !x
  %r = torch.aten.mul.Tensor(%u, %v) : !x
  func.return %r : !x
}

// Literals compare by their bits.
// CHECK-LABEL: @nan_equals_itself(
// CHECK-NEXT: %[[P:.*]] = torch.aten.mul.Scalar(%x, nan)
// CHECK-NEXT: torch.aten.add.Tensor(%[[P]], %[[P]])
func.func @nan_equals_itself(%x: !x) -> !x {
  %p = torch.aten.mul.Scalar(%x, nan) : !x
  %q = torch.aten.mul.Scalar(%x, nan) : !x
  %r = torch.aten.add.Tensor(%p, %q) : !x
  func.return %r : !x
}

// A write keeps the two sides of it apart, but each side merges within itself.
// CHECK-LABEL: @after_a_write(
// CHECK-NEXT: %[[BEFORE:.*]] = torch.aten.neg(%x)
// CHECK-NEXT: torch.aten.relu_(%x)
// CHECK-NEXT: %[[AFTER:.*]] = torch.aten.neg(%x)
// CHECK-NEXT: torch.aten.addcmul(%[[BEFORE]], %[[AFTER]], %[[AFTER]])
func.func @after_a_write(%x: !x) -> !x {
  %p = torch.aten.neg(%x) : !x
  %w = torch.aten.relu_(%x) : !x
  %q = torch.aten.neg(%x) : !x
  %s = torch.aten.neg(%x) : !x
  %r = torch.aten.addcmul(%p, %q, %s) : !x
  func.return %r : !x
}
