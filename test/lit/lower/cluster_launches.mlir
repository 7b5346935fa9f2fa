// RUN: ascir-opt %s --cluster-launches | filecheck %s
// RUN: ascir-opt %s --cluster-launches --target=cpu | filecheck %s --check-prefix=CPU
// RUN: ascir-opt %s --cluster-launches --no-kernels --verify-unchanged

!half = !torch.tensor<[8, 8], f16>
!full = !torch.tensor<[8, 8], f32>
!large = !torch.tensor<[8192, 8192], f16>

// The casts of all weights come first, where one kernel can take them. A CPU shares no launches.
// CHECK-LABEL: func.func @casts_of_weights(
// CHECK-NEXT:    torch.aten._to_copy(%w,
// CHECK-NEXT:    torch.aten._to_copy(%v,
// CHECK-NEXT:    torch.aten.neg(
// CHECK-NEXT:    torch.aten.mm(
// CHECK-NEXT:    torch.aten.mm(
// CPU-LABEL:   func.func @casts_of_weights(
// CPU-NEXT:      torch.aten._to_copy(%w,
// CPU-NEXT:      torch.aten.mm(
// CPU-NEXT:      torch.aten._to_copy(%v,
func.func @casts_of_weights(%x: !half, %w: !full, %v: !full) -> !half {
  %w16 = torch.aten._to_copy(%w, dtype=f16) : !half
  %hidden = torch.aten.mm(%x, %w16) : !half
  %v16 = torch.aten._to_copy(%v, dtype=f16) : !half
  %negated = torch.aten.neg(%v16) : !half
  %r = torch.aten.mm(%hidden, %negated) : !half
  func.return %r : !half
}

// The casts of all gradients come last.
// CHECK-LABEL: func.func @casts_of_gradients(
// CHECK-NEXT:    %[[FIRST:.*]] = torch.aten.mm(
// CHECK-NEXT:    %[[SECOND:.*]] = torch.aten.mm(
// CHECK-NEXT:    torch.aten._to_copy(%[[FIRST]],
// CHECK-NEXT:    torch.aten._to_copy(%[[SECOND]],
// CPU-LABEL:   func.func @casts_of_gradients(
// CPU-NEXT:      torch.aten.mm(
// CPU-NEXT:      torch.aten._to_copy(
// CPU-NEXT:      torch.aten.mm(
func.func @casts_of_gradients(%x: !half, %gradient: !half) -> (!full, !full) {
  %first = torch.aten.mm(%x, %gradient) : !half
  %first32 = torch.aten._to_copy(%first, dtype=f32) : !full
  %second = torch.aten.mm(%first, %gradient) : !half
  %second32 = torch.aten._to_copy(%second, dtype=f32) : !full
  func.return %first32, %second32 : !full, !full
}

// A large result leaves the chain that it would break, but holds no memory past the next matmul.
// CHECK-LABEL: func.func @large_result(
// CHECK-NEXT:    torch.aten.mm(
// CHECK-NEXT:    torch.aten.exp(
// CHECK-NEXT:    torch.aten.neg(
// CHECK-NEXT:    torch.aten.mm(
// CPU-LABEL:   func.func @large_result(
// CPU:           torch.aten.exp(
// CPU-NEXT:      torch.aten.neg(
// CPU-NEXT:      torch.aten.mm(
func.func @large_result(%x: !large) -> (!large, !large) {
  %first = torch.aten.mm(%x, %x) : !large
  %result = torch.aten.neg(%first) : !large
  %hidden = torch.aten.exp(%first) : !large
  %second = torch.aten.mm(%hidden, %x) : !large
  func.return %result, %second : !large, !large
}
