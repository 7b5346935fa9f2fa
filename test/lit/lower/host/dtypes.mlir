// RUN: ascir-opt %s --hoist-to-load --pin-dtypes | filecheck %s

!x = !torch.tensor<[8], f32>
!ints = !torch.tensor<[8], i64>

// A factory would take the process's default dtype, so it is told.
// CHECK-LABEL: func.func @factory(
// CHECK:         torch.aten.ones([8], dtype=f32, device=device)
func.func @factory() -> !x {
  %r = torch.aten.ones([8], device=device) : !x
  func.return %r : !x
}

// A division of integers cannot be told, so its result is cast.
// CHECK-LABEL: func.func @promotion(
// CHECK:         %[[RATIO:.*]] = torch.aten.div.Tensor(%i, %i)
// CHECK-NEXT:    %r = host.with_dtype(%[[RATIO]], f32)
// CHECK-NEXT:    host.yield([%r])
func.func @promotion(%i: !ints) -> !x {
  %r = torch.aten.div.Tensor(%i, %i) : !x
  func.return %r : !x
}

// With a float among the operands, the default plays no part.
// CHECK-LABEL: func.func @floats(
// CHECK:         %r = torch.aten.div.Tensor(%i, %x)
// CHECK-NEXT:    host.yield([%r])
func.func @floats(%i: !ints, %x: !x) -> !x {
  %r = torch.aten.div.Tensor(%i, %x) : !x
  func.return %r : !x
}

// One release of torch_npu counts the tokens of each expert in int32.
// CHECK-LABEL: func.func @vendor(
// CHECK:         %{{.*}}, %{{.*}}, %[[COUNTS:.*]], %{{.*}} = torch.npu.npu_moe_init_routing_v2(
// CHECK-NEXT:    %counts = host.with_dtype(%[[COUNTS]], i64)
func.func @vendor(%x: !torch.tensor<[4, 16], f16>, %experts: !torch.tensor<[4, 2], i32>) -> !ints {
  %rows, %places, %counts, %scales = torch.npu.npu_moe_init_routing_v2(%x, %experts, expert_num=8) : !torch.tensor<[8, 16], f16>, !torch.tensor<[8], i32>, !ints, !x
  func.return %counts : !ints
}
