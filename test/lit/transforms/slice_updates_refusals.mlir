// RUN: ascir-opt %s --functionalize --verify-unchanged

!x = !torch.tensor<[batch, 8], f32>
!most = !torch.tensor<[batch, 6], f32>
!few = !torch.tensor<[batch, 2], f32>

// The caller sees the write.
func.func @input(%x: !x) -> !x {
  %part = torch.aten.slice.Tensor(%x, dim=1, start=2, end=8) : !most
  %new = torch.aten.neg(%part) : !most
  %written = torch.aten.copy_(%part, %new) : !most
  func.return %x : !x
}

// Copying the rest would cost more than the write.
func.func @small(%x: !x) -> !x {
  %t = torch.aten.cumsum(%x, 1) : !x
  %part = torch.aten.slice.Tensor(%t, dim=1, start=6, end=8) : !few
  %new = torch.aten.neg(%part) : !few
  %written = torch.aten.copy_(%part, %new) : !few
  func.return %t : !x
}

// No kernel makes the new part, so it would be copied all the same.
func.func @library(%x: !x) -> !x {
  %t = torch.aten.cumsum(%x, 1) : !x
  %part = torch.aten.slice.Tensor(%t, dim=1, start=2, end=8) : !most
  %new = torch.aten.cumsum(%part, 1) : !most
  %written = torch.aten.copy_(%part, %new) : !most
  func.return %t : !x
}

// A view is read after the write.
func.func @live_view(%x: !x) -> !most {
  %t = torch.aten.cumsum(%x, 1) : !x
  %part = torch.aten.slice.Tensor(%t, dim=1, start=2, end=8) : !most
  %new = torch.aten.neg(%part) : !most
  %written = torch.aten.copy_(%part, %new) : !most
  func.return %part : !most
}
