// RUN: ascir-opt %s --fuse-patterns | filecheck %s --check-prefixes=CHECK,ALL
// RUN: ascir-opt %s --fuse-differentiable | filecheck %s --check-prefixes=CHECK,DIFF
// RUN: ascir-opt %s --fuse-patterns --disable=geglu,add_rms_norm --fast-math \
// RUN:   | filecheck %s --check-prefix=OPTIONS

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>

// Each stage builds on the last: GELU is recognised, the projections merge, and GeGLU takes the
// halves. With geglu disabled the GELU stays, and --fast-math makes it the quick one.
// CHECK-LABEL: func.func @gated_mlp(
// CHECK-NEXT:  %[[W:.*]] = torch.aten.cat([%u, %v], dim=1)
// CHECK-NEXT:  %[[BOTH:.*]] = torch.aten.mm(%x, %[[W]])
// CHECK-NEXT:  %[[R:.*]] = npu.glu(%[[BOTH]], activation="erf", dtype=f32)
// CHECK-NEXT:  func.return %[[R]]
// OPTIONS-LABEL: func.func @gated_mlp(
// OPTIONS:       %[[ACTIVE:.*]] = npu.gelu(%{{\w+}}, kind="quick", dtype=f32)
// OPTIONS-NEXT:  torch.aten.mul.Tensor(%[[ACTIVE]],
func.func @gated_mlp(
    %x: !wide,
    %u: !wide {torch.weight = #torch.literal<"u">},
    %v: !wide {torch.weight = #torch.literal<"v">}
) -> !wide {
  %gate = torch.aten.mm(%x, %u) : !wide
  %active = torch.aten.gelu(%gate) : !wide
  %up = torch.aten.mm(%x, %v) : !wide
  %r = torch.aten.mul.Tensor(%active, %up) : !wide
  func.return %r : !wide
}

// The norm is recognised first, and then takes in the add that is left before it.
// CHECK-LABEL: func.func @residual_and_norm(
// CHECK-NEXT:  %[[N:.*]], %[[SUM:.*]] = npu.add_rms_norm(%x, %y, weight=%w, eps=0.1)
// CHECK-NEXT:  func.return %[[N]], %[[SUM]]
// OPTIONS-LABEL: func.func @residual_and_norm(
// OPTIONS-NEXT:  %[[SUM:.*]] = torch.aten.add.Tensor(%x, %y)
// OPTIONS-NEXT:  npu.rms_norm(%[[SUM]],
func.func @residual_and_norm(%x: !x, %y: !x, %w: !w) -> (!x, !x) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %normed = torch.aten.rms_norm(%sum, [8], %w, 0.1) : !x
  func.return %normed, %sum : !x, !x
}

// A written-out LayerNorm becomes the call one stage before the modulation looks for that call.
// CHECK-LABEL: func.func @modulated_norm(
// CHECK-NEXT:  %[[R:.*]] = npu.ada_layer_norm(%x, %factor, %shift, eps=0.1, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @modulated_norm(%x: !x, %factor: !x, %shift: !x) -> !x {
  %mean = torch.aten.mean.dim(%x, [1], true) : !row
  %centred = torch.aten.sub.Tensor(%x, %mean) : !x
  %variance = torch.aten.var.dim(%x, [1], false, true) : !row
  %padded = torch.aten.add.Tensor(%variance, 0.1) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%centred, %scale) : !x
  %scaled = torch.aten.mul.Tensor(%normed, %factor) : !x
  %r = torch.aten.add.Tensor(%scaled, %shift) : !x
  func.return %r : !x
}

// Grouping is the last stage and waits for autograd, so --fuse-differentiable leaves it out.
// ALL-LABEL: func.func @small_matmuls(
// ALL-NEXT:  npu.grouped_matmul([%x, %x], [%u, %v])
// DIFF-LABEL: func.func @small_matmuls(
// DIFF-NEXT:  torch.aten.mm(%x, %u)
// DIFF-NEXT:  torch.aten.mm(%x, %v)
func.func @small_matmuls(%x: !x, %u: !x, %v: !x) -> (!x, !x) {
  %first = torch.aten.mm(%x, %u) : !x
  %second = torch.aten.mm(%x, %v) : !x
  func.return %first, %second : !x, !x
}
