// RUN: ascir-opt %s --fuse-matmul-bias --fuse-batch-norm | filecheck %s
// RUN: ascir-opt %s --fuse-batch-norm --fast-math --remarks 2>&1 | filecheck %s --check-prefix=FAST

// FAST: the folded f16 weights may overflow (fast_math)

!x = !torch.tensor<[8, 8], f16>
!w = !torch.tensor<[8], f16>
!m = !torch.tensor<[8, 8], bf16>
!v = !torch.tensor<[8], bf16>
!signal = !torch.tensor<[2, 8, 4], bf16>
!filter = !torch.tensor<[8, 8, 1], bf16>

// A matmul of matrices plus a row becomes addmm.
// CHECK-LABEL: func.func @bias(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.addmm(%b, %x, %w)
// CHECK-NEXT:  func.return %[[R]]
func.func @bias(%x: !m, %w: !m, %b: !v) -> !m {
  %product = torch.aten.mm(%x, %w) : !m
  %r = torch.aten.add.Tensor(%product, %b) : !m
  func.return %r : !m
}

// With a batch it becomes linear. The bias may come first, and have leading axes of size 1.
// CHECK-LABEL: func.func @bias_of_a_batch(
// CHECK-DAG:   %[[W:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-DAG:   %[[B:.*]] = torch.aten.reshape(%b, [8])
// CHECK:       %[[R:.*]] = torch.aten.linear(%x, %[[W]], bias=%[[B]])
// CHECK-NEXT:  func.return %[[R]]
func.func @bias_of_a_batch(
    %x: !torch.tensor<[2, 4, 8], bf16>, %w: !m, %b: !torch.tensor<[1, 1, 8], bf16>
) -> !torch.tensor<[2, 4, 8], bf16> {
  %product = torch.aten.matmul(%x, %w) : !torch.tensor<[2, 4, 8], bf16>
  %r = torch.aten.add.Tensor(%b, %product) : !torch.tensor<[2, 4, 8], bf16>
  func.return %r : !torch.tensor<[2, 4, 8], bf16>
}

// BatchNorm scales the weight's columns and becomes the bias. That arithmetic runs at load, in f32.
// CHECK-LABEL: func.func @batch_norm_after_a_matmul(
// CHECK:       %[[ROOT:.*]] = torch.aten.rsqrt(
// CHECK:       %[[FACTOR:.*]] = torch.aten.mul.Tensor(%[[ROOT]],
// CHECK:       torch.aten.reshape(%[[FACTOR]], [1, 8])
// CHECK-NOT:   batch_norm
// CHECK:       %[[R:.*]] = torch.aten.addmm(%{{\w+}}, %x, %{{\w+}})
// CHECK-NEXT:  func.return %[[R]]
func.func @batch_norm_after_a_matmul(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %gain: !v {torch.weight = #torch.literal<"gain">},
    %offset: !v {torch.weight = #torch.literal<"offset">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.mm(%x, %w) : !m
  %r = torch.aten.batch_norm(%y, %gain, %offset, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// A convolution's channels are its weight's first axis. The norm is spelt as after decomposition.
// CHECK-LABEL: func.func @batch_norm_after_a_convolution(
// CHECK:       %[[FACTOR:.*]] = torch.aten.rsqrt(
// CHECK:       torch.aten.reshape(%[[FACTOR]], [8, 1, 1])
// CHECK-NOT:   batch_norm
// CHECK:       %[[R:.*]] = torch.aten.conv1d(%x, %{{\w+}}, bias=%{{\w+}})
// CHECK-NEXT:  func.return %[[R]]
func.func @batch_norm_after_a_convolution(
    %x: !signal,
    %w: !filter {torch.weight = #torch.literal<"w">},
    %b: !v {torch.weight = #torch.literal<"b">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !signal {
  %y = torch.aten.conv1d(%x, %w, %b) : !signal
  %r, %saved, %rstd = torch.aten._native_batch_norm_legit_no_training(%y, none, none, %mean, %var, 0.1, 0.1) : !signal, !torch.tensor<[0], bf16>, !torch.tensor<[0], bf16>
  func.return %r : !signal
}

// Scaled f16 weights could overflow, so they are folded only with --fast-math.
// CHECK-LABEL: func.func @batch_norm_in_f16(
// CHECK:       torch.aten.batch_norm(
// FAST-LABEL: func.func @batch_norm_in_f16(
// FAST-NOT:   batch_norm
// FAST:       %[[R:.*]] = torch.aten.addmm(
// FAST-NEXT:  func.return %[[R]]
func.func @batch_norm_in_f16(
    %x: !x,
    %w: !x {torch.weight = #torch.literal<"w">},
    %mean: !w {torch.weight = #torch.literal<"mean">},
    %var: !w {torch.weight = #torch.literal<"var">}
) -> !x {
  %y = torch.aten.mm(%x, %w) : !x
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !x
  func.return %r : !x
}
