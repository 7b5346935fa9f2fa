// RUN: ascir-opt %s --fuse-gradients | filecheck %s --check-prefix=FUSE
// RUN: ascir-opt %s --fuse=training | filecheck %s --check-prefix=FUSE
// RUN: ascir-opt %s --target=cpu --lower-to-kernels=training | filecheck %s --check-prefix=LOWER
// RUN: ascir-opt %s --target=cpu --after-autograd | filecheck %s --check-prefixes=BOTH,LOWER

!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>
!rows = !torch.tensor<[4, 1024], f32>
!w = !torch.tensor<[1024, 1024], f32>

// The gradients of slices that cover a tensor are joined, with no zeros and no add.
// FUSE-LABEL: func.func @halves(
// FUSE-NOT:     {{slice_backward|aten.add}}
// FUSE:         func.return
// BOTH-LABEL: func.func @halves(
// BOTH-NOT:     {{slice_backward|\.add}}
// BOTH:         func.return
func.func @halves(%da: !half, %db: !half) -> !x {
  %a = torch.aten.slice_backward(%da, [batch, 8], 1, 0, 4, 1) : !x
  %b = torch.aten.slice_backward(%db, [batch, 8], 1, 4, 8, 1) : !x
  %r = torch.aten.add.Tensor(%a, %b) : !x
  func.return %r : !x
}

// A large weight that is trained goes to the faster library, and is not packed.
// LOWER-LABEL: func.func @linear(
// LOWER:         npu.library_linear(%x,
func.func @linear(%x: !rows, %w: !w) -> !rows {
  %transposed = torch.aten.permute(%w, [1, 0]) : !w
  %r = torch.aten.mm(%x, %transposed) : !rows
  func.return %r : !rows
}
