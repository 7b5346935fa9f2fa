// RUN: ascir-opt %s --fuse-kernels --lower-kernels --hoist-to-load --bufferize --reuse-buffers | filecheck %s

!x = !torch.tensor<[128, 128], f32>

// A temporary of 64 KiB is overwritten by its only user.
// CHECK-LABEL: func.func @matmul(
// CHECK:         %r = torch.aten.relu_(%hidden)
func.func @matmul(%x: !x) -> !x {
  %hidden = torch.aten.mm(%x, %x) : !x
  %r = torch.aten.relu(%hidden) : !x
  func.return %r : !x
}

// So is the result of a kernel.
// CHECK-LABEL: func.func @kernel(
// CHECK:         %[[NEW:.*]] = host.empty()
// CHECK:         %r = torch.aten.lgamma_(%[[NEW]])
func.func @kernel(%x: !x) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %hidden = torch.aten.exp(%negated) : !x
  %r = torch.aten.lgamma(%hidden) : !x
  func.return %r : !x
}
