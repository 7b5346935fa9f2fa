// RUN: ascir-opt %s --canonicalize | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!most = !torch.tensor<[batch, 6], f32>

// The updated part is joined to the rest.
// CHECK-LABEL: func.func @updated(
// CHECK:       %[[NEW:.*]] = torch.aten.neg(
// CHECK-NEXT:  %[[REST:.*]] = torch.aten.slice.Tensor(%t, dim=1, start=0, end=2)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[REST]], %[[NEW]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @updated(%x: !x) -> !x {
  %t = torch.aten.cumsum(%x, 1) : !x
  %part = torch.aten.slice.Tensor(%t, dim=1, start=2, end=8) : !most
  %new = torch.aten.neg(%part) : !most
  %written = torch.aten.copy_(%part, %new) : !most
  func.return %t : !x
}
