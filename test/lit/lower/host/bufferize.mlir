// RUN: ascir-opt %s --lower-to-kernels --hoist-to-load --bufferize | filecheck %s

!x = !torch.tensor<[8, 8], f32>
!wide = !torch.tensor<[4, 64], f32>
!large = !torch.tensor<[1024, 8], f32>
!rows = !torch.tensor<[n, 8], f32>
!cache = !torch.tensor<[64, 8], f16>
!new = !torch.tensor<[1, 8], f16>

// An operand is fitted to the strides that the kernel assumes: a weight at load, an input at each call.
// CHECK-LABEL: func.func @operands(
// CHECK-NEXT:    %[[W:.*]] = host.fit(%w, [8, 8], [8, 1], f32)
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      %[[X:.*]] = host.fit(%x, [8, 8], [8, 1], f32)
// CHECK-NEXT:      %r = host.empty()
// CHECK-NEXT:      host.launch(@{{\w+}}, [%[[X]], %[[W]], %r])
// CHECK-NEXT:      host.yield([%r])
func.func @operands(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %sum = torch.aten.add.Tensor(%x, %w) : !x
  %r = torch.aten.exp(%sum) : !x
  func.return %r : !x
}

// What a kernel wrote needs no fit, even if it is returned,
// and an operand that two kernels read is fitted once.
// CHECK-LABEL: func.func @shared(
// CHECK:           %[[X:.*]] = host.fit(%x,
// CHECK:           %first = host.empty()
// CHECK:           %mixed = torch.aten.mm(%first, %first)
// CHECK-NEXT:      %[[MIXED:.*]] = host.fit(%mixed,
// CHECK-NEXT:      %r = host.empty()
// CHECK-NEXT:      host.launch(@{{\w+}}, [%[[MIXED]], %first, %[[X]], %r])
func.func @shared(%x: !x) -> (!x, !x) {
  %negated = torch.aten.neg(%x) : !x
  %first = torch.aten.exp(%negated) : !x
  %mixed = torch.aten.mm(%first, %first) : !x
  %scaled = torch.aten.mul.Tensor(%mixed, %first) : !x
  %r = torch.aten.add.Tensor(%scaled, %x) : !x
  func.return %r, %first : !x, !x
}

// Long rows may have any pitch, which the launch reads off the buffer.
// CHECK-LABEL: func.func @pitch(
// CHECK:           host.fit(%x, [4, 64], [none, 1], f32)
// CHECK:           host.launch({{.*}} sizes={{\[}}[[PITCH:\w+]]], pitches={{\[\[}}"[[PITCH]]", 0, 0]])
func.func @pitch(%x: !wide) -> !wide {
  %negated = torch.aten.neg(%x) : !wide
  %r = torch.aten.exp(%negated) : !wide
  func.return %r : !wide
}

// The result has the strides that eager gives it.
// CHECK-LABEL: func.func @transposed(
// CHECK:           %r = host.empty(strides=[1, 8])
func.func @transposed(%y: !x) -> !x {
  %x = torch.aten.permute(%y, [1, 0]) : !x
  %negated = torch.aten.neg(%x) : !x
  %r = torch.aten.exp(%negated) : !x
  func.return %r : !x
}

// The runtime watches a weight of 32 KiB for writes.
// CHECK-LABEL: func.func @watched(
// CHECK:           host.launch({{.*}} watched=[1])
func.func @watched(%x: !large, %w: !large {torch.weight = #torch.literal<"w">}) -> !large {
  %sum = torch.aten.add.Tensor(%x, %w) : !large
  %r = torch.aten.exp(%sum) : !large
  func.return %r : !large
}

// An extent that is not proved to be 0 or more is checked before the launch.
// CHECK-LABEL: func.func @extents(
// CHECK:           host.check_extents(8*n - 16)
// CHECK:           host.launch(
func.func @extents(%x: !rows) -> !torch.tensor<[2*n - 2, 8], f32> {
  %negated = torch.aten.neg(%x) : !rows
  %ones = torch.aten.full([n - 2, 8], 1, dtype=f32, device=device) : !torch.tensor<[n - 2, 8], f32>
  %r = torch.aten.cat([%negated, %ones]) : !torch.tensor<[2*n - 2, 8], f32>
  func.return %r : !torch.tensor<[2*n - 2, 8], f32>
}

// A kernel that writes a cache gets a buffer for it, and later operations use the cache itself.
// CHECK-LABEL: func.func @in_place(
// CHECK:           %[[FIT:.*]] = host.fit(%cache,
// CHECK-NEXT:      host.in_place([%cache], [%[[FIT]]], {{\[\[\]\]}}) {
// CHECK-NEXT:      ^{{\w+}}(%[[OUT:\w+]]:
// CHECK-NEXT:        host.launch(@{{\w+}}, [{{.*}}, %[[OUT]]])
// CHECK:           torch.aten.cumsum(%cache, 0)
func.func @in_place(%cache: !cache {torch.weight = #torch.literal<"cache">}, %x: !new, %slot: !torch.tensor<[1], i64>) -> !cache {
  %negated = torch.aten.neg(%x) : !new
  %written = npu.cache_write([%cache], [%negated], [%slot], axes=[0]) : !cache
  %r = torch.aten.cumsum(%written, 0) : !cache
  func.return %r : !cache
}
