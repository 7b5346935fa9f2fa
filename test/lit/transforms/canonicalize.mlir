// RUN: ascir-opt %s --canonicalize | filecheck %s
// RUN: ascir-opt %s --canonicalize --canonicalize | filecheck %s
// RUN: ascir-opt %s --canonicalize-ops | filecheck %s --check-prefix=OPS

// The rules have their own files: canonical_views, canonical_calls and functionalize.

!x = !torch.tensor<[batch, 8], f32>

// `canonicalize-ops` respells operations and leaves writes. `canonicalize` does both.
// CHECK-LABEL: func.func @write_and_spelling(
// CHECK-NEXT:  %[[SQUARES:.*]] = torch.aten.pow.Tensor_Scalar(%x, 2)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[SQUARES]])
// CHECK-NEXT:  func.return %[[R]]
// OPS-LABEL: func.func @write_and_spelling(
// OPS-NEXT:  %[[SQUARES:.*]] = torch.aten.pow.Tensor_Scalar(%x, 2)
// OPS-NEXT:  %[[R:.*]] = torch.aten.relu_(%[[SQUARES]])
// OPS-NEXT:  func.return %[[R]]
func.func @write_and_spelling(%x: !x) -> !x {
  %squares = torch.aten.square(%x) : !x
  %r = torch.aten.relu_(%squares) : !x
  func.return %r : !x
}

// Dropping an idle view makes the write private, and its pure form is then respelled too.
// CHECK-LABEL: func.func @runs_to_a_fixed_point(
// CHECK-NEXT:  %[[NEGATED:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  %[[FILL:.*]] = torch.aten.full([], 1.0, dtype=f32,
// CHECK-NEXT:  %[[FILLED:.*]] = torch.aten.where.self(%mask, %[[FILL]], %[[NEGATED]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[FILLED]])
// CHECK-NEXT:  func.return %[[R]]
func.func @runs_to_a_fixed_point(%x: !x, %mask: !torch.tensor<[batch, 8], bool>) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %same = torch.aten.alias(%negated) : !x
  %filled = torch.aten.masked_fill_.Scalar(%same, %mask, 1.0) : !x
  %r = torch.aten.relu(%filled) : !x
  func.return %r : !x
}
