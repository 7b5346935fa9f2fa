// RUN: ascir-opt %s --legalize-triton | ascir-opt | filecheck %s --check-prefixes=CHECK,NPU
// RUN: ascir-opt %s --legalize-triton --target=cuda | filecheck %s --check-prefixes=CHECK,GPU
// RUN: ascir-opt %s --legalize-triton --target=cpu --verify-unchanged

// Bools travel as i8.
// CHECK-LABEL: kernel.func(@bools)
// CHECK-NEXT:    (%in: !kernel.buffer<i8>, %out: !kernel.buffer<i8>)
// CHECK-NEXT:    %[[BYTES:.*]] = kernel.load(%in, strides=[0, 1]) : !kernel.tile<1, 8, i8>
// CHECK:         %mask = kernel.ne(%[[BYTES]],
// CHECK-NEXT:    %[[STORED:.*]] = kernel.cast(%mask) : !kernel.tile<1, 8, i8>
// CHECK-NEXT:    kernel.store(%[[STORED]], %out,
kernel.func(@bools) {
^entry(%in: !kernel.buffer<bool>, %out: !kernel.buffer<bool>):
  %mask = kernel.load(%in, strides=[0, 1]) : !kernel.tile<1, 8, bool>
  kernel.store(%mask, %out, strides=[0, 1])
}

// Huawei's compiler must not see that a stride is 2, and its cast to int8 saturates.
// CHECK-LABEL: kernel.func(@pairs)
// NPU:           %two = kernel.minimum(
// NPU-NEXT:      kernel.load(%in, strides=[0, %two])
// NPU-NEXT:      kernel.saturate(%even)
// GPU:           kernel.load(%in, strides=[0, 2])
// GPU-NEXT:      kernel.cast(%even)
kernel.func(@pairs) {
^entry(%in: !kernel.buffer<f32>, %out: !kernel.buffer<i8>):
  %even = kernel.load(%in, strides=[0, 2]) : !kernel.tile<1, 8, f32>
  %bytes = kernel.cast(%even) : !kernel.tile<1, 8, i8>
  kernel.store(%bytes, %out, strides=[0, 1])
}

func.func @main(%mask: !torch.tensor<[8], bool>, %x: !torch.tensor<[16], f32>) {
  %a = kernel.launch(@bools, [%mask], strides=[[1], [1]], programs=1) : !torch.tensor<[8], bool>
  %b = kernel.launch(@pairs, [%x], strides=[[1], [1]], programs=1) : !torch.tensor<[8], i8>
  func.return
}
