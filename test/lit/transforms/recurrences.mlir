// RUN: ascir-opt %s --fuse-recurrences | filecheck %s
// RUN: ascir-opt %s --fuse-recurrences --expand-loop-kernels | filecheck %s --check-prefix=TILES
// RUN: ascir-opt %s --fuse-recurrences --expand-loop-kernels --target cpu | filecheck %s --check-prefix=CPU
// RUN: ascir-opt %s --fuse-recurrences --decompose=legal-ops=aten.softplus,aten.sigmoid | filecheck %s --check-prefix=TORCH

!state = !torch.tensor<[2, 2, 16, 16], f32>
!heads = !torch.tensor<[2, n, 2, 16], bf16>
!gate = !torch.tensor<[2, n, 2], bf16>
!wide = !torch.tensor<[2, n, 2], f32>
!each = !torch.tensor<[2], f32>

// The gates and the copy of the state go into the operation. Ascend takes a prompt in chunks.
// CHECK-LABEL: @gated(
// CHECK-NEXT: %{{.*}}, %[[Y:.*]] = npu.delta_rule(%s, %x, %x, %x, %a, {{.*}}%b, {{.*}}%rate, {{.*}}%bias, resumes=true, scale=0.25, eps=0.5, most_beta=2.0)
// CHECK-NEXT: func.return %[[Y]]
// TILES-LABEL: @gated(
// TILES-NEXT: kernel.launch(@kernel_0_within_chunks
// TILES-NEXT: kernel.launch(@kernel_1_delta_rule, {{.*}} into=[%s]
// CPU-LABEL: @gated(
// CPU-NEXT: kernel.launch(@kernel_0_delta_rule, {{.*}} into=[%s]
// CPU-NEXT: func.return
// TORCH-LABEL: @gated(
// TORCH: %{{.*}}, %[[LAST:.*]] = torch.ascir.delta_rule(%s,
// TORCH-NEXT: torch.aten.copy_(%s, %[[LAST]])
func.func @gated(%s: !state, %x: !heads, %a: !gate, %b: !gate, %rate: !each, %bias: !each) -> !heads {
  %0 = torch.aten._to_copy(%a, dtype=f32) : !wide
  %1 = torch.aten.add.Tensor(%0, %bias) : !wide
  %2 = torch.aten.softplus(%1) : !wide
  %g = torch.aten.mul.Tensor(%rate, %2) : !wide
  %3 = torch.aten.sigmoid(%b) : !gate
  %beta = torch.aten.mul.Tensor(%3, 2.0) : !gate
  %y, %last = torch.ascir.delta_rule(%s, %x, %x, %x, %g, %beta, 0.25, 0.5) : !heads, !state
  %4 = torch.aten.copy_(%s, %last) : !state
  func.return %y : !heads
}

// A softplus of another slope is no gate of the operation's, so it stays outside.
// CHECK-LABEL: @another_gate(
// CHECK: %[[G:.*]] = torch.aten.mul.Tensor
// CHECK-NEXT: npu.delta_rule(%s, %x, %x, %x, %[[G]], resumes=false, scale=0.25)
func.func @another_gate(%s: !state, %x: !heads, %a: !wide, %rate: !each, %bias: !each) -> !heads {
  %1 = torch.aten.add.Tensor(%a, %bias) : !wide
  %2 = torch.aten.softplus(%1, beta=2) : !wide
  %g = torch.aten.mul.Tensor(%rate, %2) : !wide
  %y, %last = torch.ascir.delta_rule(none, %x, %x, %x, %g, none, 0.25, none) : !heads, !state
  %4 = torch.aten.copy_(%s, %last) : !state
  func.return %y : !heads
}

!window = !torch.tensor<[2, 4, 8], f32>
!turned = !torch.tensor<[2, 8, 4], f32>
!tokens = !torch.tensor<[2, 1, 8], f32>
!taps = !torch.tensor<[4, 8], f32>

// The model sees its window with the channels first.
// CHECK-LABEL: @transposed_window(
// CHECK: npu.causal_conv({{.*}}, %x, %w, resumes=true, silu=true)
// CHECK-NOT: copy_
func.func @transposed_window(%s: !window, %x: !tokens, %w: !taps) -> !tokens {
  %seen = torch.aten.permute(%s, [0, 2, 1]) : !turned
  %y, %last = torch.ascir.causal_conv(%s, %x, %w, none, true) : !tokens, !window
  %0 = torch.aten.permute(%last, [0, 2, 1]) : !turned
  %1 = torch.aten.copy_(%seen, %0) : !turned
  func.return %y : !tokens
}

// The first state must stay as it is, so the kernel gets a copy.
// CHECK-LABEL: @kept_elsewhere(
// CHECK: %[[COPY:.*]] = torch.aten.clone
// CHECK-NEXT: {{^ *}}%[[LAST:.*]], %{{.*}} = npu.causal_conv(%[[COPY]], %x, %w, resumes=true)
// CHECK-NEXT: torch.aten.copy_(%other, %[[LAST]])
func.func @kept_elsewhere(%s: !window, %other: !window, %x: !tokens, %w: !taps) -> !tokens {
  %y, %last = torch.ascir.causal_conv(%s, %x, %w, none, false) : !tokens, !window
  %1 = torch.aten.copy_(%other, %last) : !window
  func.return %y : !tokens
}

// CHECK-LABEL: @from_zeros(
// CHECK-NEXT: {{^ *}}%[[NEW:.*]] = torch.aten.empty.memory_format
// CHECK-NEXT: npu.selective_scan(%[[NEW]], %x, %x, %a, %b, %b, resumes=false)
func.func @from_zeros(%x: !tokens, %a: !torch.tensor<[8, 4], f32>, %b: !torch.tensor<[2, 1, 4], f32>) -> (!tokens, !turned) {
  %y, %last = torch.ascir.selective_scan(none, %x, %x, %a, %b, %b) : !tokens, !turned
  func.return %y, %last : !tokens, !turned
}
