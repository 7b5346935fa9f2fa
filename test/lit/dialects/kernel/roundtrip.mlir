// Each operation prints as it is written here, also by way of the generic form.
// RUN: ascir-opt %s | filecheck %s
// RUN: ascir-opt %s --emit=generic --print-debuginfo -o %t
// RUN: filecheck %s --check-prefix=GENERIC < %t
// RUN: ascir-opt %t | filecheck %s

// GENERIC: "kernel.launch"(%x) <{kernel = #torch.literal<@tables_kernel>, inputs = #torch.literal<[_]>, strides =
// GENERIC: "kernel.load"(%in) <{buffer = #torch.literal<_>, strides = #torch.literal<[pitch, 1]>}>

!x = !torch.tensor<[batch, 8], f32>
!row = !kernel.row<8, f32>
!half = !kernel.row<4, f32>
!lane = !kernel.row<1, f32>
!mask = !kernel.row<8, bool>

// A tiled segment and a sum each loop over a table. `pitch` is a stride that is taken at run time.
// CHECK-LABEL: @tables(
// CHECK-NEXT{LITERAL}: %r = kernel.launch(@tables_kernel, [%x], strides=[[pitch, 1], [8, 1]])
// CHECK: kernel.func(@tables_kernel) {
// CHECK-NEXT: {{.bb[0-9]+}}(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
// CHECK-NEXT{LITERAL}: kernel.segment(rows=[batch], width=4, variables=["to"], table=[[0], [4]], tile=[16, 4]) {
// CHECK-NEXT: %zero = kernel.constant(-0.0) : !kernel.row<1, f32>
// CHECK-NEXT: %first = kernel.load(%in, strides=[pitch, 1]) : !kernel.row<4, f16>
// CHECK-NEXT: %start = kernel.cast(%first) : !kernel.row<4, f32>
// CHECK-NEXT{LITERAL}: %sum = kernel.accumulate(%start, variables=["at"], table=[[8], [24]]) {
// CHECK-NEXT: %half = kernel.load(%in, offset=at, strides=[pitch, 1]) : !kernel.row<4, f16>
// CHECK-NEXT: %term = kernel.cast(%half) : !kernel.row<4, f32>
// CHECK-NEXT: kernel.yield(%term)
// CHECK-NEXT: } : !kernel.row<4, f32>
// CHECK-NEXT: %low = kernel.lt(%sum, %zero) : !kernel.row<4, bool>
// CHECK-NEXT: %kept = kernel.select(%low, %zero, %sum) : !kernel.row<4, f32>
// CHECK-NEXT: kernel.store(%kept, %out, offset=to, strides=[8, 1])
// CHECK-NEXT: }
// CHECK-NEXT: }
func.func @tables(%x: !torch.tensor<[batch, 64], f16>) -> !x {
  %r = kernel.launch(@tables_kernel, [%x], strides=[[pitch, 1], [8, 1]]) : !x
  func.return %r : !x
}
kernel.func(@tables_kernel) {
^bb0(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=4, variables=["to"], table=[[0], [4]], tile=[16, 4]) {
    %zero = kernel.constant(-0.0) : !kernel.row<1, f32>
    %first = kernel.load(%in, strides=[pitch, 1]) : !kernel.row<4, f16>
    %start = kernel.cast(%first) : !kernel.row<4, f32>
    %sum = kernel.accumulate(%start, variables=["at"], table=[[8], [24]]) {
      %half = kernel.load(%in, offset=at, strides=[pitch, 1]) : !kernel.row<4, f16>
      %term = kernel.cast(%half) : !kernel.row<4, f32>
      kernel.yield(%term)
    } : !kernel.row<4, f32>
    %low = kernel.lt(%sum, %zero) : !kernel.row<4, bool>
    %kept = kernel.select(%low, %zero, %sum) : !kernel.row<4, f32>
    kernel.store(%kept, %out, offset=to, strides=[8, 1])
  }
}

