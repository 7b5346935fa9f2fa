// RUN: ascir-opt %s --bind-numbers | filecheck %s
// RUN: ascir-opt %s --bind-numbers --no-kernels --verify-unchanged

!x = !torch.tensor<[4, 8], f32>

// A number is bound once, where it is defined, and its users take the symbol.
// CHECK-LABEL: func.func @numbers(
// CHECK-NEXT:    torch.bind(%scale, scalar0)
// CHECK-NEXT:    %item = torch.aten.item(
// CHECK-NEXT:    torch.bind(%item, scalar1)
// CHECK-NEXT:    %scaled = torch.aten.mul.Tensor(%x, scalar0)
// CHECK-NEXT:    %shifted = torch.aten.add.Tensor(%scaled, scalar1)
// CHECK-NEXT:    %r = torch.aten.sub.Tensor(%shifted, scalar0)
func.func @numbers(%x: !x, %scale: !torch.float, %shift: !torch.tensor<[], f32>) -> !x {
  %item = torch.aten.item(%shift) : !torch.float
  %scaled = torch.aten.mul.Tensor(%x, %scale) : !x
  %shifted = torch.aten.add.Tensor(%scaled, %item) : !x
  %r = torch.aten.sub.Tensor(%shifted, %scale) : !x
  func.return %r : !x
}

// A number that is no element stays an operand.
// CHECK-LABEL: func.func @index(
// CHECK-NEXT:    torch.aten.slice.Tensor(%x, start=%start)
func.func @index(%x: !x, %start: !torch.int) -> !torch.tensor<[u0, 8], f32> {
  %r = torch.aten.slice.Tensor(%x, dim=0, start=%start) : !torch.tensor<[u0, 8], f32>
  func.return %r : !torch.tensor<[u0, 8], f32>
}
