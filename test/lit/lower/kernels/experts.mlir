// RUN: ascir-opt %s --fuse-kernels --tile-kernels | filecheck %s

!x = !torch.tensor<[8, 64], f16>
!pairs = !torch.tensor<[48, 64], f16>
!head = !torch.tensor<[8, 32], f16>
!wide = !torch.tensor<[1024, 4096], bf16>

// The weighted sum of the experts joins the next norm. A loop looks the rows up, so that they
// share one buffer.
// CHECK:      kernel.func(@kernel_0_combine_rms_norm)
// CHECK:      kernel.accumulate
// CHECK:      kernel.lookup
// CHECK:      kernel.yield
// CHECK-NOT:  kernel.lookup
// CHECK:      kernel.mean
func.func @combine(%rows: !pairs, %places: !torch.tensor<[48], i32>,
    %weights: !torch.tensor<[8, 6], f32>, %shared: !x) -> !x {
  %routed = npu.combine(%rows, %places, %weights) : !x
  %sum = torch.aten.add.Tensor(%routed, %shared) : !x
  %r = npu.rms_norm(%sum, eps=1.0e-06, dtype=f16) : !x
  func.return %r : !x
}

// A row of two parts is reduced part by part, so the norm needs no launch of its own.
// CHECK:      kernel.func(@kernel_1_rms_norm)
// CHECK:      kernel.sum
// CHECK:      kernel.sum
func.func @norm_of_halves(%a: !head, %b: !head) -> !x {
  %negated = torch.aten.neg(%b) : !head
  %joined = torch.aten.cat([%negated, %a], dim=1) : !x
  %r = npu.rms_norm(%joined, eps=1.0e-06, dtype=f16) : !x
  func.return %r : !x
}

// Rows that are looked up need no temporaries. So a row of 4,096 fits on the
// chip, and is read once.
// CHECK:      kernel.func(@kernel_2_combine_rms_norm)
// CHECK:      tile=[1, 4096]
func.func @wide(%rows: !torch.tensor<[8192, 4096], bf16>, %places: !torch.tensor<[8192], i32>,
    %weights: !torch.tensor<[1024, 8], f32>, %shared: !wide, %residual: !wide) -> (!wide, !wide) {
  %routed = npu.combine(%rows, %places, %weights) : !wide
  %both = torch.aten.add.Tensor(%routed, %shared) : !wide
  %sum = torch.aten.add.Tensor(%residual, %both) : !wide
  %r = npu.rms_norm(%sum, eps=1.0e-06, dtype=bf16) : !wide
  func.return %r, %sum : !wide, !wide
}
