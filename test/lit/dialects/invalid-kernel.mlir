// RUN: not ascir-opt %s --split-input-file 2>&1 | filecheck %s

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.launch: there is not one stride for each axis
  %r = kernel.launch([%x], strides=[[8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.launch: the body does not take one buffer for each tensor
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.launch: it may only hold segments
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: it has no row axis
    kernel.segment(rows=[], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: the table is ragged
    kernel.segment(rows=[4], width=8, variables=["i"], table=[[0, 1]]) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: the table is not constant
    kernel.segment(rows=[4], width=8, variables=["i"], table=[[n]]) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: the table is empty
    kernel.segment(rows=[4], width=8, variables=["i"]) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: the tile is not two positive numbers
    kernel.segment(rows=[4], width=8, tile=[0, 8]) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: it stores nothing
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: it may only hold kernel code
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      %c = torch.constant(1) : !torch.int
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.load: it needs 2 strides
      %a = kernel.load(%in, strides=[1]) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<4, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.store: the width is wrong
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.load: the buffer is not a !kernel.buffer<f16>
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f16>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.load: expected a value of type !kernel.row
      %a = kernel.load(%in, strides=[8, 1]) : !torch.tensor<[4, 8], f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.store: it writes to an input
      kernel.store(%a, %in, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.constant: a constant has one lane
      %b = kernel.constant(1.0) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.constant: the value is no i32
      %b = kernel.constant(nan) : !kernel.row<1, i32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.add: the widths do not agree
      %b = kernel.add(%a, %a) : !kernel.row<1, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.lt: the result is bool
      %b = kernel.lt(%a, %a) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.select: the condition is not bool
      %b = kernel.select(%a, %a, %a) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.and: it takes bool
      %b = kernel.and(%a, %a) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      %b = kernel.cast(%a) : !kernel.row<8, f16>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.add: the dtypes differ
      %c = kernel.add(%a, %b) : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      %b = kernel.cast(%a) : !kernel.row<8, f16>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.add: half precision must be widened first
      %c = kernel.add(%b, %b) : !kernel.row<8, f16>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      %b = kernel.cast(%a) : !kernel.row<8, i32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.exp: it takes floating point
      %c = kernel.exp(%b) : !kernel.row<8, i32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.accumulate: the body uses a value from outside
      %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
        kernel.yield(%a)
      } : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.accumulate: the body does not end in kernel.yield
      %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
        %c = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      } : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  %r = kernel.launch([%x], strides=[[8, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=8) {
      %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.accumulate: the term is not of the start's type
      %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
        %c = kernel.constant(1.0) : !kernel.row<1, f32>
        kernel.yield(%c)
      } : !kernel.row<8, f32>
      kernel.store(%a, %out, strides=[8, 1])
    }
  } : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.constant: it is outside a segment
  %a = kernel.constant(1.0) : !kernel.row<1, f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: kernel.segment: it is outside a launch
  kernel.segment(rows=[4], width=8) {
    %a = kernel.constant(1.0) : !kernel.row<1, f32>
  }
  func.return
}
