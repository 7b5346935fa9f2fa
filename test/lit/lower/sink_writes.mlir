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

// The write and its rows rise above the query's matmul, to the fusible work before that.
// CHECK-LABEL: func.func @above_a_matmul(
// CHECK-NEXT:    torch.aten.exp(%q)
// CHECK-NEXT:    torch.aten.neg(%k)
// CHECK-NEXT:    npu.cache_write(
// CHECK-NEXT:    torch.aten.mm({{.*}}, %w)
func.func @above_a_matmul(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows, %w: !cache) -> !rows {
  %normed = torch.aten.exp(%q) : !rows
  %query = torch.aten.mm(%normed, %w) : !rows
  %rows = torch.aten.neg(%k) : !rows
  %written = npu.cache_write([%cache], [%rows], [%slots], axes=[0]) : !cache
  %r = torch.aten.mm(%query, %cache) : !rows
  func.return %r : !rows
}

// The matmul reads the cache as it was.
// CHECK-LABEL: func.func @below_a_reader(
// CHECK-NEXT:    torch.aten.exp(%q)
// CHECK-NEXT:    torch.aten.mm(
// CHECK-NEXT:    npu.cache_write(
func.func @below_a_reader(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %normed = torch.aten.exp(%q) : !rows
  %r = torch.aten.mm(%normed, %cache) : !rows
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  func.return %r : !rows
}

// The second write rises, so the first does not sink below it.
// CHECK-LABEL: func.func @in_their_order(
// CHECK-NEXT:    npu.cache_write([%cache], [%k],
// CHECK-NEXT:    torch.aten.exp(%q)
// CHECK-NEXT:    npu.cache_write([%cache], [%q],
// CHECK-NEXT:    torch.aten.mm(
func.func @in_their_order(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows, %w: !cache) -> !rows {
  %first = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %normed = torch.aten.exp(%q) : !rows
  %r = torch.aten.mm(%normed, %w) : !rows
  %second = npu.cache_write([%cache], [%q], [%slots], axes=[0]) : !cache
  func.return %r : !rows
}

// A prompt attends to its own keys, and never reads the cache.
// CHECK-LABEL: func.func @before_attention(
// CHECK-NEXT:    torch.aten.neg(%q)
// CHECK-NEXT:    npu.cache_write(
// CHECK-NEXT:    torch.aten.scaled_dot_product_attention(
func.func @before_attention(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.neg(%q) : !rows
  %r = torch.aten.scaled_dot_product_attention(%query, %k, %k) : !rows
  func.return %r : !rows
}
