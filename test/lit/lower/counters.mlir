// RUN: ascir-opt %s --batch-counters | filecheck %s

!cache = !torch.tensor<[8, 4], f16>
!rows = !torch.tensor<[2, 4], f16>
!slots = !torch.tensor<[2], i64>
!count = !torch.tensor<[], i64>

// Two layers each find their positions from their own length, and then advance it.
// CHECK-LABEL: func.func @two_layers(
// CHECK-NEXT:    %[[BEFORE:.*]] = torch.aten.stack([%a, %b])
// CHECK-NEXT:    %[[AFTER:.*]] = torch.aten.add.Tensor(%[[BEFORE]], 2)
// CHECK-NEXT:    %[[A:\w+]], %[[B:\w+]] = torch.aten.unbind.int(%[[AFTER]])
// CHECK-NEXT:    %[[COLUMN:.*]] = torch.aten.reshape(%[[BEFORE]], [2, 1])
// CHECK-NEXT:    %[[PLACES:.*]] = torch.aten.add.Tensor(%slots, %[[COLUMN]])
// CHECK-NEXT:    %[[FIRST:\w+]], %[[SECOND:\w+]] = torch.aten.unbind.int(%[[PLACES]])
// CHECK-NEXT:    npu.cache_write([%cache], [%k], [%[[FIRST]]],
// CHECK-NEXT:    npu.cache_write([%cache], [%k], [%[[SECOND]]],
// CHECK-NEXT:    torch.aten._foreach_copy_([%a, %b], [%[[A]], %[[B]]])
// CHECK-NEXT:    func.return
func.func @two_layers(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}, %b: !count {torch.weight = #torch.literal<"b">}) {
  %first = torch.aten.add.Tensor(%slots, %a) : !slots
  %0 = torch.aten.add_.Tensor(%a, 2) : !count
  %1 = npu.cache_write([%cache], [%k], [%first], axes=[0]) : !cache
  %second = torch.aten.add.Tensor(%slots, %b) : !slots
  %2 = torch.aten.add_.Tensor(%b, 2) : !count
  %3 = npu.cache_write([%cache], [%k], [%second], axes=[0]) : !cache
  func.return
}

// Each read sees the steps that came before it.
// CHECK-LABEL: func.func @read_between_steps(
// CHECK-NEXT:    %[[START:.*]] = torch.aten.stack([%a])
// CHECK-NEXT:    %[[MIDDLE:.*]] = torch.aten.add.Tensor(%[[START]], 2)
// CHECK-NEXT:    %[[END:.*]] = torch.aten.sub.Scalar(%[[MIDDLE]], 1)
// CHECK-NEXT:    %[[READ:.*]] = torch.aten.unbind.int(%[[MIDDLE]])
// CHECK-NEXT:    %[[LAST:.*]] = torch.aten.unbind.int(%[[END]])
// CHECK:         torch.aten.neg(%[[READ]])
// CHECK-NEXT:    torch.aten._foreach_copy_([%a], [%[[LAST]]])
func.func @read_between_steps(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) -> !count {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !count
  %r = torch.aten.neg(%advanced) : !count
  %lowered = torch.aten.sub_.Scalar(%a, 1) : !count
  func.return %r : !count
}

// Counters that move differently are not stacked together. A step may be an input's size.
// CHECK-LABEL: func.func @different_steps(
// CHECK-DAG:     torch.aten.add.Tensor({{.*}}, 1) : !torch.tensor<[1], i64>
// CHECK-DAG:     torch.aten.add.Tensor({{.*}}, tokens) : !torch.tensor<[1], i64>
// CHECK:         torch.aten._foreach_copy_([%a],
// CHECK-NEXT:    torch.aten._foreach_copy_([%b],
func.func @different_steps(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !torch.tensor<[tokens, 4], f16>, %slots: !torch.tensor<[tokens], i64>, %a: !count {torch.weight = #torch.literal<"a">}, %b: !count {torch.weight = #torch.literal<"b">}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %0 = torch.aten.add_.Tensor(%a, 1) : !count
  %1 = torch.aten.add_.Tensor(%b, tokens) : !count
  func.return
}

// Sums that are returned must not share storage, so each keeps its launch.
// CHECK-LABEL: func.func @returned_sums(
// CHECK-NEXT:    %[[BEFORE:.*]] = torch.aten.stack([%a, %b])
// CHECK:         %[[A:\w+]], %[[B:\w+]] = torch.aten.unbind.int(%[[BEFORE]])
// CHECK:         torch.aten.add.Tensor(%[[A]], 7) : !torch.tensor<[], i64>
// CHECK-NEXT:    torch.aten.add.Tensor(%[[B]], 7) : !torch.tensor<[], i64>
func.func @returned_sums(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}, %b: !count {torch.weight = #torch.literal<"b">}) -> (!count, !count) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %first = torch.aten.add.Tensor(%a, 7) : !count
  %second = torch.aten.add.Tensor(%b, 7) : !count
  %0 = torch.aten.add_.Tensor(%a, 2) : !count
  %1 = torch.aten.add_.Tensor(%b, 2) : !count
  func.return %first, %second : !count, !count
}

// Only sums in one dtype are made together, since a scalar promotes unlike a vector.
// CHECK-LABEL: func.func @other_reads(
// CHECK-NEXT:    %[[BEFORE:.*]] = torch.aten.stack([%a])
// CHECK:         %[[A:.*]] = torch.aten.unbind.int(%[[BEFORE]])
// CHECK:         torch.aten.add.Tensor(%slots, %[[A]]) : !torch.tensor<[2], i64>
func.func @other_reads(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %a: !torch.tensor<[], i32> {torch.weight = #torch.literal<"a">}) {
  %places = torch.aten.add.Tensor(%slots, %a) : !slots
  %written = npu.cache_write([%cache], [%k], [%places], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !torch.tensor<[], i32>
  func.return
}
