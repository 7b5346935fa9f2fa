// RUN: ascir-opt %s --hoist-to-load --verify-diagnostics

// The host has no way to run a fused operation that was not lowered.
!x = !torch.tensor<[8, 8], f32>
func.func @fused(%x: !x) -> !x {
  // expected-error @below {{npu.gelu cannot be lowered: run --lower instead}}
  %r = npu.gelu(%x, kind="tanh", dtype=f32) : !x
  func.return %r : !x
}
