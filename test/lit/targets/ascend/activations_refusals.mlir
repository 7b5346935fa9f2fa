// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 16], f16>
!half = !torch.tensor<[4, 8], f16>

// npu_gelu computes the erf and tanh forms only.
func.func @quick_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: chosen
  %taken = npu.gelu(%x, kind="tanh", dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: refused: it has no quick GELU
  %refused = npu.gelu(%x, kind="quick", dtype=f16) : !x
  func.return
}

// The vendor's operators take at most eight axes.
func.func @rank_9(%x: !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>,
    %x_rank_9: !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: chosen
  %taken = npu.gelu(%x, kind="erf", dtype=f16) : !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: refused: it takes ranks 1 to 8
  %refused = npu.gelu(%x_rank_9, kind="erf", dtype=f16)
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>
  func.return
}

// They take no empty tensor.
func.func @empty(%x: !torch.tensor<[1, 16], f16>, %x_0: !torch.tensor<[0, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: chosen
  %taken = npu.gelu(%x, kind="erf", dtype=f16) : !torch.tensor<[1, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_gelu: refused: a size is 0
  %refused = npu.gelu(%x_0, kind="erf", dtype=f16) : !torch.tensor<[0, 16], f16>
  func.return
}

// Quick GELU is not close enough to stand for another form.
func.func @tanh_is_not_quick(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_fast_gelu: chosen
  %taken = npu.gelu(%x, kind="quick", dtype=f16) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.gelu
  // CHECK: npu_fast_gelu: refused: it differs from tanh GELU by up to 0.02
  %refused = npu.gelu(%x, kind="tanh", dtype=f16) : !x
  func.return
}

// npu_swiglu has no other activation.
func.func @swiglu_of_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_swiglu: chosen
  %taken = npu.glu(%x, activation="silu", dtype=f16) : !half
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_swiglu: refused: the activation is not SiLU
  %refused = npu.glu(%x, activation="erf", dtype=f16) : !half
  func.return
}

// It splits one operand itself.
func.func @swiglu_of_two_tensors(%x: !half) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_swiglu: refused: the two operands are not the halves of one tensor
  %refused = npu.glu(%x, %x, activation="silu", dtype=f16) : !half
  func.return
}

// The gate is the second half here.
func.func @swiglu_gate_second(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_swiglu: refused: it activates the first half
  %refused = npu.glu(%x, activation="silu", gate_first=false, dtype=f16) : !half
  func.return
}

// The gradient has no other activation either.
func.func @backward_of_gelu(%gradient: !half, %x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu_backward
  // CHECK: npu_swiglu_backward: chosen
  %taken = npu.glu_backward(%gradient, %x, activation="silu") : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.glu_backward
  // CHECK: npu_swiglu_backward: refused: the activation is not SiLU
  %refused = npu.glu_backward(%gradient, %x, activation="erf") : !x
  func.return
}

// The gate is the second half here.
func.func @backward_gate_second(%gradient: !half, %x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu_backward
  // CHECK: npu_swiglu_backward: refused: it activates the first half
  %refused = npu.glu_backward(%gradient, %x, activation="silu", gate_first=false) : !x
  func.return
}

// There is one axis too many.
func.func @backward_rank_9(%gradient: !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 8], f16>,
    %x: !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>,
    %gradient_rank_9: !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 8], f16>,
    %x_rank_9: !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu_backward
  // CHECK: npu_swiglu_backward: chosen
  %taken = npu.glu_backward(%gradient, %x, activation="silu")
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.glu_backward
  // CHECK: npu_swiglu_backward: refused: it takes ranks 1 to 8
  %refused = npu.glu_backward(%gradient_rank_9, %x_rank_9, activation="silu")
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>
  func.return
}

// npu_geglu computes the erf and tanh forms only.
func.func @geglu_of_quick_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_geglu: chosen
  %taken = npu.glu(%x, activation="tanh", dtype=f16) : !half
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_geglu: refused: the activation is neither erf nor tanh GELU
  %refused = npu.glu(%x, activation="quick", dtype=f16) : !half
  func.return
}

// It splits one operand itself.
func.func @geglu_of_two_tensors(%x: !x, %x_8: !half) {
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_geglu: chosen
  %taken = npu.glu(%x, activation="erf", dtype=f16) : !half
  // CHECK: :[[# @LINE + 2]]:3: npu.glu
  // CHECK: npu_geglu: refused: the two operands are not the halves of one tensor
  %refused = npu.glu(%x_8, %x_8, activation="erf", dtype=f16) : !half
  func.return
}
