// RUN: ascir-opt %s --fuse-row-gate | filecheck %s
// RUN: ascir-opt %s --fuse-row-gate --fuse-kernels | filecheck %s --check-prefix=KERNEL

!x = !torch.tensor<[4, 64], f16>
!column = !torch.tensor<[4, 1], f16>

// The gate of a shared expert is computed by the kernel that scales that expert's rows.
// CHECK-LABEL:  func.func @shared_expert(
// CHECK-NEXT:   npu.row_dot(%x, %w)
// KERNEL-LABEL: func.func @shared_expert(
// KERNEL-NEXT:  %[[R:.*]] = kernel.launch(
// KERNEL-NEXT:  func.return %[[R]]
func.func @shared_expert(%x: !x, %w: !torch.tensor<[64, 1], f16>, %shared: !x) -> !x {
  %logit = torch.aten.mm(%x, %w) : !column
  %gate = torch.aten.sigmoid(%logit) : !column
  %r = torch.aten.mul.Tensor(%gate, %shared) : !x
  func.return %r : !x
}

// A score that scales no rows stays a matmul.
// CHECK-LABEL: func.func @final_score(
// CHECK-NEXT:  torch.aten.mm(%x, %w)
func.func @final_score(%x: !x, %w: !torch.tensor<[64, 1], f16>, %shared: !column) -> !column {
  %logit = torch.aten.mm(%x, %w) : !column
  %gate = torch.aten.sigmoid(%logit) : !column
  %r = torch.aten.mul.Tensor(%gate, %shared) : !column
  func.return %r : !column
}
