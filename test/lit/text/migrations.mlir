// Formats 1 and 2 hold a launch's segments in its region. Each region becomes a kernel of the module.
// The functions have every operation of those formats, as they spelled it.
// RUN: ascir-opt %s | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!row = !kernel.row<8, f32>
!half = !kernel.row<4, f32>
!lane = !kernel.row<1, f32>
!mask = !kernel.row<8, bool>

// CHECK-LABEL: @tables(
// CHECK-NEXT{LITERAL}: %r = kernel.launch(@kernel_0, [%x], strides=[[pitch, 1], [8, 1]])
// CHECK: kernel.func(@kernel_0) {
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
  %r = kernel.launch([%x], strides=[[pitch, 1], [8, 1]]) {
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
  } : !x
  func.return %r : !x
}

// CHECK-LABEL: @arithmetic(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_1, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@kernel_1) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @arithmetic(%x: !x) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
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
  } : !x
  func.return
}

// CHECK-LABEL: @conditions(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_2, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@kernel_2) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @conditions(%x: !x) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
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
  } : !x
  func.return
}

// CHECK-LABEL: @reductions(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_3, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@kernel_3) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @reductions(%x: !x) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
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
  } : !x
  func.return
}

// CHECK-LABEL: @regrouping(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_4, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@kernel_4) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @regrouping(%x: !x) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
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
  } : !x
  func.return
}

// CHECK-LABEL: @indices(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_5_copy_rows, [%table, %ids], into=[%cache], strides=[[8, 1], [1], [8, 1], [1]], flags=true)
// CHECK: kernel.func(@kernel_5_copy_rows) {
// CHECK: kernel.segment(rows=[batch], width=8) {
func.func @indices(%table: !torch.tensor<[9, 8], f32>, %ids: !torch.tensor<[batch], i64>, %cache: !torch.tensor<[9, 8], f32>) {
  %written, %flags = kernel.launch([%table, %ids], into=[%cache], strides=[[8, 1], [1], [8, 1], [1]], flags=true, purpose="copy_rows") {
  ^bb0(%rows: !kernel.buffer<f32>, %in: !kernel.buffer<i64>, %out: !kernel.buffer<f32>, %bad: !kernel.buffer<i64>):
    kernel.segment(rows=[batch], width=8) {
      // CHECK-NEXT: %id = kernel.load(%in, strides=[1, 0])
      %id = kernel.load(%in, strides=[1, 0]) : !kernel.row<1, i64>
      // CHECK-NEXT: %row = kernel.lookup(%id, %rows, strides=[0, 1], scale=8, limit=9)
      %row = kernel.lookup(%id, %rows, strides=[0, 1], scale=8, limit=9) : !row
      // CHECK-NEXT{LITERAL}: kernel.store(%row, %out, strides=[0, 1], indices=[%id], picks=[[8, 0, 9]])
      kernel.store(%row, %out, strides=[0, 1], indices=[%id], picks=[[8, 0, 9]])
    }
  } : !torch.tensor<[9, 8], f32>, !torch.tensor<[40], i64>
  func.return
}

// The generic form had the region too.
// CHECK-LABEL: @generic(
// CHECK-NEXT{LITERAL}: kernel.launch(@kernel_6_copy, [%x], strides=[[8, 1], [8, 1]])
// CHECK: kernel.func(@kernel_6_copy) {
// CHECK: %a = kernel.load(%in, strides=[8, 1])
func.func @generic(%x: !x) {
  %r = "kernel.launch"(%x) <{inputs = #torch.literal<[_]>, strides = #torch.literal<[[8, 1], [8, 1]]>, purpose = #torch.literal<"copy">}> ({
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[batch], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !row
      kernel.store(%a, %out, strides=[8, 1])
    }
  }) : (!x) -> !x
  func.return
}
