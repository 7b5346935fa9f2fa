// RUN: ascir-opt %s --canonicalize --fuse-grouped-matmul="min-groups=2 max-groups=4" | filecheck %s
// RUN: ascir-opt %s --canonicalize --fuse-grouped-matmul | filecheck %s --check-prefix=DEFAULT

!x = !torch.tensor<[batch, 16], f16>
!w = !torch.tensor<[16, 8], f16>
!t = !torch.tensor<[8, 16], f16>
!b = !torch.tensor<[8], f16>
!y = !torch.tensor<[batch, 8], f16>

// By default a group takes eight matmuls, which only the last function has.
// DEFAULT-NOT: npu.grouped_matmul

// Members must have the same result shape, but not the same inner size.
// CHECK-LABEL: func.func @inner_sizes_differ(
// CHECK-NEXT:  %[[P:.*]], %[[Q:.*]] = npu.grouped_matmul([%x, %z], [%w, %v])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[Q]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @inner_sizes_differ(%x: !x, %w: !w, %z: !torch.tensor<[batch, 24], f16>, %v: !torch.tensor<[24, 8], f16>) -> !torch.tensor<[batch, 16], f16> {
  %p = torch.aten.matmul(%x, %w) : !y
  %q = torch.aten.mm(%z, %v) : !y
  %r = torch.aten.cat([%p, %q], dim=-1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// A bias may come from `addmm`, or from an add of a row.
// CHECK-LABEL: func.func @each_spelling_of_a_bias(
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%row, [8])
// CHECK-NEXT:  %[[P:.*]], %[[Q:.*]] = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %[[RESHAPE]]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[Q]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @each_spelling_of_a_bias(%x: !x, %w: !w, %b: !b, %row: !torch.tensor<[1, 8], f16>) -> !torch.tensor<[batch, 16], f16> {
  %p = torch.aten.addmm(%b, %x, %w) : !y
  %m = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.add.Tensor(%row, %m) : !y
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 16], f16>
  func.return %r : !torch.tensor<[batch, 16], f16>
}

// Matmuls with and without a bias are two groups, and the cat keeps its order.
// CHECK-LABEL: func.func @biased_and_plain_keep_their_order(
// CHECK-NEXT:  %[[T:.*]], %[[Q:.*]] = npu.grouped_matmul([%x, %x], [%v, %w], biases=[%b, %b])
// CHECK-NEXT:  %[[P:.*]], %[[S:.*]] = npu.grouped_matmul([%x, %x], [%w, %v])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[T]], %[[P]], %other, %[[Q]], %[[S]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @biased_and_plain_keep_their_order(%x: !x, %w: !w, %v: !w, %b: !b, %other: !y) -> !torch.tensor<[batch, 40], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.addmm(%b, %x, %w) : !y
  %s = torch.aten.mm(%x, %v) : !y
  %t = torch.aten.addmm(%b, %x, %v) : !y
  %r = torch.aten.cat([%t, %p, %other, %q, %s], dim=1) : !torch.tensor<[batch, 40], f16>
  func.return %r : !torch.tensor<[batch, 40], f16>
}

// The vendor takes transposed weights, but not beside plain ones.
// CHECK-LABEL: func.func @bucket_by_weight_layout(
// CHECK-NEXT:  %[[T_PERMUTE:.*]] = torch.aten.permute(%t, [1, 0])
// CHECK-NEXT:  %[[U_PERMUTE:.*]] = torch.aten.permute(%u, [1, 0])
// CHECK-NEXT:  %[[P:.*]], %[[S:.*]] = npu.grouped_matmul([%x, %x], [%[[T_PERMUTE]], %[[U_PERMUTE]]])
// CHECK-NEXT:  %[[Q:.*]], %[[Z:.*]] = npu.grouped_matmul([%x, %x], [%w, %v])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[Q]], %[[S]], %[[Z]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @bucket_by_weight_layout(%x: !x, %w: !w, %v: !w, %t: !t, %u: !t) -> !torch.tensor<[batch, 32], f16> {
  %p = torch.aten.linear(%x, %t) : !y
  %q = torch.aten.mm(%x, %w) : !y
  %s = torch.aten.linear(%x, %u) : !y
  %z = torch.aten.mm(%x, %v) : !y
  %r = torch.aten.cat([%p, %q, %s, %z], dim=1) : !torch.tensor<[batch, 32], f16>
  func.return %r : !torch.tensor<[batch, 32], f16>
}

// A matmul of another width has none to be grouped with.
// CHECK-LABEL: func.func @small_bucket_stays(
// CHECK-NEXT:  %[[Q:.*]] = torch.aten.mm(%x, %narrow)
// CHECK-NEXT:  %[[P:.*]], %[[S:.*]] = npu.grouped_matmul([%x, %x], [%w, %v])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[Q]], %[[S]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @small_bucket_stays(%x: !x, %w: !w, %v: !w, %narrow: !torch.tensor<[16, 4], f16>) -> !torch.tensor<[batch, 20], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %q = torch.aten.mm(%x, %narrow) : !torch.tensor<[batch, 4], f16>
  %s = torch.aten.mm(%x, %v) : !y
  %r = torch.aten.cat([%p, %q, %s], dim=1) : !torch.tensor<[batch, 20], f16>
  func.return %r : !torch.tensor<[batch, 20], f16>
}

