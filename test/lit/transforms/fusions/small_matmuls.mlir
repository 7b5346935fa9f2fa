// RUN: ascir-opt %s --fuse-independent-matmuls | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!w = !torch.tensor<[8], f16>
!h = !torch.tensor<[2, 4, 8], f16>

// Two small matmuls of one input share a launch.
// CHECK-LABEL: func.func @one_input(
// CHECK-NEXT:  %[[A:.*]], %[[B:.*]] = npu.grouped_matmul([%x, %x], [%u, %v])
// CHECK-NEXT:  func.return %[[A]], %[[B]]
func.func @one_input(%x: !x, %u: !x, %v: !x) -> (!x, !x) {
  %first = torch.aten.mm(%x, %u) : !x
  %second = torch.aten.mm(%x, %v) : !x
  func.return %first, %second : !x, !x
}

// Matmuls of different inputs are grouped from eight on.
// CHECK-LABEL: func.func @eight_inputs(
// CHECK-NEXT:  npu.grouped_matmul([%a, %b, %c, %d, %e, %f, %g, %h], [%w, %w, %w, %w, %w, %w, %w, %w])
// CHECK-NEXT:  func.return
func.func @eight_inputs(
    %a: !x, %b: !x, %c: !x, %d: !x, %e: !x, %f: !x, %g: !x, %h: !x, %w: !x
) -> (!x, !x, !x, !x, !x, !x, !x, !x) {
  %0 = torch.aten.mm(%a, %w) : !x
  %1 = torch.aten.mm(%b, %w) : !x
  %2 = torch.aten.mm(%c, %w) : !x
  %3 = torch.aten.mm(%d, %w) : !x
  %4 = torch.aten.mm(%e, %w) : !x
  %5 = torch.aten.mm(%f, %w) : !x
  %6 = torch.aten.mm(%g, %w) : !x
  %7 = torch.aten.mm(%h, %w) : !x
  func.return %0, %1, %2, %3, %4, %5, %6, %7 : !x, !x, !x, !x, !x, !x, !x, !x
}

// Batches are flattened into rows. A user of the first result moves behind the call.
// CHECK-LABEL: func.func @linear_layers(
// CHECK:       %[[A:.*]], %[[B:.*]] = npu.grouped_matmul({{.*}}[%b, %c])
// CHECK-DAG:   %[[FIRST:.*]] = torch.aten.reshape(%[[A]], [2, 4, 8])
// CHECK-DAG:   %[[SECOND:.*]] = torch.aten.reshape(%[[B]], [2, 4, 8])
// CHECK:       %[[ACTIVE:.*]] = torch.aten.relu(%[[FIRST]])
// CHECK-NEXT:  func.return %[[ACTIVE]], %[[SECOND]]
func.func @linear_layers(%x: !h, %u: !x, %b: !w, %v: !x, %c: !w) -> (!h, !h) {
  %first = torch.aten.linear(%x, %u, %b) : !h
  %active = torch.aten.relu(%first) : !h
  %second = torch.aten.linear(%x, %v, %c) : !h
  func.return %active, %second : !h, !h
}
