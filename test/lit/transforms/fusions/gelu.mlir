// RUN: ascir-opt %s --fuse-gelu | filecheck %s
// RUN: ascir-opt %s --fuse-gelu --fast-math --remarks 2>&1 | filecheck %s --check-prefix=FAST

// With --fast-math, every kind becomes the vendor's quick GELU, and the remark gives the error.
// FAST-DAG: npu_fast_gelu for erf GELU, up to 0.021 off (fast_math)
// FAST-DAG: npu_fast_gelu for tanh GELU, up to 0.021 off (fast_math)

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>

// torch's own operator is exact by default.
// CHECK-LABEL: func.func @called(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="erf", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
// FAST-LABEL: func.func @called(
// FAST-NEXT:  npu.gelu(%x, kind="quick", dtype=f16)
func.func @called(%x: !x) -> !x {
  %r = torch.aten.gelu(%x) : !x
  func.return %r : !x
}

// Its approximation keeps its kind.
// CHECK-LABEL: func.func @called_with_tanh(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="tanh", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
// FAST-LABEL: func.func @called_with_tanh(
// FAST-NEXT:  npu.gelu(%x, kind="quick", dtype=f16)
func.func @called_with_tanh(%x: !x) -> !x {
  %r = torch.aten.gelu(%x, approximate="tanh") : !x
  func.return %r : !x
}

// `0.5 * x * (1 + erf(x / sqrt(2)))`, with the root to five places as models write it.
// CHECK-LABEL: func.func @by_erf(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="erf", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @by_erf(%x: !x) -> !x {
  %scaled = torch.aten.div.Tensor(%x, 1.41421) : !x
  %erf = torch.aten.erf(%scaled) : !x
  %shifted = torch.aten.add.Tensor(%erf, 1.0) : !x
  %half = torch.aten.mul.Tensor(%x, 0.5) : !x
  %r = torch.aten.mul.Tensor(%half, %shifted) : !x
  func.return %r : !x
}

// `0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`, as in GPT-2.
// CHECK-LABEL: func.func @by_tanh(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="tanh", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @by_tanh(%x: !x) -> !x {
  %cube = torch.aten.pow.Tensor_Scalar(%x, 3) : !x
  %cubic = torch.aten.add.Tensor(%x, %cube, alpha=0.044715) : !x
  %scaled = torch.aten.mul.Tensor(%cubic, 0.7978845608) : !x
  %tanh = torch.aten.tanh(%scaled) : !x
  %shifted = torch.aten.add.Tensor(%tanh, 1.0) : !x
  %half = torch.aten.mul.Tensor(%x, 0.5) : !x
  %r = torch.aten.mul.Tensor(%half, %shifted) : !x
  func.return %r : !x
}

// The same function, since `(1 + tanh(z)) / 2` is `sigmoid(2 * z)`.
// CHECK-LABEL: func.func @by_sigmoid(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="tanh", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @by_sigmoid(%x: !x) -> !x {
  %cube = torch.aten.pow.Tensor_Scalar(%x, 3) : !x
  %cubic = torch.aten.add.Tensor(%x, %cube, alpha=0.044715) : !x
  %scaled = torch.aten.mul.Tensor(%cubic, 1.5957691216) : !x
  %gate = torch.aten.sigmoid(%scaled) : !x
  %r = torch.aten.mul.Tensor(%x, %gate) : !x
  func.return %r : !x
}

// CLIP's quick GELU, here computed in f32 and cast back.
// CHECK-LABEL: func.func @quick(
// CHECK-NEXT:  %[[R:.*]] = npu.gelu(%x, kind="quick", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @quick(%x: !x) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide
  %scaled = torch.aten.mul.Tensor(%wide, 1.702) : !wide
  %gate = torch.aten.sigmoid(%scaled) : !wide
  %gated = torch.aten.mul.Tensor(%wide, %gate) : !wide
  %r = torch.aten._to_copy(%gated, dtype=f16) : !x
  func.return %r : !x
}