// Three and two, not four and one.
// CHECK-LABEL: func.func @calls_are_evenly_filled(
// CHECK-NEXT:  %[[P0:.*]], %[[P1:.*]], %[[P2:.*]] = npu.grouped_matmul([%x, %x, %x], [%w0, %w1, %w2])
// CHECK-NEXT:  %[[P3:.*]], %[[P4:.*]] = npu.grouped_matmul([%x, %x], [%w3, %w4])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P0]], %[[P1]], %[[P2]], %[[P3]], %[[P4]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @calls_are_evenly_filled(%x: !x, %w0: !w, %w1: !w, %w2: !w, %w3: !w, %w4: !w) -> !torch.tensor<[batch, 40], f16> {
  %p0 = torch.aten.mm(%x, %w0) : !y
  %p1 = torch.aten.mm(%x, %w1) : !y
  %p2 = torch.aten.mm(%x, %w2) : !y
  %p3 = torch.aten.mm(%x, %w3) : !y
  %p4 = torch.aten.mm(%x, %w4) : !y
  %r = torch.aten.cat([%p0, %p1, %p2, %p3, %p4], dim=1) : !torch.tensor<[batch, 40], f16>
  func.return %r : !torch.tensor<[batch, 40], f16>
}

// The others are grouped without it.
// CHECK-LABEL: func.func @member_with_another_user_stays(
// CHECK-NEXT:  %[[KEPT:.*]] = torch.aten.mm(%x, %v)
// CHECK-NEXT:  %[[P:.*]], %[[S:.*]] = npu.grouped_matmul([%x, %x], [%w, %u])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[KEPT]], %[[S]]], dim=1)
// CHECK-NEXT:  func.return %[[R]], %[[KEPT]]
func.func @member_with_another_user_stays(%x: !x, %w: !w, %v: !w, %u: !w) -> (!torch.tensor<[batch, 24], f16>, !y) {
  %p = torch.aten.mm(%x, %w) : !y
  %kept = torch.aten.mm(%x, %v) : !y
  %s = torch.aten.mm(%x, %u) : !y
  %r = torch.aten.cat([%p, %kept, %s], dim=1) : !torch.tensor<[batch, 24], f16>
  func.return %r, %kept : !torch.tensor<[batch, 24], f16>, !y
}

// `max-rows` itself is allowed.
// CHECK-LABEL: func.func @bf16_bias_at_max_rows(
// CHECK-NEXT:  %[[P:.*]], %[[Q:.*]] = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[Q]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @bf16_bias_at_max_rows(%x: !torch.tensor<[4096, 16], bf16>, %w: !torch.tensor<[16, 8], bf16>, %b: !torch.tensor<[8], bf16>) -> !torch.tensor<[4096, 16], bf16> {
  %p = torch.aten.addmm(%b, %x, %w) : !torch.tensor<[4096, 8], bf16>
  %q = torch.aten.addmm(%b, %x, %w) : !torch.tensor<[4096, 8], bf16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[4096, 16], bf16>
  func.return %r : !torch.tensor<[4096, 16], bf16>
}

// One inner size is above the vendor's limit, and the others are grouped.
// CHECK-LABEL: func.func @member_outside_the_contract_stays(
// CHECK-NEXT:  %[[KEPT:.*]] = torch.aten.mm(%long, %v)
// CHECK-NEXT:  %[[P:.*]], %[[S:.*]] = npu.grouped_matmul([%x, %x], [%w, %u])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%[[P]], %[[KEPT]], %[[S]]], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @member_outside_the_contract_stays(%x: !x, %long: !torch.tensor<[batch, 65536], f16>, %w: !w, %v: !torch.tensor<[65536, 8], f16>, %u: !w) -> !torch.tensor<[batch, 24], f16> {
  %p = torch.aten.mm(%x, %w) : !y
  %kept = torch.aten.mm(%long, %v) : !y
  %s = torch.aten.mm(%x, %u) : !y
  %r = torch.aten.cat([%p, %kept, %s], dim=1) : !torch.tensor<[batch, 24], f16>
  func.return %r : !torch.tensor<[batch, 24], f16>
}

// Eight matmuls are one call by default.
// CHECK-LABEL: func.func @eight_towers(
// CHECK-NEXT:  npu.grouped_matmul([%x, %x, %x, %x], [%w, %w, %w, %w])
// CHECK-NEXT:  npu.grouped_matmul([%x, %x, %x, %x], [%w, %w, %w, %w])
// DEFAULT-LABEL: func.func @eight_towers(
// DEFAULT-NEXT:  npu.grouped_matmul([%x, %x, %x, %x, %x, %x, %x, %x],
func.func @eight_towers(%x: !x, %w: !w) -> !torch.tensor<[batch, 64], f16> {
  %0 = torch.aten.mm(%x, %w) : !y
  %1 = torch.aten.mm(%x, %w) : !y
  %2 = torch.aten.mm(%x, %w) : !y
  %3 = torch.aten.mm(%x, %w) : !y
  %4 = torch.aten.mm(%x, %w) : !y
  %5 = torch.aten.mm(%x, %w) : !y
  %6 = torch.aten.mm(%x, %w) : !y
  %7 = torch.aten.mm(%x, %w) : !y
  %r = torch.aten.cat([%0, %1, %2, %3, %4, %5, %6, %7], dim=1) : !torch.tensor<[batch, 64], f16>
  func.return %r : !torch.tensor<[batch, 64], f16>
}
