// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 16], f16>
!w = !torch.tensor<[16], f16>
!statistic = !torch.tensor<[4, 1], f32>
!sums = !torch.tensor<[16], f32>

// The operator's second result, the statistic, is left unused.
// CHECK-LABEL: @rms_norm(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK: %[[R:.*]], %{{.*}} = torch.npu.npu_rms_norm(%[[X]], %[[W]], epsilon=0.1)
// CHECK-NEXT: func.return %[[R]]
func.func @rms_norm(%x: !x, %w: !w) -> !x {
  %r = npu.rms_norm(%x, %w, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The operator wants a weight, so it gets ones.
// CHECK-LABEL: @no_weight(
// CHECK-DAG: %[[ONES:.*]] = torch.aten.full([16], 1
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK: torch.npu.npu_rms_norm(%[[X]], %[[ONES]], epsilon=0.1)
func.func @no_weight(%x: !x) -> !x {
  %r = npu.rms_norm(%x, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// The vendor gives the sum last.
// CHECK-LABEL: @add_rms_norm(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[Y:.*]] = torch.aten.contiguous(%y)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK: %[[NORMED:.*]], %{{.*}}, %[[SUM:.*]] = torch.npu.npu_add_rms_norm(%[[X]], %[[Y]],
// CHECK-SAME: %[[W]], epsilon=0.1)
// CHECK-NEXT: func.return %[[NORMED]], %[[SUM]]
func.func @add_rms_norm(%x: !x, %y: !x, %w: !w) -> (!x, !x) {
  %normed, %sum = npu.add_rms_norm(%x, %y, %w, eps=0.1) : !x, !x
  func.return %normed, %sum : !x, !x
}

// With LayerNorm, the sum must be asked for.
// CHECK-LABEL: @add_layer_norm(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[Y:.*]] = torch.aten.contiguous(%y)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[B:.*]] = torch.aten.contiguous(%b)
// CHECK: %[[NORMED:.*]], %{{.*}}, %{{.*}}, %[[SUM:.*]] = torch.npu.npu_add_layer_norm(%[[X]],
// CHECK-SAME: %[[Y]], %[[W]], %[[B]], epsilon=0.1, additional_output=true)
// CHECK-NEXT: func.return %[[NORMED]], %[[SUM]]
func.func @add_layer_norm(%x: !x, %y: !x, %w: !w, %b: !w) -> (!x, !x) {
  %normed, %sum = npu.add_layer_norm(%x, %y, %w, %b, eps=0.1) : !x, !x
  func.return %normed, %sum : !x, !x
}

// The channels of GroupNorm are on axis 1.
// CHECK-LABEL: @group_norm_silu(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[B:.*]] = torch.aten.contiguous(%b)
// CHECK: torch.npu.npu_group_norm_silu(%[[X]], %[[W]], %[[B]], 4, eps=0.1)
func.func @group_norm_silu(%x: !torch.tensor<[2, 16, 5], f16>, %w: !w, %b: !w)
    -> !torch.tensor<[2, 16, 5], f16> {
  %r = npu.group_norm_silu(%x, %w, %b, groups=4, eps=0.1) : !torch.tensor<[2, 16, 5], f16>
  func.return %r : !torch.tensor<[2, 16, 5], f16>
}

// The vendor takes the weight before the statistic.
// CHECK-LABEL: @rms_norm_backward(
// CHECK-DAG: %[[GRADIENT:.*]] = torch.aten.contiguous(%gradient)
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[RSTD:.*]] = torch.aten.contiguous(%rstd)
// CHECK: torch.npu.npu_rms_norm_backward(%[[GRADIENT]], %[[X]], %[[W]], %[[RSTD]])
func.func @rms_norm_backward(%gradient: !x, %x: !x, %rstd: !statistic, %w: !w) -> (!x, !sums) {
  %dx, %dw = npu.rms_norm_backward(%gradient, %x, %rstd, %w) : !x, !sums
  func.return %dx, %dw : !x, !sums
}

// The operator wants both summands of the forward pass. Their sum and zeros stand for them.
// CHECK-LABEL: @layer_norm_backward(
// CHECK-DAG: %[[ZEROS:.*]] = torch.aten.full([4, 16], 0
// CHECK-DAG: %[[GRADIENT:.*]] = torch.aten.contiguous(%gradient)
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[RSTD:.*]] = torch.aten.contiguous(%rstd)
// CHECK-DAG: %[[MEAN:.*]] = torch.aten.contiguous(%mean)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[SKIPPED:.*]] = torch.aten.contiguous(%skipped)
// CHECK: torch.npu.npu_add_layer_norm_backward(%[[GRADIENT]], %[[X]], %[[ZEROS]], %[[RSTD]],
// CHECK-SAME: %[[MEAN]], %[[W]], %[[SKIPPED]])
func.func @layer_norm_backward(%gradient: !x, %x: !x, %mean: !statistic, %rstd: !statistic,
    %w: !w, %skipped: !x) -> (!x, !sums, !sums) {
  %dx, %dw, %db = npu.layer_norm_backward(%gradient, %x, %mean, %rstd, %w, %skipped)
      : !x, !sums, !sums
  func.return %dx, %dw, %db : !x, !sums, !sums
}
