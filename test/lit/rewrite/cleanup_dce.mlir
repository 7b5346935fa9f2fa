// RUN: ascir-opt %s --dce | filecheck %s

!x = !torch.tensor<[batch, 8], f32>

// Dropout that is switched off draws no numbers, so it goes with the rest.
// CHECK-LABEL: @unused_chain_goes(
// CHECK-NEXT: func.return %x
func.func @unused_chain_goes(%x: !x, %w: !torch.tensor<[8, 8], f32>) -> !x {
  %p = torch.aten.neg(%x) : !x
  %q = npu.grouped_matmul([%p], [%w]) : !x
  %off = torch.aten.dropout(%q, 0.5, false) : !x
  func.return %x : !x
}

// The indices are unused, but the values are returned.
// CHECK-LABEL: @one_used_result_keeps_the_operation(
// CHECK-NEXT: %values, %indices = torch.aten.sort(%x)
// CHECK-NEXT: func.return %values
func.func @one_used_result_keeps_the_operation(%x: !x) -> !x {
  %values, %indices = torch.aten.sort(%x) : !x, !torch.tensor<[batch, 8], i64>
  func.return %values : !x
}

// A write, a random draw, an assertion and an unknown operator may all be observed.
// CHECK-LABEL: @effects_stay(
// CHECK-NEXT: %w = torch.aten.relu_(%x)
// CHECK-NEXT: %n = torch.aten.rand_like(%x)
// CHECK-NEXT: torch.aten._assert_async(%ok)
// CHECK-NEXT: %c = torch.demo.log(%x) attributes {torch.schema = #torch.literal<"demo::log(Tensor x) -> Tensor">}
// CHECK-NEXT: func.return %x
func.func @effects_stay(%x: !x, %ok: !torch.tensor<[], bool>) -> !x {
  %w = torch.aten.relu_(%x) : !x
  %n = torch.aten.rand_like(%x) : !x
  torch.aten._assert_async(%ok)
  %c = torch.demo.log(%x) attributes {torch.schema = #torch.literal<"demo::log(Tensor x) -> Tensor">} : !x
  func.return %x : !x
}

// A region is cleaned like a function.
// CHECK-LABEL: @inside_a_region(
// CHECK-NEXT: %r = torch.higher_order.wrap([region, %x]) {
// CHECK-NEXT: ^bb0(%y: !torch.tensor<[batch, 8], f32>):
// CHECK-NEXT: %live = torch.aten.relu(%y)
// CHECK-NEXT: torch.yield([%live])
// CHECK-NEXT: }
// CHECK-NEXT: func.return %r
func.func @inside_a_region(%x: !x) -> !x {
  %r = torch.higher_order.wrap([region, %x]) {
  ^bb0(%y: !x):
    %dead = torch.aten.neg(%y) : !x
    %live = torch.aten.relu(%y) : !x
    torch.yield([%live])
  } : !x
  func.return %r : !x
}
