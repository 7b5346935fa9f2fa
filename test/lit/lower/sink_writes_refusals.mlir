// RUN: ascir-opt %s --sink-writes --verify-unchanged

!cache = !torch.tensor<[8, 8], f16>
!rows = !torch.tensor<[2, 8], f16>
!slots = !torch.tensor<[2], i64>

// Nothing reads the cache in this call.
func.func @no_reader(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.neg(%q) : !rows
  func.return %query : !rows
}

// The new keys would be overwritten before they reach the cache.
func.func @another_write_between(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.neg(%q) : !rows
  %changed = torch.aten.relu_(%k) : !rows
  %r = torch.aten.mm(%query, %cache) : !rows
  func.return %r : !rows
}

// A view has no launch to share.
func.func @only_a_view_between(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.alias(%q) : !rows
  %r = torch.aten.mm(%query, %cache) : !rows
  func.return %r : !rows
}

// Nor has work on a weight, which runs at load.
func.func @only_a_constant_between(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows {torch.weight = #torch.literal<"q">}) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %query = torch.aten.neg(%q) : !rows
  %r = torch.aten.mm(%query, %cache) : !rows
  func.return %r : !rows
}

// Only npu.cache_write can join a kernel.
func.func @aten_write(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = torch.aten.index_copy_(%cache, 0, %slots, %k) : !cache
  %query = torch.aten.neg(%q) : !rows
  %r = torch.aten.mm(%query, %cache) : !rows
  func.return %r : !rows
}

// The search ends after 32 operations, so that compile time stays linear.
func.func @distant_reader(%cache: !cache {torch.weight = #torch.literal<"cache">}, %k: !rows, %slots: !slots, %q: !rows) -> !rows {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %0 = torch.aten.neg(%q) : !rows
  %1 = torch.aten.neg(%0) : !rows
  %2 = torch.aten.neg(%1) : !rows
  %3 = torch.aten.neg(%2) : !rows
  %4 = torch.aten.neg(%3) : !rows
  %5 = torch.aten.neg(%4) : !rows
  %6 = torch.aten.neg(%5) : !rows
  %7 = torch.aten.neg(%6) : !rows
  %8 = torch.aten.neg(%7) : !rows
  %9 = torch.aten.neg(%8) : !rows
  %10 = torch.aten.neg(%9) : !rows
  %11 = torch.aten.neg(%10) : !rows
  %12 = torch.aten.neg(%11) : !rows
  %13 = torch.aten.neg(%12) : !rows
  %14 = torch.aten.neg(%13) : !rows
  %15 = torch.aten.neg(%14) : !rows
  %16 = torch.aten.neg(%15) : !rows
  %17 = torch.aten.neg(%16) : !rows
  %18 = torch.aten.neg(%17) : !rows
  %19 = torch.aten.neg(%18) : !rows
  %20 = torch.aten.neg(%19) : !rows
  %21 = torch.aten.neg(%20) : !rows
  %22 = torch.aten.neg(%21) : !rows
  %23 = torch.aten.neg(%22) : !rows
  %24 = torch.aten.neg(%23) : !rows
  %25 = torch.aten.neg(%24) : !rows
  %26 = torch.aten.neg(%25) : !rows
  %27 = torch.aten.neg(%26) : !rows
  %28 = torch.aten.neg(%27) : !rows
  %29 = torch.aten.neg(%28) : !rows
  %30 = torch.aten.neg(%29) : !rows
  %31 = torch.aten.neg(%30) : !rows
  %r = torch.aten.mm(%31, %cache) : !rows
  func.return %r : !rows
}
