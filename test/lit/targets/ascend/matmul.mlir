// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[4, 8], f16>
!w = !torch.tensor<[8, 8], f16>

// Separate tensors are the group type -1.
// CHECK-LABEL: @grouped(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[Y:.*]] = torch.aten.contiguous(%y)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK: %[[A:.*]], %[[B:.*]] = torch.npu.npu_grouped_matmul([%[[X]], %[[Y]]], [%[[V]], %[[W]]],
// CHECK-SAME: group_type=-1)
// CHECK-NEXT: func.return %[[A]], %[[B]]
func.func @grouped(%x: !x, %y: !x, %v: !w, %w: !w) -> (!x, !x) {
  %a, %b = npu.grouped_matmul([%x, %y], [%v, %w]) : !x, !x
  func.return %a, %b : !x, !x
}

// Beside bf16, the operator wants its bias in f32.
// CHECK-LABEL: @bf16_bias(
// CHECK-DAG: %[[WIDE:.*]] = torch.aten._to_copy(%bias, dtype=f32)
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[DENSE_WIDE:.*]] = torch.aten.contiguous(%[[WIDE]])
// CHECK: torch.npu.npu_grouped_matmul([%[[X]]], [%[[W]]], bias=[%[[DENSE_WIDE]]], group_type=-1)
func.func @bf16_bias(%x: !torch.tensor<[4, 8], bf16>, %w: !torch.tensor<[8, 8], bf16>,
    %bias: !torch.tensor<[8], bf16>) -> !torch.tensor<[4, 8], bf16> {
  %r = npu.grouped_matmul([%x], [%w], biases=[%bias]) : !torch.tensor<[4, 8], bf16>
  func.return %r : !torch.tensor<[4, 8], bf16>
}

// The group's HCCL name is known only at run time, so the call carries torch's name for it.
// CHECK-LABEL: @all_reduce(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[W:.*]] = torch.aten.contiguous(%w)
// CHECK-DAG: %[[ADDEND:.*]] = torch.aten.contiguous(%addend)
// CHECK: torch.npu.npu_mm_all_reduce_base(%[[X]], %[[W]], "", x3=%[[ADDEND]])
// CHECK-SAME: torch.process_group = #torch.literal<"0">
func.func @all_reduce(%x: !x, %w: !w, %addend: !x) -> !x {
  %r = npu.matmul_all_reduce(%x, %w, addend=%addend, group_name="0") : !x
  func.return %r : !x
}
