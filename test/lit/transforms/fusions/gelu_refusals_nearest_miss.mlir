// RUN: ascir-opt %s --fuse-gelu --verify-unchanged --nearest-miss gelu 2>&1 | filecheck %s

!x = !torch.tensor<[8, 8], f16>

// The cube's coefficient is 0.05. --nearest-miss shows the expected and the found polynomial.
// CHECK: gelu stopped at aten.mul
// CHECK-SAME: expected 0.03567741*x*x*x + 0.7978846*x,
// CHECK-SAME: found 0.03989423*x*x*x + 0.7978846*x
func.func @wrong_coefficient(%x: !x) -> !x {
  %cube = torch.aten.pow.Tensor_Scalar(%x, 3) : !x
  %cubic = torch.aten.add.Tensor(%x, %cube, alpha=0.05) : !x
  %scaled = torch.aten.mul.Tensor(%cubic, 0.7978845608) : !x
  %tanh = torch.aten.tanh(%scaled) : !x
  %shifted = torch.aten.add.Tensor(%tanh, 1.0) : !x
  %half = torch.aten.mul.Tensor(%x, 0.5) : !x
  %r = torch.aten.mul.Tensor(%half, %shifted) : !x
  func.return %r : !x
}
