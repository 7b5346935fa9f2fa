// RUN: ascir-opt %s --target=cpu --hoist-to-load --prepare-weights | filecheck %s

!x = !torch.tensor<[4, 8], f32>
!rows = !torch.tensor<[batch, 8], f32>
!w = !torch.tensor<[8, 8], f32>
!both = !torch.tensor<[16, 8], f32>

// A weight is packed once for the number of rows, however many matmuls use it.
// CHECK-LABEL: func.func @packed(
// CHECK-NEXT:    %[[PACKED:.*]] = host.packed_linear(%w, none, "relu", 4, true)
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %hidden = host.apply(%[[PACKED]], %x)
// CHECK-NEXT:      %r = host.apply(%[[PACKED]], %hidden)
func.func @packed(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %hidden = npu.packed_linear(%x, %w, activation="relu") : !x
  %r = npu.packed_linear(%hidden, %w, activation="relu") : !x
  func.return %r : !x
}

// With a dynamic batch it is packed for any number of rows.
// CHECK-LABEL: func.func @any_rows(
// CHECK-NEXT:    host.packed_linear(%w, none, "none", none, true)
func.func @any_rows(%x: !rows, %w: !w {torch.weight = #torch.literal<"w">}) -> !rows {
  %r = npu.packed_linear(%x, %w) : !rows
  func.return %r : !rows
}

// Whole weights can lie end to end in an artifact. One that is used twice cannot, nor can an input.
// CHECK-LABEL: func.func @joined(
// CHECK-NEXT:    %both = host.concatenated([%a, %b], 0)
// CHECK-NEXT:    %twice = torch.aten.cat([%a, %a])
// CHECK:         host.forward() {
// CHECK-NEXT:      %inputs = torch.aten.cat([%x, %y])
func.func @joined(%x: !w, %y: !w, %a: !w {torch.weight = #torch.literal<"a">}, %b: !w {torch.weight = #torch.literal<"b">}) -> !both {
  %both = torch.aten.cat([%a, %b]) : !both
  %twice = torch.aten.cat([%a, %a]) : !both
  %inputs = torch.aten.cat([%x, %y]) : !both
  %r = torch.aten.addcmul(%inputs, %both, %twice) : !both
  func.return %r : !both
}