// Functions of numbers work lane by lane.
// CHECK-LABEL: @arithmetic(
// CHECK-NEXT{LITERAL}: kernel.launch(@arithmetic_kernel, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@arithmetic_kernel) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @arithmetic(%x: !x) {
  %r = kernel.launch(@arithmetic_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@arithmetic_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=8) {
    // CHECK-NEXT: %a = kernel.load(%in, strides=[8, 1])
    %a = kernel.load(%in, strides=[8, 1]) : !row
    // CHECK-NEXT: %add = kernel.add(%a, %a)
    %add = kernel.add(%a, %a) : !row
    // CHECK-NEXT: %sub = kernel.sub(%a, %a)
    %sub = kernel.sub(%a, %a) : !row
    // CHECK-NEXT: %mul = kernel.mul(%a, %a)
    %mul = kernel.mul(%a, %a) : !row
    // CHECK-NEXT: %mul_add = kernel.mul_add(%a, %a, %a)
    %mul_add = kernel.mul_add(%a, %a, %a) : !row
    // CHECK-NEXT: %div = kernel.div(%a, %a)
    %div = kernel.div(%a, %a) : !row
    // CHECK-NEXT: %maximum = kernel.maximum(%a, %a)
    %maximum = kernel.maximum(%a, %a) : !row
    // CHECK-NEXT: %minimum = kernel.minimum(%a, %a)
    %minimum = kernel.minimum(%a, %a) : !row
    // CHECK-NEXT: %abs = kernel.abs(%a)
    %abs = kernel.abs(%a) : !row
    // CHECK-NEXT: %floor = kernel.floor(%a)
    %floor = kernel.floor(%a) : !row
    // CHECK-NEXT: %ceil = kernel.ceil(%a)
    %ceil = kernel.ceil(%a) : !row
    // CHECK-NEXT: %sqrt = kernel.sqrt(%a)
    %sqrt = kernel.sqrt(%a) : !row
    // CHECK-NEXT: %rsqrt = kernel.rsqrt(%a)
    %rsqrt = kernel.rsqrt(%a) : !row
    // CHECK-NEXT: %exp = kernel.exp(%a)
    %exp = kernel.exp(%a) : !row
    // CHECK-NEXT: %erf = kernel.erf(%a)
    %erf = kernel.erf(%a) : !row
    // CHECK-NEXT: %log = kernel.log(%a)
    %log = kernel.log(%a) : !row
    // CHECK-NEXT: %sin = kernel.sin(%a)
    %sin = kernel.sin(%a) : !row
    // CHECK-NEXT: %cos = kernel.cos(%a)
    %cos = kernel.cos(%a) : !row
    // CHECK-NEXT: kernel.store(%cos, %out, strides=[8, 1])
    kernel.store(%cos, %out, strides=[8, 1])
  }
}

// Comparisons give bools, which logic combines.
// CHECK-LABEL: @conditions(
// CHECK-NEXT{LITERAL}: kernel.launch(@conditions_kernel, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@conditions_kernel) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @conditions(%x: !x) {
  %r = kernel.launch(@conditions_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@conditions_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=8) {
    // CHECK-NEXT: %a = kernel.load(%in, strides=[8, 1])
    %a = kernel.load(%in, strides=[8, 1]) : !row
    // CHECK-NEXT: %size = kernel.constant(batch)
    %size = kernel.constant(batch) : !lane
    // CHECK-NEXT: %eq = kernel.eq(%a, %size)
    %eq = kernel.eq(%a, %size) : !mask
    // CHECK-NEXT: %ne = kernel.ne(%a, %size)
    %ne = kernel.ne(%a, %size) : !mask
    // CHECK-NEXT: %lt = kernel.lt(%a, %size)
    %lt = kernel.lt(%a, %size) : !mask
    // CHECK-NEXT: %le = kernel.le(%a, %size)
    %le = kernel.le(%a, %size) : !mask
    // CHECK-NEXT: %gt = kernel.gt(%a, %size)
    %gt = kernel.gt(%a, %size) : !mask
    // CHECK-NEXT: %ge = kernel.ge(%a, %size)
    %ge = kernel.ge(%a, %size) : !mask
    // CHECK-NEXT: %and = kernel.and(%eq, %ne)
    %and = kernel.and(%eq, %ne) : !mask
    // CHECK-NEXT: %or = kernel.or(%lt, %le)
    %or = kernel.or(%lt, %le) : !mask
    // CHECK-NEXT: %xor = kernel.xor(%gt, %ge)
    %xor = kernel.xor(%gt, %ge) : !mask
    // CHECK-NEXT: %chosen = kernel.select(%xor, %a, %size)
    %chosen = kernel.select(%xor, %a, %size) : !row
    // CHECK-NEXT: kernel.store(%chosen, %out, strides=[8, 1])
    kernel.store(%chosen, %out, strides=[8, 1])
  }
}

// A reduction gives one lane, which stands for all of them.
// CHECK-LABEL: @reductions(
// CHECK-NEXT{LITERAL}: kernel.launch(@reductions_kernel, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@reductions_kernel) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @reductions(%x: !x) {
  %r = kernel.launch(@reductions_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@reductions_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=8) {
    // CHECK-NEXT: %a = kernel.load(%in, strides=[8, 1])
    %a = kernel.load(%in, strides=[8, 1]) : !row
    // CHECK-NEXT: %sum = kernel.sum(%a)
    %sum = kernel.sum(%a) : !lane
    // CHECK-NEXT: %mean = kernel.mean(%a)
    %mean = kernel.mean(%a) : !lane
    // CHECK-NEXT: %max = kernel.max(%a)
    %max = kernel.max(%a) : !lane
    // CHECK-NEXT: kernel.store(%max, %out, strides=[8, 1])
    kernel.store(%max, %out, strides=[8, 1])
  }
}

