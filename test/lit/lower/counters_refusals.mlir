// RUN: ascir-opt %s --batch-counters --verify-unchanged

!cache = !torch.tensor<[8, 4], f16>
!rows = !torch.tensor<[2, 4], f16>
!slots = !torch.tensor<[2], i64>
!count = !torch.tensor<[], i64>

// Only a function that writes a cache is searched.
func.func @no_cache(%a: !count {torch.weight = #torch.literal<"a">}) {
  %advanced = torch.aten.add_.Tensor(%a, 2) : !count
  func.return
}

// An input may overlap another, which would see the write come late.
func.func @input(%cache: !cache, %k: !rows, %slots: !slots, %a: !count) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !count
  func.return
}

// So may a weight that shares its storage.
func.func @tied(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">, torch.shared = #torch.literal<true>}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !count
  func.return
}

// A buffer that never changes is a constant.
func.func @never_written(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) -> !count {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %r = torch.aten.neg(%a) : !count
  func.return %r : !count
}

// A counter holds integers.
func.func @float(%cache: !cache, %k: !rows, %slots: !slots, %a: !torch.tensor<[], f32> {torch.weight = #torch.literal<"a">}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !torch.tensor<[], f32>
  func.return
}

// It has at most 4096 elements.
func.func @large(%cache: !cache, %k: !rows, %slots: !slots, %a: !torch.tensor<[4097], i64> {torch.weight = #torch.literal<"a">}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !torch.tensor<[4097], i64>
  func.return
}

// Its size is a constant.
func.func @dynamic(%cache: !cache, %k: !rows, %slots: !slots, %a: !torch.tensor<[n], i64> {torch.apart = #torch.literal<true>}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, 2) : !torch.tensor<[n], i64>
  func.return
}

// It moves by numbers, not by tensors.
func.func @tensor_step(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}, %by: !count) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.add_.Tensor(%a, %by) : !count
  func.return
}

// It moves only by sums.
func.func @product(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %advanced = torch.aten.mul_.Tensor(%a, 2) : !count
  func.return
}

// A step that is known only later cannot be taken at the start.
func.func @late_step(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}, %by: !torch.int) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  torch.bind(%by, u0)
  %advanced = torch.aten.add_.Tensor(%a, u0) : !count
  func.return
}

// It takes at most four steps.
func.func @five_steps(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %0 = torch.aten.add_.Tensor(%a, 1) : !count
  %1 = torch.aten.add_.Tensor(%a, 1) : !count
  %2 = torch.aten.add_.Tensor(%a, 1) : !count
  %3 = torch.aten.add_.Tensor(%a, 1) : !count
  %4 = torch.aten.add_.Tensor(%a, 1) : !count
  func.return
}

// A view would show the old value after the step.
func.func @viewed(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) -> !count {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %view = torch.aten.alias(%a) : !count
  %advanced = torch.aten.add_.Tensor(%a, 2) : !count
  %r = torch.aten.neg(%view) : !count
  func.return %r : !count
}

// The caller gets the buffer itself.
func.func @returned(%cache: !cache, %k: !rows, %slots: !slots, %a: !count {torch.weight = #torch.literal<"a">}) -> !count {
  %written = npu.cache_write([%cache], [%k], [%slots], axes=[0]) : !cache
  %r = torch.aten.add_.Tensor(%a, 2) : !count
  func.return %r : !count
}
