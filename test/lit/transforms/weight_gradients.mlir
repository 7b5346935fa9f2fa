// RUN: ascir-opt %s --group-weight-gradients | filecheck %s
// RUN: ascir-opt %s --group-weight-gradients --target=cpu --verify-unchanged

!x = !torch.tensor<[32, 8], f16>
!t = !torch.tensor<[8, 32], f16>
!w = !torch.tensor<[8, 8], f16>
!b = !torch.tensor<[8], f16>

// Four left factors are transposed in one copy, and a bias's gradient is a matmul with ones.
// CHECK-LABEL: func.func @four_linear_layers(
// CHECK:       %[[JOINED:.*]] = torch.aten.cat([%dy0, %dy1, %dy2, %dy3], dim=1)
// CHECK-NEXT:  %[[TURNED:.*]] = torch.aten.permute(%[[JOINED]], [1, 0])
// CHECK-NEXT:  %[[LEFT:.*]] = torch.aten.contiguous(%[[TURNED]])
// CHECK:       %[[FIRST:.*]] = torch.aten.slice.Tensor(%[[LEFT]], {{.*}}end=8)
// CHECK:       %[[ONES:.*]] = torch.aten.full([32, 1], 1.0,
// CHECK-NEXT:  npu.grouped_matmul([%[[FIRST]], %[[FIRST]], {{.*}}], [%x, %[[ONES]], %x, %[[ONES]], {{.*}}])
// CHECK-NOT:   torch.aten.{{mm|sum}}
func.func @four_linear_layers(
    %x: !x, %dy0: !x, %dy1: !x, %dy2: !x, %dy3: !x
) -> (!w, !b, !w, !b, !w, !b, !w, !b) {
  %t0 = torch.aten.permute(%dy0, [1, 0]) : !t
  %dw0 = torch.aten.mm(%t0, %x) : !w
  %db0 = torch.aten.sum.dim_IntList(%dy0, [0]) : !b
  %t1 = torch.aten.permute(%dy1, [1, 0]) : !t
  %dw1 = torch.aten.mm(%t1, %x) : !w
  %db1 = torch.aten.sum.dim_IntList(%dy1, [0]) : !b
  %t2 = torch.aten.permute(%dy2, [1, 0]) : !t
  %dw2 = torch.aten.mm(%t2, %x) : !w
  %db2 = torch.aten.sum.dim_IntList(%dy2, [0]) : !b
  %t3 = torch.aten.permute(%dy3, [1, 0]) : !t
  %dw3 = torch.aten.mm(%t3, %x) : !w
  %db3 = torch.aten.sum.dim_IntList(%dy3, [0]) : !b
  func.return %dw0, %db0, %dw1, %db1, %dw2, %db2, %dw3, %db3 : !w, !b, !w, !b, !w, !b, !w, !b
}

// A sum whose operand no matmul transposes is a row of ones times that operand.
// CHECK-LABEL: func.func @only_sums(
// CHECK:       %[[ONES:.*]] = torch.aten.full([1, 32], 1.0,
// CHECK-NEXT:  npu.grouped_matmul([%[[ONES]], %[[ONES]], {{.*}}], [%a, %b, %c, %d, %a, %b, %c, %d])
// CHECK-NOT:   torch.aten.sum
func.func @only_sums(%a: !x, %b: !x, %c: !x, %d: !x) -> (!b, !b, !b, !b, !b, !b, !b, !b) {
  %1 = torch.aten.sum.dim_IntList(%a, [0]) : !b
  %2 = torch.aten.sum.dim_IntList(%b, [0]) : !b
  %3 = torch.aten.sum.dim_IntList(%c, [0]) : !b
  %4 = torch.aten.sum.dim_IntList(%d, [0]) : !b
  %5 = torch.aten.sum.dim_IntList(%a, [0]) : !b
  %6 = torch.aten.sum.dim_IntList(%b, [0]) : !b
  %7 = torch.aten.sum.dim_IntList(%c, [0]) : !b
  %8 = torch.aten.sum.dim_IntList(%d, [0]) : !b
  func.return %1, %2, %3, %4, %5, %6, %7, %8 : !b, !b, !b, !b, !b, !b, !b, !b
}
