// RUN: ascir-opt %s --fold-views --dce --target=cpu | filecheck %s

!rows = !torch.tensor<[8, 8], f32>
!x = !torch.tensor<[2, 4, 8], f32>
!part = !torch.tensor<[4, 8], f32>
!long = !torch.tensor<[2, 4, 1024], f32>

// A chain of views of a new tensor is one call.
// CHECK-LABEL: func.func @chain_of_views(
// CHECK-NEXT:    %[[PRODUCT:.*]] = torch.aten.mm(
// CHECK-NEXT:    %[[VIEW:.*]] = torch.aten.as_strided(%[[PRODUCT]], [4, 8], [8, 1], storage_offset=32)
// CHECK-NEXT:    torch.aten.exp(%[[VIEW]])
func.func @chain_of_views(%x: !rows) -> !part {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !part
  %r = torch.aten.exp(%part) : !part
  func.return %r : !part
}

// From 4 MiB on, a linear is flattened here too, since ATen might copy its weight.
// CHECK-LABEL: func.func @large_weight(
// CHECK:         torch.aten.mm({{.*}}) : !torch.tensor<[8, 1024], f32>
func.func @large_weight(%x: !long, %w: !torch.tensor<[1024, 1024], f32> {torch.weight = #torch.literal<"w">}) -> !long {
  %r = torch.aten.linear(%x, %w) : !long
  func.return %r : !long
}
