// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// The verifiers of a launch, its segments and their operations, with one fault in each function.

!x = !torch.tensor<[4, 8], f32>
func.func @missing_strides(%x: !x) {
  // expected-error @below {{kernel.launch: there is not one stride for each axis}}
  %r = kernel.launch(@missing_strides_kernel, [%x], strides=[[8, 1]]) : !x
  func.return
}
kernel.func(@missing_strides_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @buffer_dtype(%x: !x) {
  // expected-error @below {{kernel.launch: the kernel does not take a buffer for each tensor}}
  %r = kernel.launch(@buffer_dtype_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@buffer_dtype_kernel) {
^bb0(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.constant(1.0) : !kernel.row<1, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @load_outside_a_segment(%x: !x) {
  %r = kernel.launch(@load_outside_a_segment_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
// expected-error @below {{kernel.func: with a segment it may only hold segments}}
kernel.func(@load_outside_a_segment_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
  }
  %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_row_axis(%x: !x) {
  %r = kernel.launch(@no_row_axis_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@no_row_axis_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: it has no row axis}}
  kernel.segment(rows=[], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @ragged_table(%x: !x) {
  %r = kernel.launch(@ragged_table_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@ragged_table_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: the table is ragged}}
  kernel.segment(rows=[4], width=8, variables=["i"], table=[[0, 1]]) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @symbolic_table(%x: !x) {
  %r = kernel.launch(@symbolic_table_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@symbolic_table_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: the table is not constant}}
  kernel.segment(rows=[4], width=8, variables=["i"], table=[[n]]) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @empty_table(%x: !x) {
  %r = kernel.launch(@empty_table_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@empty_table_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: the table is empty}}
  kernel.segment(rows=[4], width=8, variables=["i"]) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @empty_tile(%x: !x) {
  %r = kernel.launch(@empty_tile_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@empty_tile_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: the tile is not two positive numbers}}
  kernel.segment(rows=[4], width=8, tile=[0, 8]) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_store(%x: !x) {
  %r = kernel.launch(@no_store_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@no_store_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: it stores nothing}}
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @foreign_operation(%x: !x) {
  %r = kernel.launch(@foreign_operation_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@foreign_operation_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: it may only hold kernel code}}
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %c = torch.constant(1) : !torch.int
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @missing_stride(%x: !x) {
  %r = kernel.launch(@missing_stride_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@missing_stride_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    // expected-error @below {{kernel.load: it needs 2 strides}}
    %a = kernel.load(%in, strides=[1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @narrow_store(%x: !x) {
  %r = kernel.launch(@narrow_store_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@narrow_store_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<4, f32>
    // expected-error @below {{kernel.store: the width is wrong}}
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @load_dtype(%x: !x) {
  %r = kernel.launch(@load_dtype_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@load_dtype_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    // expected-error @below {{kernel.load: the buffer is not a !kernel.buffer<f16>}}
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f16>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @load_of_a_tensor(%x: !x) {
  %r = kernel.launch(@load_of_a_tensor_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@load_of_a_tensor_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    // expected-error @below {{kernel.load: expected a value of type !kernel.row}}
    %a = kernel.load(%in, strides=[8, 1]) : !x
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @store_to_an_input(%x: !x) {
  // expected-error @below {{kernel.launch: it writes to an input}}
  %r = kernel.launch(@store_to_an_input_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@store_to_an_input_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %in, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @wide_constant(%x: !x) {
  %r = kernel.launch(@wide_constant_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@wide_constant_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.constant: a constant has one lane}}
    %b = kernel.constant(1.0) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @integer_nan(%x: !x) {
  %r = kernel.launch(@integer_nan_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@integer_nan_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.constant: the value is no i32}}
    %b = kernel.constant(nan) : !kernel.row<1, i32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @uneven_widths(%x: !x) {
  %r = kernel.launch(@uneven_widths_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@uneven_widths_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.add: the widths do not agree}}
    %b = kernel.add(%a, %a) : !kernel.row<1, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @float_comparison(%x: !x) {
  %r = kernel.launch(@float_comparison_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@float_comparison_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.lt: the result is bool}}
    %b = kernel.lt(%a, %a) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @float_condition(%x: !x) {
  %r = kernel.launch(@float_condition_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@float_condition_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.select: the condition is not bool}}
    %b = kernel.select(%a, %a, %a) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @logic_on_floats(%x: !x) {
  %r = kernel.launch(@logic_on_floats_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@logic_on_floats_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.and: it takes bool}}
    %b = kernel.and(%a, %a) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @mixed_dtypes(%x: !x) {
  %r = kernel.launch(@mixed_dtypes_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@mixed_dtypes_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %b = kernel.cast(%a) : !kernel.row<8, f16>
    // expected-error @below {{kernel.add: the dtypes differ}}
    %c = kernel.add(%a, %b) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @arithmetic_in_f16(%x: !x) {
  %r = kernel.launch(@arithmetic_in_f16_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@arithmetic_in_f16_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %b = kernel.cast(%a) : !kernel.row<8, f16>
    // expected-error @below {{kernel.add: half precision must be widened first}}
    %c = kernel.add(%b, %b) : !kernel.row<8, f16>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @exp_of_integers(%x: !x) {
  %r = kernel.launch(@exp_of_integers_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@exp_of_integers_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %b = kernel.cast(%a) : !kernel.row<8, i32>
    // expected-error @below {{kernel.exp: it takes floating point}}
    %c = kernel.exp(%b) : !kernel.row<8, i32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @captured_row(%x: !x) {
  %r = kernel.launch(@captured_row_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@captured_row_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.accumulate: the body uses a value from outside}}
    %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
      kernel.yield(%a)
    } : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_yield(%x: !x) {
  %r = kernel.launch(@no_yield_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@no_yield_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.accumulate: the body does not end in kernel.yield}}
    %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
      %c = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    } : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @narrow_term(%x: !x) {
  %r = kernel.launch(@narrow_term_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@narrow_term_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.accumulate: the term is not of the start's type}}
    %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
      %c = kernel.constant(1.0) : !kernel.row<1, f32>
      kernel.yield(%c)
    } : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

func.func @constant_outside_a_segment() {
  // expected-error @below {{kernel.constant: it is outside a kernel}}
  %a = kernel.constant(1.0) : !kernel.row<1, f32>
  func.return
}

// -----

func.func @segment_outside_a_launch() {
  // expected-error @below {{kernel.segment: it is outside a kernel}}
  kernel.segment(rows=[4], width=8) {
    %a = kernel.constant(1.0) : !kernel.row<1, f32>
  }
  func.return
}

// -----

func.func @number_result(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{kernel.launch: inputs and results must be tensors}}
  %r = kernel.launch(@number_result_kernel, [%x], strides=[[8, 1], [8, 1]]) : !torch.int
  func.return
}
kernel.func(@number_result_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

func.func @into_another_type(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{kernel.launch: 'into' is not one tensor for each of the first results, of its type}}
  %r = kernel.launch(@into_another_type_kernel, [%x], into=[%x], strides=[[8, 1], [8, 1]]) : !torch.tensor<[2, 8], f32>
  func.return
}
kernel.func(@into_another_type_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @float_flags(%x: !x) {
  // expected-error @below {{kernel.launch: the flags are no new vector of i64 with a constant size}}
  %r = kernel.launch(@float_flags_kernel, [%x], strides=[[8, 1], [8, 1]], flags=true) : !x
  func.return
}
kernel.func(@float_flags_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @dtype_as_a_width(%x: !x) {
  %r = kernel.launch(@dtype_as_a_width_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@dtype_as_a_width_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  // expected-error @below {{kernel.segment: offsets, strides and extents must be sizes}}
  kernel.segment(rows=[4], width=f32) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @computed_index(%x: !x) {
  %r = kernel.launch(@computed_index_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@computed_index_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %zero = kernel.constant(0) : !kernel.row<1, i64>
    // expected-error @below {{kernel.lookup: the index is not one loaded integer}}
    %b = kernel.lookup(%zero, %in, strides=[0, 1], scale=8, limit=4) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @table_of_integers(%x: !x, %ids: !torch.tensor<[4], i64>) {
  %r = kernel.launch(@table_of_integers_kernel, [%x, %ids], strides=[[8, 1], [1], [8, 1]]) : !x
  func.return
}
kernel.func(@table_of_integers_kernel) {
^bb0(%in: !kernel.buffer<f32>, %id_buffer: !kernel.buffer<i64>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %id = kernel.load(%id_buffer, strides=[1, 0]) : !kernel.row<1, i64>
    // expected-error @below {{kernel.lookup: the table is not floating point}}
    %b = kernel.lookup(%id, %id_buffer, strides=[0, 1], scale=1, limit=4) : !kernel.row<1, i64>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @index_without_a_pick(%x: !x, %ids: !torch.tensor<[4], i64>) {
  %r = kernel.launch(@index_without_a_pick_kernel, [%x, %ids], strides=[[8, 1], [1], [8, 1]]) : !x
  func.return
}
kernel.func(@index_without_a_pick_kernel) {
^bb0(%in: !kernel.buffer<f32>, %id_buffer: !kernel.buffer<i64>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %id = kernel.load(%id_buffer, strides=[1, 0]) : !kernel.row<1, i64>
    // expected-error @below {{kernel.store: there is not one pick for each index}}
    kernel.store(%a, %out, strides=[8, 1], indices=[%id])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @pick_from_one(%x: !x, %ids: !torch.tensor<[4], i64>) {
  %r = kernel.launch(@pick_from_one_kernel, [%x, %ids], strides=[[8, 1], [1], [8, 1]]) : !x
  func.return
}
kernel.func(@pick_from_one_kernel) {
^bb0(%in: !kernel.buffer<f32>, %id_buffer: !kernel.buffer<i64>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %id = kernel.load(%id_buffer, strides=[1, 0]) : !kernel.row<1, i64>
    // expected-error @below {{kernel.store: a range starts elsewhere}}
    kernel.store(%a, %out, strides=[8, 1], indices=[%id], picks=[[8, 1, 4]])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @sum_in_f16(%x: !x) {
  %r = kernel.launch(@sum_in_f16_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@sum_in_f16_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %b = kernel.cast(%a) : !kernel.row<8, f16>
    // expected-error @below {{kernel.sum: it takes f32 or f64}}
    %c = kernel.sum(%b) : !kernel.row<1, f16>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @sum_of_one_lane(%x: !x) {
  %r = kernel.launch(@sum_of_one_lane_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@sum_of_one_lane_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    %b = kernel.constant(1.0) : !kernel.row<1, f32>
    // expected-error @below {{kernel.sum: it takes more than one lane}}
    %c = kernel.sum(%b) : !kernel.row<1, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @wide_sum(%x: !x) {
  %r = kernel.launch(@wide_sum_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@wide_sum_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.sum: the result is not one lane}}
    %b = kernel.sum(%a) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @slice_of_one_lane(%x: !x) {
  %r = kernel.launch(@slice_of_one_lane_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@slice_of_one_lane_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.slice: a width is not a constant above 1}}
    %b = kernel.slice(%a, start=0) : !kernel.row<1, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @slice_that_casts(%x: !x) {
  %r = kernel.launch(@slice_that_casts_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@slice_that_casts_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.slice: the dtypes differ}}
    %b = kernel.slice(%a, start=0) : !kernel.row<4, f16>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @negative_start(%x: !x) {
  %r = kernel.launch(@negative_start_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@negative_start_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.slice: the start is no constant lane}}
    %b = kernel.slice(%a, start=-1) : !kernel.row<4, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @slice_past_the_end(%x: !x) {
  %r = kernel.launch(@slice_past_the_end_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@slice_past_the_end_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.slice: the widths do not agree}}
    %b = kernel.slice(%a, start=6) : !kernel.row<4, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @alternate_from_the_third(%x: !x) {
  %r = kernel.launch(@alternate_from_the_third_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@alternate_from_the_third_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.alternate: the widths do not agree}}
    %b = kernel.alternate(%a, start=2) : !kernel.row<4, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @short_concat(%x: !x) {
  %r = kernel.launch(@short_concat_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@short_concat_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.concat: the widths do not agree}}
    %b = kernel.concat(%a, %a) : !kernel.row<12, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @short_interleave(%x: !x) {
  %r = kernel.launch(@short_interleave_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@short_interleave_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.interleave: the widths do not agree}}
    %b = kernel.interleave(%a, %a) : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @partial_repeat(%x: !x) {
  %r = kernel.launch(@partial_repeat_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@partial_repeat_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.repeat: the widths do not agree}}
    %b = kernel.repeat(%a) : !kernel.row<12, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @reduction_in_a_term(%x: !x) {
  %r = kernel.launch(@reduction_in_a_term_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@reduction_in_a_term_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.accumulate: the body is no term}}
    %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
      %c = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      %d = kernel.sum(%c) : !kernel.row<1, f32>
      kernel.yield(%c)
    } : !kernel.row<8, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @narrow_total(%x: !x) {
  %r = kernel.launch(@narrow_total_kernel, [%x], strides=[[8, 1], [8, 1]]) : !x
  func.return
}
kernel.func(@narrow_total_kernel) {
^bb0(%in: !kernel.buffer<f32>, %out: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=8) {
    %a = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
    // expected-error @below {{kernel.accumulate: the result is not of the start's type}}
    %b = kernel.accumulate(%a, variables=["i"], table=[[0]]) {
      %c = kernel.load(%in, strides=[8, 1]) : !kernel.row<8, f32>
      kernel.yield(%c)
    } : !kernel.row<4, f32>
    kernel.store(%a, %out, strides=[8, 1])
  }
}

// -----

func.func @no_segment() {
  %r = kernel.launch(@no_segment_kernel, [], strides=[[1]]) : !torch.tensor<[8], f32>
  func.return
}
// expected-error @below {{kernel.func: it is empty}}
kernel.func(@no_segment_kernel) {
^bb0(%out: !kernel.buffer<f32>):
}
