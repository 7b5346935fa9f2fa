// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// The verifiers of a kernel of loops, with one fault in each part.

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  %other = kernel.constant(1.0) : !kernel.tile<8, 4, f32>
  // expected-error @below {{kernel.add: the shapes do not agree}}
  %r = kernel.add(%t, %other) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.add: the dtypes differ}}
  %r = kernel.add(%t, 1) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.add: its values are all literals}}
  %r = kernel.add(1, 2) : !i
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.add: expected a scalar, a row or a tile}}
  %r = kernel.add(%n, batch) : !i
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.mod: it takes scalars of i64}}
  %r = kernel.mod(%t, %t) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.constant: outside a segment values are scalars and tiles}}
  %r = kernel.constant(1.0) : !kernel.row<1, f32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.constant: the value is no f32}}
  %r = kernel.constant(batch) : !kernel.scalar<f32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.mean: it is outside a segment}}
  %r = kernel.mean(%t) : !kernel.tile<4, 1, f32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.sum: there is no such axis}}
  %r = kernel.sum(%t, axis=2) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.sum: the result is not a !kernel.tile<1, 8, f32>}}
  %r = kernel.sum(%t, axis=0) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.load: an index is no scalar of i64}}
  %r = kernel.load(%in, offset=%t) : !kernel.scalar<f32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.load: it needs 2 strides}}
  %r = kernel.load(%in, strides=[1]) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.load: there is not one bound for each axis}}
  %r = kernel.load(%in, strides=[8, 1], bounds=[none]) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.load: a bound is no scalar of i32}}
  %r = kernel.load(%in, strides=[8, 1], bounds=[%n, none]) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.dot: the inner sizes differ}}
  %r = kernel.dot(%t, %t) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.dot: expected a tile}}
  %r = kernel.dot(%t, %n) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.transpose: the result is not a !kernel.tile<8, 4, f32>}}
  %r = kernel.transpose(%t) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %other = kernel.constant(1.0) : !kernel.tile<8, 4, f32>
  // expected-error @below {{kernel.broadcast: it does not fit}}
  %r = kernel.broadcast(%other) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.arange: the result is no row or column of i32}}
  %r = kernel.arange() : !kernel.tile<4, 8, i32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.gather: the indices are not a row of i32 for each row}}
  %r = kernel.gather(%t, %t) : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.checked: an index is no scalar of i64}}
  %r = kernel.checked(%t, 0, 4) : !i
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.alloc: the count is no positive constant}}
  %r = kernel.alloc(0) : !kernel.buffer<f32>
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.yield: it is outside a loop}}
  kernel.yield([%t])
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.if: the condition is no scalar bool}}
  kernel.if(%n) {
    %r = kernel.program() : !i
  }
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.for: the step is not positive}}
  kernel.for(0, %n, step=0) {
  ^bb0(%at: !i):
  }
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  // expected-error @below {{kernel.for: the body's arguments have wrong types}}
  kernel.for(0, %n) {
  ^bb0(%at: !tile):
  }
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  %other = kernel.constant(1.0) : !kernel.tile<8, 4, f32>
  // expected-error @below {{kernel.for: it does not yield what it carries}}
  %r = kernel.for(0, %n, carry=[%t]) {
  ^bb0(%at: !i, %now: !tile):
    kernel.yield([%other])
  } : !tile
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.for: the results are not what it carries}}
  kernel.for(0, %n, carry=[%t]) {
  ^bb0(%at: !i, %now: !tile):
    kernel.yield([%now])
  }
}

// -----

!i = !kernel.scalar<i64>
!tile = !kernel.tile<4, 8, f32>
kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>, %n: !i):
  %t = kernel.constant(1.0) : !tile
  // expected-error @below {{kernel.for: a simd loop carries only its reductions}}
  %r = kernel.for(0, %n, carry=[%t], simd=true) {
  ^bb0(%at: !i, %now: !tile):
    kernel.yield([%now])
  } : !tile
}

// -----

func.func @main() {
  // expected-error @below {{kernel.launch: the module has no such kernel}}
  %r = kernel.launch(@other, [], strides=[[1]]) : !torch.tensor<[4], f32>
  func.return
}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

func.func @main() {
  // expected-error @below {{kernel.launch: the kernel takes 1 sizes}}
  %r = kernel.launch(@k, [], strides=[[1]], programs=1) : !torch.tensor<[4], f32>
  func.return
}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

func.func @main() {
  // expected-error @below {{kernel.launch: a kernel of loops needs 'programs'}}
  %r = kernel.launch(@k, [], strides=[[1]], sizes=[4]) : !torch.tensor<[4], f32>
  func.return
}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

func.func @main() {
  // expected-error @below {{kernel.launch: a range is not [input, lowest, limit]}}
  %r = kernel.launch(@k, [], strides=[[1]], ranges=[[0, 0, 4]]) : !torch.tensor<[4], f32>
  func.return
}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

func.func @main() {
  // expected-error @below {{kernel.launch: the cost is not [bytes, microseconds]}}
  %r = kernel.launch(@k, [], strides=[[1]], cost=[4]) : !torch.tensor<[4], f32>
  func.return
}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}
// expected-error @below {{kernel.func: @k is defined twice}}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<i64>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

// expected-error @below {{kernel.func: the body does not take buffers and then sizes}}
kernel.func(@k) {
^bb0(%out: !kernel.buffer<f32>, %n: !kernel.scalar<bool>):
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

// expected-error @below {{kernel.func: the needed bytes are no constant}}
kernel.func(@k, needed_bytes=batch) {
  %r = kernel.program() : !kernel.scalar<i64>
}

// -----

kernel.func(@k) {
^bb0(%in: !kernel.buffer<f32>):
  // expected-error @below {{kernel.load: expected a scalar, a row or a tile}}
  %r = kernel.load(%in, offset=[1, 1]) : !kernel.scalar<f32>
}
