// RUN: ascir-opt %s --fuse-swiglu --fuse-geglu | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!both = !torch.tensor<[8, 16], f16>

// SwiGLU of two tensors.
// CHECK-LABEL: func.func @swiglu(
// CHECK-NEXT:  %[[R:.*]] = npu.glu(%gate, up=%up, activation="silu", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @swiglu(%gate: !x, %up: !x) -> !x {
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}

// SiLU is written out, and the factors are grouped in another way.
// CHECK-LABEL: func.func @swiglu_by_sigmoid(
// CHECK-NEXT:  %[[R:.*]] = npu.glu(%gate, up=%up, activation="silu", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @swiglu_by_sigmoid(%gate: !x, %up: !x) -> !x {
  %sigmoid = torch.aten.sigmoid(%gate) : !x
  %product = torch.aten.mul.Tensor(%up, %gate) : !x
  %r = torch.aten.mul.Tensor(%product, %sigmoid) : !x
  func.return %r : !x
}

// The halves of one tensor are passed as that tensor, which is what the vendor's operator takes.
// CHECK-LABEL: func.func @halves(
// CHECK-NEXT:  %[[R:.*]] = npu.glu(%x, activation="silu", dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @halves(%x: !both) -> !x {
  %gate = torch.aten.slice.Tensor(%x, 1, 0, 8) : !x
  %up = torch.aten.slice.Tensor(%x, 1, 8, 16) : !x
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}

// GeGLU builds on --fuse-gelu and keeps its kind. Here the second half is the gate.
// CHECK-LABEL: func.func @geglu(
// CHECK-NEXT:  %[[R:.*]] = npu.glu(%x, activation="tanh", gate_first=false, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @geglu(%x: !both) -> !x {
  %up = torch.aten.slice.Tensor(%x, 1, 0, 8) : !x
  %gate = torch.aten.slice.Tensor(%x, 1, 8, 16) : !x
  %active = npu.gelu(%gate, kind="tanh", dtype=f16) : !x
  %r = torch.aten.mul.Tensor(%up, %active) : !x
  func.return %r : !x
}

// Halves of two different tensors stay two operands.
// CHECK-LABEL: func.func @halves_of_two_tensors(
// CHECK-NEXT:  %[[GATE:.*]] = torch.aten.slice.Tensor(%x,
// CHECK-NEXT:  %[[UP:.*]] = torch.aten.slice.Tensor(%y,
// CHECK-NEXT:  npu.glu(%[[GATE]], up=%[[UP]], activation="silu", dtype=f16)
func.func @halves_of_two_tensors(%x: !both, %y: !both) -> !x {
  %gate = torch.aten.slice.Tensor(%x, 1, 0, 8) : !x
  %up = torch.aten.slice.Tensor(%y, 1, 8, 16) : !x
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}

// So do even and odd columns.
// CHECK-LABEL: func.func @interleaved_halves(
// CHECK-NEXT:  %[[GATE:.*]] = torch.aten.slice.Tensor(%x,
// CHECK-NEXT:  %[[UP:.*]] = torch.aten.slice.Tensor(%x,
// CHECK-NEXT:  npu.glu(%[[GATE]], up=%[[UP]], activation="silu", dtype=f16)
func.func @interleaved_halves(%x: !both) -> !x {
  %gate = torch.aten.slice.Tensor(%x, 1, 0, 16, 2) : !x
  %up = torch.aten.slice.Tensor(%x, 1, 1, 16, 2) : !x
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}

// So do slices that leave some columns out.
// CHECK-LABEL: func.func @thirds(
// CHECK-NEXT:  %[[GATE:.*]] = torch.aten.slice.Tensor(%x,
// CHECK-NEXT:  %[[UP:.*]] = torch.aten.slice.Tensor(%x,
// CHECK-NEXT:  npu.glu(%[[GATE]], up=%[[UP]], activation="silu", dtype=f16)
func.func @thirds(%x: !torch.tensor<[8, 24], f16>) -> !x {
  %gate = torch.aten.slice.Tensor(%x, 1, 0, 8) : !x
  %up = torch.aten.slice.Tensor(%x, 1, 8, 16) : !x
  %active = torch.aten.silu(%gate) : !x
  %r = torch.aten.mul.Tensor(%active, %up) : !x
  func.return %r : !x
}
