// RUN: ascir-opt %s --optimize | filecheck %s --check-prefix=OPTIMIZE
// RUN: ascir-opt %s --before-autograd | filecheck %s --check-prefix=TRAIN
// RUN: ascir-opt %s --optimize --fuse-kernels --lower-kernels | filecheck %s --check-prefix=KERNELS
// RUN: ascir-opt %s --optimize --lower | filecheck %s --check-prefix=HOST
// RUN: ascir-opt %s --optimize --lower-to-kernels --lower-to-host | filecheck %s --check-prefix=HOST
// RUN: ascir-opt %s --canonicalize --fuse | filecheck %s --check-prefix=OPTIMIZE
// RUN: ascir-opt %s --optimize --lower-to-kernels | filecheck %s --check-prefix=LOWER

!x = !torch.tensor<[batch, 64], f32>
!row = !torch.tensor<[batch, 1], f32>
!w = !torch.tensor<[64], f32>
!part = !torch.tensor<[batch, 16], f32>
!cache = !torch.tensor<[4, 8], f16>

// A norm is fused, for training with its statistics, and alone it ends as the vendor's call.
// OPTIMIZE-LABEL: func.func @norm(
// OPTIMIZE-NEXT:    %[[R:.*]] = npu.rms_norm(%x, weight=%w,
// OPTIMIZE-NEXT:    func.return %[[R]]
// TRAIN-LABEL:    func.func @norm(
// TRAIN-NEXT:       %[[R:\w+]], %{{\w+}} = npu.rms_norm_forward(%x, weight=%w,
// TRAIN-NEXT:       func.return %[[R]]
// LOWER-LABEL:    func.func @norm(
// LOWER:            %[[R:\w+]], %{{\w+}} = torch.npu.npu_rms_norm(
// LOWER-NEXT:       func.return %[[R]]
func.func @norm(%x: !x {torch.trained = #torch.literal<true>}, %w: !w) -> !x {
  %squares = torch.aten.pow.Tensor_Scalar(%x, 2) : !x
  %mean = torch.aten.mean.dim(%squares, [-1], true) : !row
  %padded = torch.aten.add.Tensor(%mean, 1.0e-06) : !row
  %scale = torch.aten.rsqrt(%padded) : !row
  %normed = torch.aten.mul.Tensor(%x, %scale) : !x
  %r = torch.aten.mul.Tensor(%w, %normed) : !x
  func.return %r : !x
}

// A sum of a stack becomes adds, and then one tiled kernel that reads the slices in place.
// OPTIMIZE-LABEL: func.func @stack_sum(
// OPTIMIZE-NOT:     torch.aten.stack
// OPTIMIZE:         torch.aten.add.Tensor(
// TRAIN-LABEL:    func.func @stack_sum(
// TRAIN-NOT:        torch.aten.stack
// TRAIN:            torch.aten.add.Tensor(
// KERNELS-LABEL:  func.func @stack_sum(
// KERNELS-NEXT:     kernel.launch({{.*}}, programs=
// KERNELS-NOT:      kernel.segment
// LOWER-LABEL:    func.func @stack_sum(
// LOWER-NEXT:       %[[R:.*]] = kernel.launch(@{{\w+}}, [%x],
// LOWER-NEXT:       func.return %[[R]]
// LOWER:          kernel.func(
// LOWER:            kernel.for(
// LOWER:            kernel.store(
// HOST-LABEL:     func.func @stack_sum(
// HOST:             host.check_tensor(%x,
// HOST-NEXT:        %[[X:.*]] = host.fit(%x,
// HOST-NEXT:        %[[R:.*]] = host.empty()
// HOST-NEXT:        host.launch(@{{\w+}}, [%[[X]], %[[R]]],
// HOST-NEXT:        host.release([%[[X]]])
// HOST-NEXT:        host.yield([%[[R]]])
func.func @stack_sum(%x: !x) -> !part {
  %a, %b, %c, %d = torch.aten.split.Tensor(%x, 16, dim=1) : !part, !part, !part, !part
  %stack = torch.aten.stack([%a, %b, %c, %d]) : !torch.tensor<[4, batch, 16], f32>
  %r = torch.aten.sum.dim_IntList(%stack, [0]) : !part
  func.return %r : !part
}

// A launch that writes stays without a user, and the reads around it are not merged.
// LOWER-LABEL:    func.func @kernel_write(
// LOWER-NEXT:       torch.aten.cumsum(%cache, 1)
// LOWER-NEXT:       kernel.launch(@{{\w+}}, [%new], into=[%cache],
// LOWER:            torch.aten.cumsum(%cache, 1)
func.func @kernel_write(%cache: !cache, %new: !torch.tensor<[4, 3], f16>) -> (!cache, !cache) {
  %before = torch.aten.cumsum(%cache, 1) : !cache
  %written = kernel.launch(@kernel_write_kernel, [%new], into=[%cache], strides=[[3, 1], [8, 1]]) : !cache
  %after = torch.aten.cumsum(%cache, 1) : !cache
  func.return %before, %after : !cache, !cache
}
kernel.func(@kernel_write_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[4], width=3) {
    %row = kernel.load(%from, strides=[3, 1]) : !kernel.row<3, f16>
    kernel.store(%row, %to, offset=2, strides=[8, 1])
  }
}
