// RUN: ascir-opt %s --import %S/Inputs/own_patterns.py --fuse-patterns | filecheck %s

!x = !torch.tensor<[batch, 64], f16>

// The replacement is an ATen operator, by name.
// CHECK-LABEL: func.func @aten_operator(
// CHECK-SAME:    %[[X:\w+]]:
// CHECK-NEXT:    %[[R:.*]] = torch.aten.mish(%[[X]])
// CHECK-NEXT:    func.return %[[R]]
func.func @aten_operator(%x: !x) -> !x {
  %softplus = torch.aten.softplus(%x) : !x
  %tanh = torch.aten.tanh(%softplus) : !x
  %r = torch.aten.mul.Tensor(%x, %tanh) : !x
  func.return %r : !x
}

// The replacement is an npu operation, by name.
// CHECK-LABEL: func.func @npu_operation(
// CHECK-SAME:    %[[X:\w+]]:
// CHECK-NEXT:    %[[R:.*]] = npu.gelu(%[[X]], kind="quick"
// CHECK-NEXT:    func.return %[[R]]
func.func @npu_operation(%x: !x) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, 1.7) : !x
  %sigmoid = torch.aten.sigmoid(%scaled) : !x
  %r = torch.aten.mul.Tensor(%x, %sigmoid) : !x
  func.return %r : !x
}

// The replacement is a custom operator, by its schema, which the IR then carries.
// CHECK-LABEL: func.func @custom_operator(
// CHECK-SAME:    %[[X:\w+]]:
// CHECK-NEXT:    %[[R:.*]] = torch.demo.sin_cos(%[[X]]) {{.*}}"demo::sin_cos(Tensor x,
// CHECK-NEXT:    func.return %[[R]]
func.func @custom_operator(%x: !x) -> !x {
  %sin = torch.aten.sin(%x) : !x
  %cos = torch.aten.cos(%x) : !x
  %r = torch.aten.mul.Tensor(%cos, %sin) : !x
  func.return %r : !x
}

// A number may divide, and must then be the same number as where it multiplies.
// CHECK-LABEL: func.func @divisor(
// CHECK-SAME:    %[[X:\w+]]:
// CHECK-NEXT:    torch.demo.soft_cap(%[[X]], 49.0)
// CHECK-NOT:     torch.demo.soft_cap
func.func @divisor(%x: !x) -> (!x, !x) {
  %scaled = torch.aten.div.Tensor(%x, 49) : !x
  %tanh = torch.aten.tanh(%scaled) : !x
  %same = torch.aten.mul.Tensor(%tanh, 49) : !x
  %halved = torch.aten.div.Tensor(%x, 2) : !x
  %other_tanh = torch.aten.tanh(%halved) : !x
  %other = torch.aten.mul.Tensor(%other_tanh, 49) : !x
  func.return %same, %other : !x, !x
}
