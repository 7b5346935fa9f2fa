// RUN: ascir-opt %s --lower | filecheck %s

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>

// The flags are read before the input is written.
// CHECK-LABEL: func.func @unproved
// CHECK: %launch, %flags = kernel.launch({{.*}}flags=true
// CHECK: npu.read_on_host(%flags, indices={{..}}4, 1, 0{{..}})
// CHECK-NEXT: torch.aten.add_.Tensor
func.func @unproved(%table: !table, %ids: !ids, %state: !rows) -> !rows {
  %0 = torch.aten.embedding(%table, %ids) : !rows
  %1 = torch.aten.mul.Tensor(%0, 2) : !rows
  %2 = torch.aten.relu(%1) : !rows
  %3 = torch.aten.add_.Tensor(%state, %2) : !rows
  func.return %3 : !rows
}

// CHECK-LABEL: func.func @proved
// CHECK-NOT: flags
// CHECK: kernel.lookup
// CHECK-NOT: npu.read_on_host
func.func @proved(%table: !table, %ids: !ids) -> !rows {
  %inside = torch.aten.clamp(%ids, 0, 19) : !ids
  %0 = torch.aten.embedding(%table, %inside) : !rows
  %1 = torch.aten.mul.Tensor(%0, 2) : !rows
  %2 = torch.aten.relu(%1) : !rows
  func.return %2 : !rows
}

// A kernel would not read the ids of the rows that are dropped.
// CHECK-LABEL: func.func @partly_used
// CHECK: torch.aten.embedding
// CHECK-NOT: kernel.lookup
func.func @partly_used(%table: !table, %ids: !ids) -> !torch.tensor<[2, 16], f32> {
  %0 = torch.aten.embedding(%table, %ids) : !rows
  %1 = torch.aten.slice.Tensor(%0, dim=0, start=0, end=2) : !torch.tensor<[2, 16], f32>
  %2 = torch.aten.mul.Tensor(%1, 2) : !torch.tensor<[2, 16], f32>
  %3 = torch.aten.relu(%2) : !torch.tensor<[2, 16], f32>
  func.return %3 : !torch.tensor<[2, 16], f32>
}
