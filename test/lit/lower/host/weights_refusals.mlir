// RUN: ascir-opt %s --target=cpu --hoist-to-load --prepare-weights --verify-diagnostics

// An input cannot be packed at load.
!x = !torch.tensor<[8, 8], f32>
func.func @input(%x: !x, %w: !x) -> !x {
  // expected-error @below {{npu.packed_linear needs constant weights}}
  %r = npu.packed_linear(%x, %w) : !x
  func.return %r : !x
}