// Lanes are regrouped on the chip.
// CHECK-LABEL: @regrouping(
// CHECK-NEXT{LITERAL}: kernel.launch(@regrouping_kernel, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@regrouping_kernel) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @regrouping(%x: !x) {
  %r = kernel.launch(@regrouping_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@regrouping_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[batch], width=8) {
    // CHECK-NEXT: %a = kernel.load(%in, strides=[8, 1])
    %a = kernel.load(%in, strides=[8, 1]) : !row
    // CHECK-NEXT: %upper = kernel.slice(%a, start=4)
    %upper = kernel.slice(%a, start=4) : !half
    // CHECK-NEXT: %odd = kernel.alternate(%a, start=1)
    %odd = kernel.alternate(%a, start=1) : !half
    // CHECK-NEXT: %joined = kernel.concat(%upper, %odd)
    %joined = kernel.concat(%upper, %odd) : !row
    // CHECK-NEXT: %woven = kernel.interleave(%upper, %odd)
    %woven = kernel.interleave(%upper, %odd) : !row
    // CHECK-NEXT: %twice = kernel.repeat(%odd)
    %twice = kernel.repeat(%odd) : !row
    // CHECK-NEXT: kernel.store(%woven, %out, strides=[8, 1])
    kernel.store(%woven, %out, strides=[8, 1])
  }
}

// An index picks the row that is read, and the row of a cache that is written.
// CHECK-LABEL: @indices(
// CHECK-NEXT{LITERAL}: kernel.launch(@indices_kernel, [%table, %ids], into=[%cache], strides=[[8, 1], [1], [8, 1], [1]], flags=true)
// CHECK: kernel.func(@indices_kernel) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @indices(%table: !torch.tensor<[9, 8], f32>, %ids: !torch.tensor<[batch], i64>, %cache: !torch.tensor<[9, 8], f32>) {
  %written, %flags = kernel.launch(@indices_kernel, [%table, %ids], into=[%cache], strides=[[8, 1], [1], [8, 1], [1]], flags=true) : !torch.tensor<[9, 8], f32>, !torch.tensor<[40], i64>
  func.return
}
kernel.func(@indices_kernel) {
^bb0(%rows: !kernel.buffer<f32>, %in: !kernel.buffer<i64>, %out: !kernel.buffer<f32>, %bad: !kernel.buffer<i64>):
  kernel.segment(rows=[batch], width=8) {
    // CHECK-NEXT: %id = kernel.load(%in, strides=[1, 0])
    %id = kernel.load(%in, strides=[1, 0]) : !kernel.row<1, i64>
    // CHECK-NEXT: %row = kernel.lookup(%id, %rows, strides=[0, 1], scale=8, limit=9)
    %row = kernel.lookup(%id, %rows, strides=[0, 1], scale=8, limit=9) : !row
    // CHECK-NEXT{LITERAL}: kernel.store(%row, %out, strides=[0, 1], indices=[%id], picks=[[8, 0, 9]])
    kernel.store(%row, %out, strides=[0, 1], indices=[%id], picks=[[8, 0, 9]])
  }
}

!rows = !torch.tensor<[batch, 16], f32>
!i = !kernel.scalar<i64>
!tile = !kernel.tile<16, 16, f32>

// A kernel of loops works on scalars and tiles.
// CHECK-LABEL: @control_flow(
// CHECK-NEXT{LITERAL}: kernel.launch(@loops, [%x, %ids], strides=[[16, 1], [1], [16, 1]], sizes=[batch], programs=min(40, batch), extents=[batch - 2], ranges=[[1, 0, 9]], cost=[128, 1.5])
func.func @control_flow(%x: !rows, %ids: !torch.tensor<[batch], i64>) -> !rows {
  %r = kernel.launch(@loops, [%x, %ids], strides=[[16, 1], [1], [16, 1]], sizes=[batch], programs=min(40, batch), extents=[batch - 2], ranges=[[1, 0, 9]], cost=[128, 1.5]) : !rows
  func.return %r : !rows
}

