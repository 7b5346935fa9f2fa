// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 16], f16>
!half = !torch.tensor<[4, 8], f16>

// npu_gelu is told which GELU is meant.
// CHECK-LABEL: @gelu(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: %[[R:.*]] = torch.npu.npu_gelu(%[[X]], approximate="tanh")
// CHECK-NEXT: func.return %[[R]]
func.func @gelu(%x: !x) -> !x {
  %r = npu.gelu(%x, kind="tanh", dtype=f16) : !x
  func.return %r : !x
}

// Quick GELU has an operator of its own.
// CHECK-LABEL: @quick_gelu(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: torch.npu.npu_fast_gelu(%[[X]])
func.func @quick_gelu(%x: !x) -> !x {
  %r = npu.gelu(%x, kind="quick", dtype=f16) : !x
  func.return %r : !x
}

// The operator has one dtype, so it runs in the wider of the operand's and the result's.
// CHECK-LABEL: @wide_result(
// CHECK-DAG: %[[WIDE:.*]] = torch.aten._to_copy(%x, dtype=f32)
// CHECK-DAG: %[[DENSE_WIDE:.*]] = torch.aten.contiguous(%[[WIDE]])
// CHECK: torch.npu.npu_gelu(%[[DENSE_WIDE]])
func.func @wide_result(%x: !x) -> !torch.tensor<[4, 16], f32> {
  %r = npu.gelu(%x, kind="erf", dtype=f32) : !torch.tensor<[4, 16], f32>
  func.return %r : !torch.tensor<[4, 16], f32>
}

// A symbolic size may be 0, which the operator does not take, so the call gets a guard.
// CHECK-LABEL: @symbolic_rows(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: torch.npu.npu_gelu(%[[X]]) attributes {torch.guards = #torch.literal<[lt(0, batch)]>}
func.func @symbolic_rows(%x: !torch.tensor<[batch, 16], f16>) -> !torch.tensor<[batch, 16], f16> {
  %r = npu.gelu(%x, kind="erf", dtype=f16) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// npu_swiglu splits its operand.
// CHECK-LABEL: @swiglu(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: torch.npu.npu_swiglu(%[[X]]) : !torch.tensor<[4, 8], f16>
func.func @swiglu(%x: !x) -> !half {
  %r = npu.glu(%x, activation="silu", dtype=f16) : !half
  func.return %r : !half
}

// Its gradient gives both halves at once.
// CHECK-LABEL: @swiglu_backward(
// CHECK-DAG: %[[GRADIENT:.*]] = torch.aten.contiguous(%gradient)
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: torch.npu.npu_swiglu_backward(%[[GRADIENT]], %[[X]]) : !torch.tensor<[4, 16], f16>
func.func @swiglu_backward(%gradient: !half, %x: !x) -> !x {
  %r = npu.glu_backward(%gradient, %x, activation="silu") : !x
  func.return %r : !x
}

// npu_geglu's defaults are tanh GELU and a gate in the second half, so both are spelled out.
// CHECK-LABEL: @geglu(
// CHECK: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: %[[R:.*]], %{{.*}} = torch.npu.npu_geglu(%[[X]], approximate=0, activate_left=true)
// CHECK-NEXT: func.return %[[R]]
func.func @geglu(%x: !x) -> !half {
  %r = npu.glu(%x, activation="erf", dtype=f16) : !half
  func.return %r : !half
}
