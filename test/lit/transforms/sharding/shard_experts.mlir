// RUN: ascir-opt %s --shard="tensor-parallel=2 expert-parallel" | filecheck %s
// RUN: not ascir-opt %s --shard="tensor-parallel=3 expert-parallel" 2>&1 | filecheck %s --check-prefix=THREE

// THREE: cannot split the 4 experts at {{.*}}: 4 elements do not divide among 3 ranks

// A rank's experts come first in the routing. The rows of the others are left out of its sum.
// CHECK-LABEL: func.func @mixture(
// CHECK-SAME:  %w: !torch.tensor<[2, 16, 16], f16>
// CHECK:       %[[IDS:.*]] = torch.aten.where.self(
// CHECK-NEXT:  npu.route(%x, %[[IDS]], experts=4)
// CHECK-NEXT:  %[[OWN:.*]] = torch.aten.slice.Tensor(%counts, start=0, end=2)
// CHECK-NEXT:  npu.expert_matmul(%rows, %w, %[[OWN]])
// CHECK-NEXT:  %[[KEPT:.*]] = torch.aten.lt.Scalar(%[[IDS]], 2)
// CHECK-NEXT:  %[[TERM:.*]] = npu.combine(%products, %places, %weights, kept=%[[KEPT]])
// CHECK-NEXT:  all_reduce(%[[TERM]],
!x = !torch.tensor<[8, 16], f16>
!rows = !torch.tensor<[16, 16], f16>
func.func @mixture(
    %x: !x, %ids: !torch.tensor<[8, 2], i32>, %weights: !torch.tensor<[8, 2], f16>,
    %w: !torch.tensor<[4, 16, 16], f16> {torch.weight = #torch.literal<"w">}
) -> !x {
  %rows, %places, %counts = npu.route(%x, %ids, experts=4) : !rows, !torch.tensor<[16], i32>, !torch.tensor<[4], i64>
  %products = npu.expert_matmul(%rows, %w, %counts) : !rows
  %y = npu.combine(%products, %places, %weights) : !x
  func.return %y : !x
}