// CHECK:      kernel.func(@loops, specialize=[0], needed_bytes=128) {
// CHECK-NEXT: (%in: !kernel.buffer<f32>, %ids: !kernel.buffer<i64>, %out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
kernel.func(@loops, specialize=[0], needed_bytes=128) {
^bb0(%in: !kernel.buffer<f32>, %ids: !kernel.buffer<i64>, %out: !kernel.buffer<f32>, %n: !i):
  // CHECK-NEXT: %program = kernel.program() : !kernel.scalar<i64>
  %program = kernel.program() : !i
  // CHECK-NEXT: %programs = kernel.programs()
  %programs = kernel.programs() : !i
  // CHECK-NEXT: %zeros = kernel.constant(0.0) : !kernel.tile<16, 16, f32>
  %zeros = kernel.constant(0.0) : !tile
  // CHECK-NEXT: %last = kernel.for(%program, %n, step=%programs, carry=[%zeros]) {
  // CHECK-NEXT: (%item: !kernel.scalar<i64>, %state: !kernel.tile<16, 16, f32>):
  %last = kernel.for(%program, %n, step=%programs, carry=[%zeros]) {
  ^bb0(%item: !i, %state: !tile):
    // CHECK-NEXT: %id = kernel.load(%ids, offset=%item) : !kernel.scalar<i64>
    %id = kernel.load(%ids, offset=%item) : !i
    // CHECK-NEXT: %inside = kernel.checked(%id, 0, %n, quiet=true)
    %inside = kernel.checked(%id, 0, %n, quiet=true) : !i
    // CHECK-NEXT: %half = kernel.floordiv(%inside, 2)
    %half = kernel.floordiv(%inside, 2) : !i
    // CHECK-NEXT: %odd = kernel.mod(%inside, 2)
    %odd = kernel.mod(%inside, 2) : !i
    // CHECK-NEXT: %up = kernel.shift_left(%half, 5)
    %up = kernel.shift_left(%half, 5) : !i
    // CHECK-NEXT: %down = kernel.shift_right(%up, 1)
    %down = kernel.shift_right(%up, 1) : !i
    // CHECK-NEXT: %height = kernel.cast(%odd) : !kernel.scalar<i32>
    %height = kernel.cast(%odd) : !kernel.scalar<i32>
    // CHECK-NEXT: %a = kernel.load(%in, offset=%down, strides=[16, 1], bounds=[%height, none])
    %a = kernel.load(%in, offset=%down, strides=[16, 1], bounds=[%height, none]) : !tile
    // CHECK-NEXT: %is_odd = kernel.ne(%odd, 0)
    %is_odd = kernel.ne(%odd, 0) : !kernel.scalar<bool>
    // CHECK-NEXT: %next = kernel.if(%is_odd, carry=[%state]) {
    // CHECK-NEXT: (%old: !kernel.tile<16, 16, f32>):
    %next = kernel.if(%is_odd, carry=[%state]) {
    ^bb0(%old: !tile):
      // CHECK-NEXT: %turned = kernel.transpose(%a)
      %turned = kernel.transpose(%a) : !tile
      // CHECK-NEXT: %new = kernel.dot(%old, %turned)
      %new = kernel.dot(%old, %turned) : !tile
      // CHECK-NEXT: kernel.yield([%new])
      kernel.yield([%new])
    // CHECK-NEXT: } : !kernel.tile<16, 16, f32>
    } : !tile
    // CHECK-NEXT: kernel.yield([%next])
    kernel.yield([%next])
  } : !tile
  // CHECK:      %sums = kernel.sum(%last, axis=0) : !kernel.tile<1, 16, f32>
  %sums = kernel.sum(%last, axis=0) : !kernel.tile<1, 16, f32>
  // CHECK-NEXT: %running = kernel.cumsum(%sums)
  %running = kernel.cumsum(%sums) : !kernel.tile<1, 16, f32>
  // CHECK-NEXT: %lanes = kernel.arange() : !kernel.tile<1, 16, i32>
  %lanes = kernel.arange() : !kernel.tile<1, 16, i32>
  // CHECK-NEXT: %taken = kernel.gather(%running, %lanes)
  %taken = kernel.gather(%running, %lanes) : !kernel.tile<1, 16, f32>
  // CHECK-NEXT: %all = kernel.broadcast(%taken) : !kernel.tile<16, 16, f32>
  %all = kernel.broadcast(%taken) : !tile
  // CHECK-NEXT: %most = kernel.fmax(%all, %last)
  %most = kernel.fmax(%all, %last) : !tile
  // CHECK-NEXT: %bytes = kernel.saturate(%most) : !kernel.tile<16, 16, i8>
  %bytes = kernel.saturate(%most) : !kernel.tile<16, 16, i8>
  // CHECK-NEXT: kernel.store(%most, %out, strides=[16, 1])
  kernel.store(%most, %out, strides=[16, 1])
  // CHECK-NEXT: %array = kernel.alloc(16) : !kernel.buffer<f32>
  %array = kernel.alloc(16) : !kernel.buffer<f32>
  // CHECK-NEXT: kernel.for(0, 16, simd=true) {
  kernel.for(0, 16, simd=true) {
  ^bb0(%lane: !i):
    // CHECK: kernel.prefetch(%in, offset=%lane)
    kernel.prefetch(%in, offset=%lane)
  }
}
