// RUN: ascir-opt %s --split-input-file --lower | filecheck %s
// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s --check-prefix=PYTHON
// RUN: ascir-opt %s --split-input-file --lower --target=cpu | filecheck %s --check-prefix=CPU

// A plain call passes no bias, and split_item stays at its default of 0. Static sizes need no guard.
// CHECK: torch.npu.npu_grouped_matmul([{{%\w+, %\w+}}], [{{%\w+, %\w+}}], group_type=-1) :
// CHECK-NEXT: func.return
// PYTHON: import torch_npu
// PYTHON: torch_npu.npu_grouped_matmul(
// PYTHON-NOT: {{bias|split_item}}
// PYTHON: group_type=-1
// CPU-COUNT-2: torch.aten.mm(
!x = !torch.tensor<[4, 8], f16>
func.func @main(%x: !x, %w: !torch.tensor<[8, 8], f16>, %v: !torch.tensor<[8, 8], f16>) -> (!x, !x) {
  %p, %q = npu.grouped_matmul([%x, %x], [%w, %v]) : !x, !x
  func.return %p, %q : !x, !x
}

// -----

// A bf16 bias is widened once, at load. The vendor's call does not take an empty batch.
// CHECK: [[BIAS:%\w+]] = torch.aten._to_copy(%b, dtype=f32)
// CHECK: torch.npu.npu_grouped_matmul({{.*}}bias={{.}}[[BIAS]], [[BIAS]]{{.}}, group_type=-1) attributes {torch.guards = #torch.literal<[lt(0, batch)]>}
// PYTHON: def load(
// PYTHON: dtype=torch.float32
// PYTHON: def forward(x):
// PYTHON: (torch_npu if {{.*}}0 < batch{{.*}} else vendor_fallback).npu_grouped_matmul(
// CPU-COUNT-2: torch.aten.addmm(%b,
!x = !torch.tensor<[batch, 8], bf16>
func.func @main(%x: !x, %w: !torch.tensor<[8, 8], bf16> {torch.weight = #torch.literal<"w">}, %b: !torch.tensor<[8], bf16> {torch.weight = #torch.literal<"b">}) -> (!x, !x) {
  %p, %q = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !x, !x
  func.return %p, %q : !x, !x
}
