// RUN: ascir-opt %s --sink-writes | filecheck %s

!cache = !torch.tensor<[8, 8], f16>
!rows = !torch.tensor<[2, 8], f16>
!slots = !torch.tensor<[2], i64>

// The write goes behind the last launch before the cache is read, but not behind the view.
// CHECK-LABEL: func.func @past_the_query(
// CHECK-NEXT:    torch.aten.neg(%q)
// CHECK-NEXT:    torch.aten.exp(
// CHECK-NEXT:    npu.cache_write([%cache], [%k], [%slots],
// CHECK-NEXT:    torch.aten.alias(
// CHECK-NEXT:    torch.aten.mm({{.*}}, %cache)
func.func @past_the_query(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %negated = torch.aten.neg(%q) : !rows
  %query = torch.aten.exp(%negated) : !rows
  %view = torch.aten.alias(%query) : !rows
  %r = torch.aten.mm(%view, %cache) : !rows
  func.return %r : !rows
}

// A use of the write's result reads the cache too.
// CHECK-LABEL: func.func @read_through_the_result(
// CHECK-NEXT:    torch.aten.neg(%q)
// CHECK-NEXT:    %[[WRITTEN:.*]] = npu.cache_write(
// CHECK-NEXT:    torch.aten.mm({{.*}}, %[[WRITTEN]])
// CHECK-NEXT:    torch.aten.exp(
func.func @read_through_the_result(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.neg(%q) : !rows
  %scores = torch.aten.mm(%query, %written) : !rows
  %r = torch.aten.exp(%scores) : !rows
  func.return %r : !rows
}
