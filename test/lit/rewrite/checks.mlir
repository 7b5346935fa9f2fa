// RUN: ascir-opt %s --import %S/../Inputs/checked_rules.py --fuse-patterns | filecheck %s

!x = !torch.tensor<[4], f32>

// The plan replaces the root, and what only the root used goes with it.
// CHECK-LABEL: @sound_plan(
// CHECK-NEXT: %[[R:.*]] = torch.aten.rsqrt(%x)
// CHECK-NEXT: func.return %[[R]]
func.func @sound_plan(%x: !x) -> !x {
  %root = torch.aten.sqrt(%x) : !x
  %r = torch.aten.reciprocal(%root) : !x
  func.return %r : !x
}

// With `recomputes`, a matched operation may stay behind for another user.
// CHECK-LABEL: @recomputed(
// CHECK-NEXT: %[[POWER:.*]] = torch.aten.exp(%x)
// CHECK-NEXT: %[[R:.*]] = torch.aten.clone(%x)
// CHECK-NEXT: func.return %[[POWER]], %[[R]]
func.func @recomputed(%x: !x) -> (!x, !x) {
  %power = torch.aten.exp(%x) : !x
  %r = torch.aten.log(%power) : !x
  func.return %power, %r : !x, !x
}

// A view may always stay behind, since it does no work.
// CHECK-LABEL: @shared_view(
// CHECK-NEXT: %[[VIEW:.*]] = torch.aten.permute(%x, [0])
// CHECK-NEXT: %[[R:.*]] = torch.aten.neg(%x)
// CHECK-NEXT: func.return %[[VIEW]], %[[R]]
func.func @shared_view(%x: !x) -> (!x, !x) {
  %view = torch.aten.permute(%x, [0]) : !x
  %r = torch.aten.cos(%view) : !x
  func.return %view, %r : !x, !x
}

// With `delays_users`, an early user of a replaced value moves behind the replacement.
// CHECK-LABEL: @delayed_user(
// CHECK-DAG: %[[R:.*]] = torch.aten.sin(%x)
// CHECK-DAG: %[[INNER:.*]] = torch.aten.tan(%x)
// CHECK: %[[EARLY:.*]] = torch.aten.neg(%[[INNER]])
// CHECK-NEXT: func.return %[[EARLY]], %[[R]]
func.func @delayed_user(%x: !x) -> (!x, !x) {
  %inner = torch.aten.exp(%x) : !x
  %early = torch.aten.neg(%inner) : !x
  %r = torch.aten.maximum(%inner, %x) : !x
  func.return %early, %r : !x, !x
}
