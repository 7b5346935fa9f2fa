// RUN: ascir-opt %s --split-input-file --shard=tensor-parallel=2 --fuse-row-selection | filecheck %s
// RUN: ascir-opt %s --split-input-file --shard=tensor-parallel=2 --fuse-matmul-all-reduce --fuse-row-selection | filecheck %s

// The choice follows the sum over the ranks. A row of zeros gives the whole bias on each.
// CHECK-LABEL: func.func @same_rows(
// CHECK-DAG:   %[[OF_ZEROS:.*]] = torch.aten.addmm(%b,
// CHECK-DAG:   %[[SUM:.*]] = {{npu.matmul_all_reduce|torch._c10d_functional.wait_tensor}}
// CHECK:       %[[Y:.*]] = torch.aten.where.self(%{{\w+}}, %[[SUM]], %[[OF_ZEROS]])
// CHECK-NEXT:  torch.aten.add.Tensor(%x, %[[Y]])
!x = !torch.tensor<[8, 8], f16>
func.func @same_rows(
    %x: !x, %has_key: !torch.tensor<[8, 1], bool>,
    %v: !x {torch.weight = #torch.literal<"v">}, %w: !x {torch.weight = #torch.literal<"w">},
    %b: !torch.tensor<[8], f16> {torch.weight = #torch.literal<"b">}
) -> !x {
  %h = torch.aten.mm(%x, %v) : !x
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !torch.tensor<[], f16>
  %chosen = torch.aten.where.self(%has_key, %h, %zero) : !x
  %y = torch.aten.addmm(%b, %chosen, %w) : !x
  %r = torch.aten.add.Tensor(%x, %y) : !x
  func.return %r : !x
}

// -----

// Each rank has one head here, and that head has flags of its own.
// CHECK-LABEL: func.func @own_rows(
// CHECK:       {{npu.matmul_all_reduce|torch._c10d_functional.wait_tensor}}
// CHECK-NEXT:  torch.aten.add.Tensor(%x,
!x = !torch.tensor<[8, 8], f16>
!heads = !torch.tensor<[8, 2, 4], f16>
func.func @own_rows(
    %x: !x, %has_key: !torch.tensor<[8, 2, 1], bool>,
    %v: !x {torch.weight = #torch.literal<"v">}, %w: !x {torch.weight = #torch.literal<"w">}
) -> !x {
  %h = torch.aten.mm(%x, %v) : !x
  %heads = torch.aten.reshape(%h, [8, 2, 4]) : !heads
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !torch.tensor<[], f16>
  %chosen = torch.aten.where.self(%has_key, %heads, %zero) : !heads
  %merged = torch.aten.reshape(%chosen, [8, 8]) : !x
  %y = torch.aten.mm(%merged, %w) : !x
  %r = torch.aten.add.Tensor(%x, %y) : !x
  func.return %r : !x
}
