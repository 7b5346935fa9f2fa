// RUN: ascir-opt %s --fuse-repeated-heads | filecheck %s

!heads = !torch.tensor<[2, 4, 8, 16], f16>
!scores = !torch.tensor<[2, 4, 8, 8], f16>
!once = !torch.tensor<[2, 2, 1, 8, 16], f16>
!twice = !torch.tensor<[2, 2, 2, 8, 16], f16>

// Two heads of queries share each head of values, so their rows are stacked for one matmul.
// CHECK-LABEL: func.func @values(
// CHECK-DAG:   %[[P:.*]] = torch.aten.reshape(%p, [2, 2, 16, 8])
// CHECK-DAG:   %[[V:.*]] = torch.aten.reshape(%v, [2, 2, 8, 16])
// CHECK:       %[[GROUPS:.*]] = torch.aten.matmul(%[[P]], %[[V]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[GROUPS]], [2, 4, 8, 16])
// CHECK-NEXT:  func.return %[[R]]
func.func @values(%p: !scores, %v: !once) -> !heads {
  %expanded = torch.aten.expand(%v, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %r = torch.aten.matmul(%p, %repeated) : !heads
  func.return %r : !heads
}

// The keys are transposed after the repeat.
// CHECK-LABEL: func.func @keys(
// CHECK-DAG:   %[[Q:.*]] = torch.aten.reshape(%q, [2, 2, 16, 16])
// CHECK-DAG:   %[[K:.*]] = torch.aten.reshape(%k, [2, 2, 8, 16])
// CHECK-DAG:   %[[KT:.*]] = torch.aten.permute(%[[K]], [0, 1, 3, 2])
// CHECK:       %[[GROUPS:.*]] = torch.aten.matmul(%[[Q]], %[[KT]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.reshape(%[[GROUPS]], [2, 4, 8, 8])
// CHECK-NEXT:  func.return %[[R]]
func.func @keys(%q: !heads, %k: !once) -> !scores {
  %expanded = torch.aten.expand(%k, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %kt = torch.aten.permute(%repeated, [0, 1, 3, 2]) : !torch.tensor<[2, 4, 16, 8], f16>
  %r = torch.aten.matmul(%q, %kt) : !scores
  func.return %r : !scores
}
