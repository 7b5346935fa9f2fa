// RUN: ascir-opt %s --canonicalize --fuse-grouped-matmul="min-groups=2 max-groups=4" | filecheck %s
// RUN: ascir-opt %s --canonicalize --fuse-grouped-matmul --remarks -o %t 2>&1 | filecheck %s --check-prefix=DEFAULT

!x = !torch.tensor<[batch, 16], f16>
!w = !torch.tensor<[16, 8], f16>
!t = !torch.tensor<[8, 16], f16>
!b = !torch.tensor<[8], f16>
!y = !torch.tensor<[batch, 8], f16>

// DEFAULT: missed grouped_matmul: 2 similar matmuls are fewer than min-groups=8
// CHECK-LABEL: @inner_sizes_differ(
// CHECK-NEXT: %p, %q = npu.grouped_matmul([%x, %z], [%w, %v]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %q], dim=1)
// CHECK-NEXT: func.return %r
func.func @inner_sizes_differ(%x: !x, %w: !w, %z: !torch.tensor<[batch, 24], f16>, %v: !torch.tensor<[24, 8], f16>) -> !torch.tensor<[batch, 16], f16> {
  %p = torch.aten.matmul(%x, %w) : !y
  %q = torch.aten.mm(%z, %v) : !y
  %r = torch.aten.cat([%p, %q], dim=-1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// CHECK-LABEL: @each_spelling_of_a_bias(
// CHECK-NEXT: %reshape = torch.aten.reshape(%row, [8])
// CHECK-NEXT: %p, %q = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %reshape]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %q], dim=1)
// CHECK-NEXT: func.return %r
func.func @each_spelling_of_a_bias(%x: !x, %w: !w, %b: !b, %row: !torch.tensor<[1, 8], f16>) -> !torch.tensor<[batch, 16], f16> {
  %p = torch.aten.addmm(%b, %x, %w) : !y
  %m = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.add.Tensor(%row, %m) : !y
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// CHECK-LABEL: @biased_and_plain_keep_their_order(
// CHECK-NEXT: %t, %q = npu.grouped_matmul([%x, %x], [%v, %w], biases=[%b, %b]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %p, %s = npu.grouped_matmul([%x, %x], [%w, %v]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%t, %p, %other, %q, %s], dim=1)
// CHECK-NEXT: func.return %r
func.func @biased_and_plain_keep_their_order(%x: !x, %w: !w, %v: !w, %b: !b, %other: !y) -> !torch.tensor<[batch, 40], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.addmm(%b, %x, %w) : !y
  %s = torch.aten.mm(%x, %v) : !y
  %t = torch.aten.addmm(%b, %x, %v) : !y
  %r = torch.aten.cat([%t, %p, %other, %q, %s], dim=1) : !torch.tensor<[batch, 40], f16>
  func.return %r : !torch.tensor<[batch, 40], f16>
}

// CHECK-LABEL: @bucket_by_weight_layout(
// CHECK-NEXT: %permute = torch.aten.permute(%t, [1, 0])
// CHECK-NEXT: %permute_1 = torch.aten.permute(%u, [1, 0])
// CHECK-NEXT: %p, %s = npu.grouped_matmul([%x, %x], [%permute, %permute_1]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %q, %z = npu.grouped_matmul([%x, %x], [%w, %v]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %q, %s, %z], dim=1)
// CHECK-NEXT: func.return %r
func.func @bucket_by_weight_layout(%x: !x, %w: !w, %v: !w, %t: !t, %u: !t) -> !torch.tensor<[batch, 32], f16> {
  %p = torch.aten.linear(%x, %t) : !y
  %q = torch.aten.mm(%x, %w) : !y
  %s = torch.aten.linear(%x, %u) : !y
  %z = torch.aten.mm(%x, %v) : !y
  %r = torch.aten.cat([%p, %q, %s, %z], dim=1) : !torch.tensor<[batch, 32], f16>
  func.return %r : !torch.tensor<[batch, 32], f16>
}

// CHECK-LABEL: @small_bucket_stays(
// CHECK-NEXT: %q = torch.aten.mm(%x, %narrow)
// CHECK-NEXT: %p, %s = npu.grouped_matmul([%x, %x], [%w, %v]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %q, %s], dim=1)
// CHECK-NEXT: func.return %r
func.func @small_bucket_stays(%x: !x, %w: !w, %v: !w, %narrow: !torch.tensor<[16, 4], f16>) -> !torch.tensor<[batch, 20], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.mm(%x, %narrow) : !torch.tensor<[batch, 4], f16>
  %s = torch.aten.mm(%x, %v) : !y
  %r = torch.aten.cat([%p, %q, %s], dim=1) : !torch.tensor<[batch, 20], f16>
  func.return %r : !torch.tensor<[batch, 20], f16>
}

// Three and two, not four and one.
// CHECK-LABEL: @calls_are_evenly_filled(
// CHECK-NEXT: %p0, %p1, %p2 = npu.grouped_matmul([%x, %x, %x], [%w0, %w1, %w2])
// CHECK-NEXT: %p3, %p4 = npu.grouped_matmul([%x, %x], [%w3, %w4]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p0, %p1, %p2, %p3, %p4], dim=1)
// CHECK-NEXT: func.return %r
func.func @calls_are_evenly_filled(%x: !x, %w0: !w, %w1: !w, %w2: !w, %w3: !w, %w4: !w) -> !torch.tensor<[batch, 40], f16> {
  %p0 = torch.aten.mm(%x, %w0) : !y
  %p1 = torch.aten.mm(%x, %w1) : !y
  %p2 = torch.aten.mm(%x, %w2) : !y
  %p3 = torch.aten.mm(%x, %w3) : !y
  %p4 = torch.aten.mm(%x, %w4) : !y
  %r = torch.aten.cat([%p0, %p1, %p2, %p3, %p4], dim=1) : !torch.tensor<[batch, 40], f16>
  func.return %r : !torch.tensor<[batch, 40], f16>
}

// CHECK-LABEL: @member_with_another_user_stays(
// CHECK-NEXT: %kept = torch.aten.mm(%x, %v)
// CHECK-NEXT: %p, %s = npu.grouped_matmul([%x, %x], [%w, %u]) : !torch.tensor<[batch, 8], f16>, !torch.tensor<[batch, 8], f16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %kept, %s], dim=1)
// CHECK-NEXT: func.return %r, %kept
func.func @member_with_another_user_stays(%x: !x, %w: !w, %v: !w, %u: !w) -> (!torch.tensor<[batch, 24], f16>, !y) {
  %p = torch.aten.mm(%x, %w) : !y
  %kept = torch.aten.mm(%x, %v) : !y
  %s = torch.aten.mm(%x, %u) : !y
  %r = torch.aten.cat([%p, %kept, %s], dim=1) : !torch.tensor<[batch, 24], f16>
  func.return %r, %kept : !torch.tensor<[batch, 24], f16>, !y
}

// CHECK-LABEL: @bf16_bias_at_max_rows(
// CHECK-NEXT: %p, %q = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !torch.tensor<[4096, 8], bf16>, !torch.tensor<[4096, 8], bf16>
// CHECK-NEXT: %r = torch.aten.cat([%p, %q], dim=1)
// CHECK-NEXT: func.return %r
func.func @bf16_bias_at_max_rows(%x: !torch.tensor<[4096, 16], bf16>, %w: !torch.tensor<[16, 8], bf16>, %b: !torch.tensor<[8], bf16>) -> !torch.tensor<[4096, 16], bf16> {
  %p = torch.aten.addmm(%b, %x, %w) : !torch.tensor<[4096, 8], bf16>
  %q = torch.aten.addmm(%b, %x, %w) : !torch.tensor<[4096, 8], bf16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[4096, 16], bf16>
  func.return %r : !torch.tensor<[4096, 16], bf16>
}

// CHECK-LABEL: @member_outside_the_contract_stays(
// CHECK-NEXT: %kept = torch.aten.mm(%long, %v)
// CHECK-NEXT: %p, %s = npu.grouped_matmul([%x, %x], [%w, %u])
func.func @member_outside_the_contract_stays(%x: !x, %long: !torch.tensor<[batch, 65536], f16>, %w: !w, %v: !torch.tensor<[65536, 8], f16>, %u: !w) -> !torch.tensor<[batch, 24], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %kept = torch.aten.mm(%long, %v) : !y
  %s = torch.aten.mm(%x, %u) : !y
  %r = torch.aten.cat([%p, %kept, %s], dim=1) : !torch.tensor<[batch, 24], f16>
  func.return %r : !torch.tensor<[batch, 24], f16>
}
