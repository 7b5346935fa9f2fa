// RUN: ascir-opt %s --split-input-file --verify-diagnostics

// Each operation's verifier, with one fault in each function.

!x = !torch.tensor<[4, 8], f32>
func.func @columns_past_the_end(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: segment 0: columns 1 to 9 are out of range}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[1], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @negative_offset(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: segment 0: columns -1 to 7 are out of range}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[-1], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @ragged_segments(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: the segment lists differ in length}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[4, 4], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_such_source(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: segment 0: source 1 is out of range}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[1], offsets=[0], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_such_mask(%x: !x, %m: !torch.tensor<[4, 1], bool>) {
  // expected-error @below {{npu.multi_slice_concat: segment 0: mask 1 is out of range}}
  %r = npu.multi_slice_concat([%x], [%m], source_indices=[0], offsets=[0], widths=[8], mask_indices=[1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @wide_mask(%x: !x, %wide: !torch.tensor<[4, 8], bool>) {
  // expected-error @below {{npu.multi_slice_concat: mask 0 is not bool [4, 1]}}
  %r = npu.multi_slice_concat([%x], [%wide], source_indices=[0], offsets=[0], widths=[8], mask_indices=[0]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @byte_mask(%x: !x, %byte: !torch.tensor<[4, 1], u8>) {
  // expected-error @below {{npu.multi_slice_concat: mask 0 is not bool [4, 1]}}
  %r = npu.multi_slice_concat([%x], [%byte], source_indices=[0], offsets=[0], widths=[8], mask_indices=[0]) : !x
  func.return
}

// -----

func.func @vector_source(%v: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.multi_slice_concat: a source is not a matrix}}
  %r = npu.multi_slice_concat([%v], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @uneven_rows(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{npu.multi_slice_concat: the sources differ in rows}}
  %r = npu.multi_slice_concat([%x, %w], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @mixed_sources(%x: !x, %h: !torch.tensor<[4, 8], f16>) {
  // expected-error @below {{npu.multi_slice_concat: the sources differ in dtype}}
  %r = npu.multi_slice_concat([%x, %h], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

func.func @symbolic_width(%s: !torch.tensor<[4, n], f32>) {
  // expected-error @below {{npu.multi_slice_concat: source 0 has a symbolic width}}
  %r = npu.multi_slice_concat([%s], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @no_segment(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: there is no segment}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[], offsets=[], widths=[], mask_indices=[]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @symbolic_offset(%x: !x) {
  // expected-error @below {{npu.multi_slice_concat: a segment is not constant}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[n], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @offset_as_operand(%x: !x, %n: !torch.int) {
  // expected-error @below {{npu.multi_slice_concat: 'offsets' is not a literal}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[%n], widths=[8], mask_indices=[-1]) : !x
  func.return
}

// -----

func.func @number_as_source() {
  // expected-error @below {{npu.multi_slice_concat: 'sources' is not a tensor}}
  %r = npu.multi_slice_concat([1], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @wrong_width(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{npu.multi_slice_concat: the result type is !torch.tensor<[4, 4], f32>}}
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[4], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @no_group() {
  // expected-error @below {{npu.grouped_matmul: there is no group}}
  %r = npu.grouped_matmul([], []) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @missing_weight(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{npu.grouped_matmul: inputs and weights differ in number}}
  %r = npu.grouped_matmul([%x, %x], [%w]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @extra_bias(%x: !x, %w: !torch.tensor<[8, 8], f32>, %v: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.grouped_matmul: there is not one bias for each group, or none}}
  %r = npu.grouped_matmul([%x], [%w], biases=[%v, %v]) : !x
  func.return
}

// -----

func.func @mixed_groups(%w: !torch.tensor<[8, 8], f32>, %h: !torch.tensor<[4, 8], f16>) {
  // expected-error @below {{npu.grouped_matmul: the dtypes differ}}
  %r = npu.grouped_matmul([%h], [%w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @vector_input(%w: !torch.tensor<[8, 8], f32>, %v: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.grouped_matmul: group 0 is not two matrices}}
  %r = npu.grouped_matmul([%v], [%w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @inner_sizes(%x: !x) {
  // expected-error @below {{npu.grouped_matmul: the inner sizes of group 0 differ}}
  %r = npu.grouped_matmul([%x], [%x]) : !x
  func.return
}

// -----

!x = !torch.tensor<[4, 8], f32>
func.func @matrix_bias(%x: !x, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{npu.grouped_matmul: bias 0 is not [columns]}}
  %r = npu.grouped_matmul([%x], [%w], biases=[%x]) : !x
  func.return
}

// -----

func.func @missing_result(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{npu.grouped_matmul: the result type is !torch.tensor<[4, 8], f32>, !torch.tensor<[4, 8], f32>}}
  %r = npu.grouped_matmul([%x, %x], [%w, %w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @no_scale(%q: !q) {
  // expected-error @below {{npu.attention: argument 'scale' is missing}}
  %r = npu.attention(%q, %q, %q) : !q
  func.return
}

// -----

func.func @attention_of_matrices(%x: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{npu.attention: the operands are not of rank 4}}
  %r = npu.attention(%x, %x, %x, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @mixed_attention(%q: !q, %qf: !torch.tensor<[2, 4, 6, 8], f32>) {
  // expected-error @below {{npu.attention: the dtypes differ}}
  %r = npu.attention(%q, %qf, %q, scale=1.0) : !q
  func.return
}

// -----

func.func @integer_attention(%qi: !torch.tensor<[2, 4, 6, 8], i32>) {
  // expected-error @below {{npu.attention: the operands are not floating point}}
  %r = npu.attention(%qi, %qi, %qi, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @symbolic_scale(%q: !q) {
  // expected-error @below {{npu.attention: the scale is not a number}}
  %r = npu.attention(%q, %q, %q, scale=n) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @uneven_batches(%q: !q, %k1: !torch.tensor<[1, 4, 6, 8], f16>) {
  // expected-error @below {{npu.attention: the batch sizes differ}}
  %r = npu.attention(%q, %k1, %k1, scale=1.0) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @uneven_depths(%q: !q, %d: !torch.tensor<[2, 4, 6, 4], f16>) {
  // expected-error @below {{npu.attention: query and key differ in depth}}
  %r = npu.attention(%q, %d, %q, scale=1.0) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @uneven_values(%q: !q, %k: !torch.tensor<[2, 3, 6, 8], f16>) {
  // expected-error @below {{npu.attention: key and value differ in shape}}
  %r = npu.attention(%q, %q, %k, scale=1.0) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @uneven_heads(%q: !q, %k: !torch.tensor<[2, 3, 6, 8], f16>) {
  // expected-error @below {{npu.attention: the query heads are no multiple of the key heads}}
  %r = npu.attention(%q, %k, %k, scale=1.0) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @mask_and_causal(%m: !torch.tensor<[4, 1], bool>, %q: !q) {
  // expected-error @below {{npu.attention: it has a mask and is causal too}}
  %r = npu.attention(%q, %q, %q, mask=%m, scale=1.0, causal=true) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @float_mask(%x: !torch.tensor<[4, 8], f32>, %q: !q) {
  // expected-error @below {{npu.attention: the mask is not bool}}
  %r = npu.attention(%q, %q, %q, mask=%x, scale=1.0) : !q
  func.return
}

// -----

!q = !torch.tensor<[2, 4, 6, 8], f16>
func.func @mask_too_small(%m: !torch.tensor<[4, 1], bool>, %q: !q) {
  // expected-error @below {{npu.attention: the mask does not fit the scores}}
  %r = npu.attention(%q, %q, %q, mask=%m, scale=1.0) : !q
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @band_and_causal(%q: !t) {
  // expected-error @below {{npu.attention: it has a band and is causal too}}
  %r = npu.attention(%q, %q, %q, scale=1.0, causal=true, before=2) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @band_that_zeroes(%q: !t) {
  // expected-error @below {{npu.attention: a band alone does not zero a query with no key}}
  %r = npu.attention(%q, %q, %q, scale=1.0, before=2) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @wide_bias(%q: !t, %bias: !torch.tensor<[6, 6], f32>) {
  // expected-error @below {{npu.attention: the bias has another dtype}}
  %r = npu.attention(%q, %q, %q, scale=1.0, bias=%bias) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @bias_too_small(%q: !t, %bias: !torch.tensor<[6, 5], f16>) {
  // expected-error @below {{npu.attention: the bias does not fit the scores}}
  %r = npu.attention(%q, %q, %q, scale=1.0, bias=%bias) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @statistics_of_another_attention(%gradient: !t,
    %maxima: !torch.tensor<[2, 4, 6, 1], f32>) {
  // expected-error @below {{npu.attention_backward: the gradient or a result is not of this attention}}
  %r:3 = npu.attention_backward(
      %gradient, %gradient, %maxima, %maxima, %gradient, %gradient, %gradient, scale=1.0)
      : !t, !t, !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @vector_table(%q: !t, %keys: !torch.tensor<[3, 4, 16, 8], f16>,
    %table: !torch.tensor<[2], i32>, %mask: !torch.tensor<[1, 1, 1, 32], bool>) {
  // expected-error @below {{npu.paged_attention: the table is no matrix}}
  %r = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=1.0) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @float_table(%q: !t, %keys: !torch.tensor<[3, 4, 16, 8], f16>,
    %table: !torch.tensor<[2, 2], f32>, %mask: !torch.tensor<[1, 1, 1, 32], bool>) {
  // expected-error @below {{npu.paged_attention: the table is not i32 or i64}}
  %r = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=1.0) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 4, 6, 8], f16>
func.func @unlike_caches(%q: !t, %keys: !torch.tensor<[3, 4, 16, 8], f16>,
    %values: !torch.tensor<[4, 4, 16, 8], f16>, %table: !torch.tensor<[2, 2], i32>,
    %mask: !torch.tensor<[1, 1, 1, 32], bool>) {
  // expected-error @below {{npu.paged_attention: the caches are not alike, and of rank 4}}
  %r = npu.paged_attention(%q, %keys, %values, %table, %mask, scale=1.0) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @cache_without_rows(%keys: !t, %indices: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.cache_write: there are not rows for each cache}}
  %r = npu.cache_write([%keys], [], [%indices], axes=[0]) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @axis_without_an_index(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.cache_write: there is not an index for each axis}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[0, 1]) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @byte_index(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], u8>) {
  // expected-error @below {{npu.cache_write: an index is not i32 or i64}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[0]) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 16, 8], f16>
func.func @index_ranks(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], i64>, %indices_rank_2: !torch.tensor<[1, 4], i64>) {
  // expected-error @below {{npu.cache_write: the indices differ in rank}}
  %r = npu.cache_write([%keys], [%rows], [%indices, %indices_rank_2], axes=[0, 1], wraps=true) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @i32_index_that_does_not_wrap(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], i32>) {
  // expected-error @below {{npu.cache_write: without 'wraps' the index must be one vector of i64}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[0]) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 16, 8], f16>
func.func @index_shapes(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], i64>, %indices_3: !torch.tensor<[3], i64>) {
  // expected-error @below {{npu.cache_write: shapes [4] and [3] do not broadcast}}
  %r = npu.cache_write([%keys], [%rows], [%indices, %indices_3], axes=[0, 1], wraps=true) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 16, 8], f16>
func.func @unproved_index_shapes(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[n], i64>, %indices_m: !torch.tensor<[m], i64>) {
  // expected-error @below {{npu.cache_write: the indices are not proved to broadcast}}
  %r = npu.cache_write([%keys], [%rows], [%indices, %indices_m], axes=[0, 1], wraps=true) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @write_to_the_last_axis(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.cache_write: the axes are not in order, and before the last}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[1]) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @wide_rows(%keys: !t, %rows: !torch.tensor<[4, 8], f32>,
    %indices: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.cache_write: the rows have another dtype than the cache}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[0]) : !t
  func.return
}

// -----

!t = !torch.tensor<[16, 8], f16>
func.func @too_few_rows(%keys: !t, %rows: !torch.tensor<[4, 8], f16>,
    %indices: !torch.tensor<[5], i64>) {
  // expected-error @below {{npu.cache_write: the rows are not proved to fit the indices and the cache}}
  %r = npu.cache_write([%keys], [%rows], [%indices], axes=[0]) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unknown_gelu(%x: !t) {
  // expected-error @below {{npu.gelu: the kind is not one of erf, tanh, quick}}
  %r = npu.gelu(%x, kind="fast", dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[], f16>
func.func @gelu_of_a_scalar(%x: !t) {
  // expected-error @below {{npu.gelu: the operand has no axis}}
  %r = npu.gelu(%x, kind="erf", dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @gelu_in_f64(%x: !t) {
  // expected-error @below {{npu.gelu: a dtype is not f16, bf16 or f32}}
  %r = npu.gelu(%x, kind="erf", dtype=f64) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unknown_gate(%x: !t) {
  // expected-error @below {{npu.glu: the activation is unknown}}
  %r = npu.glu(%x, activation="relu", dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @uneven_gate(%x: !t, %up: !torch.tensor<[4, 4], f16>) {
  // expected-error @below {{npu.glu: the gate and what it gates differ in shape}}
  %r = npu.glu(%x, %up, activation="silu", dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 7], f16>
func.func @odd_halves(%x: !t) {
  // expected-error @below {{npu.glu: the last axis is not even}}
  %r = npu.glu(%x, activation="silu", dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unknown_activation(%gradient: !t) {
  // expected-error @below {{npu.activation_backward: the activation is unknown}}
  %r = npu.activation_backward(%gradient, %gradient, activation="relu") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 4], f16>
func.func @activation_gradient(%gradient: !t, %x: !torch.tensor<[4, 8], f16>) {
  // expected-error @below {{npu.activation_backward: the gradient has another shape}}
  %r = npu.activation_backward(%gradient, %x, activation="silu") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 4], f16>
func.func @gate_gradient(%gradient: !t, %x: !torch.tensor<[4, 8], f16>) {
  // expected-error @below {{npu.gate_backward: the gradient has another shape}}
  %r:2 = npu.gate_backward(%gradient, %x, %x, activation="silu") : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @glu_gradient(%gradient: !t) {
  // expected-error @below {{npu.glu_backward: the gradient is not half as wide as the operand}}
  %r = npu.glu_backward(%gradient, %gradient, activation="silu") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @weight_for_each_row(%x: !t, %weight: !torch.tensor<[4], f16>) {
  // expected-error @below {{npu.rms_norm: the weight or bias is not one value a channel}}
  %r = npu.rms_norm(%x, %weight, eps=0.1, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unlike_summands(%x: !t, %y: !torch.tensor<[8], f16>) {
  // expected-error @below {{npu.add_rms_norm: the summands differ in shape or dtype}}
  %r:2 = npu.add_rms_norm(%x, %y, eps=0.1) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[8], f16>
func.func @group_norm_of_a_vector(%x: !t) {
  // expected-error @below {{npu.group_norm_silu: the operand has no channel axis}}
  %r = npu.group_norm_silu(%x, groups=2, eps=0.1) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @uneven_groups(%x: !t) {
  // expected-error @below {{npu.group_norm_silu: the channels are no multiple of the groups}}
  %r = npu.group_norm_silu(%x, groups=3, eps=0.1) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @large_modulation(%x: !t, %factor: !torch.tensor<[2, 1, 8], f16>) {
  // expected-error @below {{npu.ada_layer_norm: the modulation enlarges the result}}
  %r = npu.ada_layer_norm(%x, %factor, %x, eps=0.1, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @large_gate(%x: !t, %gate: !torch.tensor<[2, 1, 8], f16>) {
  // expected-error @below {{npu.gated_residual: the update enlarges the result}}
  %r = npu.gated_residual(%x, %x, %gate, product=f16, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[2, 8], f16>
func.func @norm_gradient(%gradient: !t, %x: !torch.tensor<[4, 8], f16>,
    %rstd: !torch.tensor<[4, 1], f32>) {
  // expected-error @below {{npu.rms_norm_backward: the gradient has another shape}}
  %r:2 = npu.rms_norm_backward(%gradient, %x, %rstd) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @narrow_statistic(%gradient: !t, %mean: !torch.tensor<[4, 1], f16>,
    %rstd: !torch.tensor<[4, 1], f32>) {
  // expected-error @below {{npu.layer_norm_backward: a statistic is not one f32 a row}}
  %r:3 = npu.layer_norm_backward(%gradient, %gradient, %mean, %rstd) : !t, !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 7], f16>
func.func @odd_depth(%x: !t) {
  // expected-error @below {{npu.rotary: the last axis is not a constant, even size}}
  %r = npu.rotary(%x, %x, %x, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unlike_tables(%x: !t, %sin: !torch.tensor<[4, 4], f16>) {
  // expected-error @below {{npu.rotary: the tables differ in shape}}
  %r = npu.rotary(%x, %x, %sin, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @narrow_tables(%x: !t, %cos: !torch.tensor<[4, 2], f16>) {
  // expected-error @below {{npu.rotary: the tables have the wrong width}}
  %r = npu.rotary(%x, %cos, %cos, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @large_tables(%x: !t, %cos: !torch.tensor<[2, 4, 8], f16>) {
  // expected-error @below {{npu.rotary: the tables enlarge the result}}
  %r = npu.rotary(%x, %cos, %cos, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @unknown_epilogue(%x: !t) {
  // expected-error @below {{npu.packed_linear: the activation is unknown}}
  %r = npu.packed_linear(%x, %x, activation="elu") : !t
  func.return
}

// -----

!t = !torch.tensor<[8], f32>
func.func @packed_vector(%x: !t, %weight: !torch.tensor<[4, 8], f32>) {
  // expected-error @below {{npu.packed_linear: it is no matmul with a matrix}}
  %r = npu.packed_linear(%x, %weight) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @packed_inner_sizes(%x: !t, %weight: !torch.tensor<[8, 4], f32>) {
  // expected-error @below {{npu.packed_linear: the inner sizes differ}}
  %r = npu.packed_linear(%x, %weight) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @packed_f16(%x: !t) {
  // expected-error @below {{npu.packed_linear: it takes f32}}
  %r = npu.packed_linear(%x, %x) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @packed_bias(%x: !t, %bias: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.packed_linear: the bias is not [columns]}}
  %r = npu.packed_linear(%x, %x, %bias) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @library_result(%x: !t) {
  // expected-error @below {{npu.library_linear: the result type is !torch.tensor<[4, 4], f32>}}
  %r = npu.library_linear(%x, %x, none) : !t
  func.return
}

// -----

!t = !torch.tensor<[8], f16>
func.func @all_reduce_of_a_vector(%x: !t, %weight: !torch.tensor<[8, 8], f16>) {
  // expected-error @below {{npu.matmul_all_reduce: the input has a rank below 2}}
  %r = npu.matmul_all_reduce(%x, %weight, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @all_reduce_by_a_vector(%x: !t, %weight: !torch.tensor<[8], f16>) {
  // expected-error @below {{npu.matmul_all_reduce: the weight is not a matrix}}
  %r = npu.matmul_all_reduce(%x, %weight, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @all_reduce_inner_sizes(%x: !t) {
  // expected-error @below {{npu.matmul_all_reduce: the inner sizes differ}}
  %r = npu.matmul_all_reduce(%x, %x, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @all_reduce_dtypes(%x: !t, %weight: !torch.tensor<[8, 8], f32>) {
  // expected-error @below {{npu.matmul_all_reduce: the dtypes differ}}
  %r = npu.matmul_all_reduce(%x, %weight, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @all_reduce_bias(%x: !t, %weight: !torch.tensor<[8, 8], f16>,
    %bias: !torch.tensor<[4], f16>) {
  // expected-error @below {{npu.matmul_all_reduce: the bias is not [columns]}}
  %r = npu.matmul_all_reduce(%x, %weight, %bias, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @broadcast_addend(%x: !t, %weight: !torch.tensor<[8, 8], f16>,
    %addend: !torch.tensor<[8], f16>) {
  // expected-error @below {{npu.matmul_all_reduce: the addend is not of the matmul's shape}}
  %r = npu.matmul_all_reduce(%x, %weight, addend=%addend, group_name="0") : !t
  func.return
}

// -----

!t = !torch.tensor<[8], i8>
func.func @int8_vector(%x: !t, %weight: !torch.tensor<[8, 2], i8>) {
  // expected-error @below {{npu.int8_matmul: it is no matmul with a matrix}}
  %r = npu.int8_matmul(%x, %weight, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @int8_inner_sizes(%x: !t) {
  // expected-error @below {{npu.int8_matmul: the inner sizes differ}}
  %r = npu.int8_matmul(%x, %x, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @unsigned_weight(%x: !t, %weight: !torch.tensor<[8, 2], u8>) {
  // expected-error @below {{npu.int8_matmul: the weight is not i8}}
  %r = npu.int8_matmul(%x, %weight, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @float_input(%x: !t, %weight: !torch.tensor<[8, 2], i8>) {
  // expected-error @below {{npu.int8_matmul: the input is not i8}}
  %r = npu.int8_matmul(%x, %weight, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @float_offset(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %offset: !torch.tensor<[2], f32>) {
  // expected-error @below {{npu.int8_matmul: the offset does not fit}}
  %r = npu.int8_matmul(%x, %weight, offset=%offset, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @narrow_scale(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[2], f16>) {
  // expected-error @below {{npu.int8_matmul: the scale or the bias is not one f32 a column}}
  %r = npu.int8_matmul(%x, %weight, scale=%scale, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @flat_row_scale(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %row_scale: !torch.tensor<[4], f32>) {
  // expected-error @below {{npu.int8_matmul: the rows' scale is not one f32 a row}}
  %r = npu.int8_matmul(%x, %weight, row_scale=%row_scale, dtype=f16) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i8>
func.func @scaled_integers(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[2], f32>) {
  // expected-error @below {{npu.int8_matmul: it cannot give i32}}
  %r = npu.int8_matmul(%x, %weight, scale=%scale, dtype=i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @two_bits(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[1, 2], f16>) {
  // expected-error @below {{npu.weight_only_matmul: it takes floats, and 4 or 8 bits}}
  %r = npu.weight_only_matmul(%x, %weight, %scale, bits=2) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @flat_scale(%x: !t, %weight: !torch.tensor<[8, 2], i8>, %scale: !torch.tensor<[2], f16>) {
  // expected-error @below {{npu.weight_only_matmul: the scale is not [groups, columns]}}
  %r = npu.weight_only_matmul(%x, %weight, %scale) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @unequal_groups(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[3, 2], f16>) {
  // expected-error @below {{npu.weight_only_matmul: the groups are not equal}}
  %r = npu.weight_only_matmul(%x, %weight, %scale) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @integer_zero_point(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[1, 2], f16>, %zero: !torch.tensor<[1, 2], i8>) {
  // expected-error @below {{npu.weight_only_matmul: the scale or the zero does not fit}}
  %r = npu.weight_only_matmul(%x, %weight, %scale, %zero) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @weight_only_bias(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[1, 2], f16>, %bias: !torch.tensor<[4], f16>) {
  // expected-error @below {{npu.weight_only_matmul: the bias is not [columns]}}
  %r = npu.weight_only_matmul(%x, %weight, %scale, bias=%bias) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @int8_linear_of_a_number(%x: !t, %weight: !torch.tensor<[2, 8], i8>) {
  // expected-error @below {{npu.int8_linear: an operand is not a tensor}}
  %r = npu.int8_linear(%x, %weight, 0.5) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @int8_linear_ranks(%x: !t, %weight: !torch.tensor<[2, 8], i8>,
    %scale: !torch.tensor<[1, 2], f16>) {
  // expected-error @below {{npu.int8_linear: the ranks are wrong}}
  %r = npu.int8_linear(%x, %weight, %scale) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @int8_linear_weight(%x: !t, %weight: !torch.tensor<[8, 2], i8>,
    %scale: !torch.tensor<[2], f16>) {
  // expected-error @below {{npu.int8_linear: the weight is not [columns, inner] of i8}}
  %r = npu.int8_linear(%x, %weight, %scale) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @int8_linear_result(%x: !t, %weight: !torch.tensor<[2, 8], i8>,
    %scale: !torch.tensor<[2], f16>) {
  // expected-error @below {{npu.int8_linear: the result type is !torch.tensor<[4, 2], f16>}}
  %r = npu.int8_linear(%x, %weight, %scale) : !t
  func.return
}

// -----

func.func @at_each_call_casts(%x: !torch.tensor<[4, 8], i8>) {
  // expected-error @below {{npu.at_each_call: the type changes}}
  %r = npu.at_each_call(%x) : !torch.tensor<[4, 8], f16>
  func.return
}

// -----

func.func @unless_all_casts(%x: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.unless_all: the type changes}}
  %r = npu.unless_all(%x, 1) : !torch.tensor<[8], f16>
  func.return
}

// -----

func.func @corrected_casts(%product: !torch.tensor<[4, 8], f16>) {
  // expected-error @below {{npu.corrected: the type changes}}
  %r = npu.corrected(%product) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

!t = !torch.tensor<[8], f16>
func.func @corrected_vector(%product: !t) {
  // expected-error @below {{npu.corrected: the matmul gives no matrix}}
  %r = npu.corrected(%product) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @narrow_factor(%product: !t, %factor: !torch.tensor<[8], f16>) {
  // expected-error @below {{npu.corrected: a part is not f32, by column}}
  %r = npu.corrected(%product, factor=%factor) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @offsets_without_input(%product: !t, %offsets: !torch.tensor<[1, 8], f32>) {
  // expected-error @below {{npu.corrected: the offsets and the input go together}}
  %r = npu.corrected(%product, offsets=%offsets) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], i32>
func.func @integer_logits(%logits: !t) {
  // expected-error @below {{npu.softmax_gate: the logits are no matrix of floats}}
  %r:2 = npu.softmax_gate(%logits, k=2) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @more_choices_than_experts(%logits: !t) {
  // expected-error @below {{npu.softmax_gate: k does not fit}}
  %r:2 = npu.softmax_gate(%logits, k=9) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @narrow_logits(%logits: !t) {
  // expected-error @below {{npu.sigmoid_gate: the logits are not f32}}
  %r:2 = npu.sigmoid_gate(%logits, k=2) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @gate_bias(%logits: !t, %bias: !torch.tensor<[4], f32>) {
  // expected-error @below {{npu.sigmoid_gate: the bias is not [experts]}}
  %r:2 = npu.sigmoid_gate(%logits, %bias, k=2) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @uneven_expert_groups(%logits: !t) {
  // expected-error @below {{npu.sigmoid_gate: the groups do not fit}}
  %r:2 = npu.sigmoid_gate(%logits, k=2, groups=3) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @groups_of_one(%logits: !t) {
  // expected-error @below {{npu.sigmoid_gate: the groups are too small}}
  %r:2 = npu.sigmoid_gate(%logits, k=1, groups=8) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @flat_ids(%x: !t, %ids: !torch.tensor<[4], i32>) {
  // expected-error @below {{npu.route: the operands are not matrices}}
  %r:3 = npu.route(%x, %ids, experts=8) : !t, !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @wide_ids(%x: !t, %ids: !torch.tensor<[4, 2], i64>) {
  // expected-error @below {{npu.route: the ids are not i32, by token}}
  %r:3 = npu.route(%x, %ids, experts=8) : !t, !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @symbolic_experts(%x: !t, %ids: !torch.tensor<[4, 2], i32>) {
  // expected-error @below {{npu.route: the number of experts is symbolic}}
  %r:3 = npu.route(%x, %ids, experts=n) : !t, !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @one_weight_for_all(%x: !t, %weight: !torch.tensor<[8, 8], f16>,
    %counts: !torch.tensor<[2], i64>) {
  // expected-error @below {{npu.expert_matmul: the ranks are not 2 and 3}}
  %r = npu.expert_matmul(%x, %weight, %counts) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @expert_inner_sizes(%x: !t, %weight: !torch.tensor<[2, 4, 8], f16>,
    %counts: !torch.tensor<[2], i64>) {
  // expected-error @below {{npu.expert_matmul: the input does not fit}}
  %r = npu.expert_matmul(%x, %weight, %counts) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @too_many_counts(%x: !t, %weight: !torch.tensor<[2, 8, 8], f16>,
    %counts: !torch.tensor<[3], i64>) {
  // expected-error @below {{npu.expert_matmul: the counts are not [experts]}}
  %r = npu.expert_matmul(%x, %weight, %counts) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @int8_experts_without_a_scale(%x: !t, %weight: !torch.tensor<[2, 8, 8], i8>,
    %counts: !torch.tensor<[2], i64>) {
  // expected-error @below {{npu.expert_matmul: the dtypes differ}}
  %r = npu.expert_matmul(%x, %weight, %counts) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @zero_point_without_a_scale(%x: !t, %weight: !torch.tensor<[2, 8, 8], f16>,
    %counts: !torch.tensor<[2], i64>, %zero: !torch.tensor<[2, 1, 8], f16>) {
  // expected-error @below {{npu.expert_matmul: it has a zero and no scale}}
  %r = npu.expert_matmul(%x, %weight, %counts, zero=%zero) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @flat_weights(%rows: !t, %places: !torch.tensor<[4], i32>,
    %weights: !torch.tensor<[4], f16>) {
  // expected-error @below {{npu.combine: the operands are not matrices}}
  %r = npu.combine(%rows, %places, %weights) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @missing_pairs(%rows: !t, %places: !torch.tensor<[4], i32>,
    %weights: !torch.tensor<[4, 2], f16>) {
  // expected-error @below {{npu.combine: there is not a row and a place for each pair}}
  %r = npu.combine(%rows, %places, %weights) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f16>
func.func @integer_weights(%rows: !t, %places: !torch.tensor<[4], i32>,
    %weights: !torch.tensor<[2, 2], i32>) {
  // expected-error @below {{npu.combine: a dtype is not f16, bf16 or f32}}
  %r = npu.combine(%rows, %places, %weights) : !t
  func.return
}

// -----

func.func @no_table(%ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: it takes tensors}}
  %r:2 = npu.embedding_bags([], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @matrix_of_ids(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4, 1], i64>) {
  // expected-error @below {{npu.embedding_bags: the ids are not a vector}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @float_ids(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], f32>) {
  // expected-error @below {{npu.embedding_bags: the ids or the offsets are not i32 or i64}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @symbolic_table(%tables: !torch.tensor<[n, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: a table is no matrix of a constant size}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @table_in_f64(%tables: !torch.tensor<[9, 8], f64>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: the dtypes are wrong}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @pooled_width(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: the result is not [rows, 8]}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 4], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @narrow_faults(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: the faults are not i64}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i32>
  func.return
}

// -----

func.func @unknown_pooling(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: the pooling is not one of sum, mean, max, none}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="min", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @unknown_step(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: a step is unknown}}
  %r:2 = npu.embedding_bags(
      [%tables], %ids, pooling="sum", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]], id_steps=["div"])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

func.func @short_layout(%tables: !torch.tensor<[9, 8], f16>, %ids: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.embedding_bags: the layout is not a row of sizes for each table}}
  %r:2 = npu.embedding_bags([%tables], %ids, pooling="sum", layout=[[1, -1, 0]])
      : !torch.tensor<[4, 8], f16>, !torch.tensor<[0], i64>
  func.return
}

// -----

!t = !torch.tensor<[4], f32>
func.func @float_index(%index: !t) {
  // expected-error @below {{npu.checked_index: the index is no tensor of integers}}
  %r = npu.checked_index(%index, 0, 8, i32) : !t
  func.return
}

// -----

!t = !torch.tensor<[4], i64>
func.func @range_from_one(%index: !t) {
  // expected-error @below {{npu.checked_index: the range starts neither at 0 nor at minus its limit}}
  %r = npu.checked_index(%index, 1, 8, i64) : !t
  func.return
}

// -----

!t = !torch.tensor<[4], i64>
func.func @index_result(%index: !t) {
  // expected-error @below {{npu.checked_index: the type is wrong}}
  %r = npu.checked_index(%index, 0, 8, i32) : !t
  func.return
}

// -----

func.func @run_without_a_limit(%numbers: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.read_on_host: an entry is not 3 sizes}}
  %r = npu.read_on_host(%numbers, indices=[[4, 0]], lengths=[[1, 8]]) : !torch.int
  func.return
}

// -----

func.func @too_few_numbers(%numbers: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.read_on_host: the operand is not 5 integers of i64}}
  %r = npu.read_on_host(%numbers, lengths=[[5, 8]]) : !torch.ints
  func.return
}

// -----

func.func @result_without_lengths(%numbers: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.read_on_host: there is not a result for each run of lengths}}
  %r = npu.read_on_host(%numbers, indices=[[4, 0, 8]]) : !torch.ints
  func.return
}

// -----

func.func @range_of_floats(%x: !torch.tensor<[4], f32>) {
  // expected-error @below {{npu.check_range: the index is no tensor of integers}}
  npu.check_range(%x, 0, 8)
  func.return
}

// -----

func.func @float_flags(%x: !torch.tensor<[4], f32>) {
  // expected-error @below {{npu.check_flags: the index is no tensor of integers}}
  npu.check_flags(%x)
  func.return
}

// -----

func.func @flat_mask(%x: !torch.tensor<[4], bool>) {
  // expected-error @below {{npu.key_lengths: the mask is not of rank 4}}
  %r = npu.key_lengths(%x) : !torch.ints
  func.return
}

// -----

func.func @float_key_lengths(%x: !torch.tensor<[1, 1, 1, 4], bool>) {
  // expected-error @below {{npu.key_lengths: the result is no length}}
  %r = npu.key_lengths(%x) : !torch.float
  func.return
}

// -----

func.func @float_length(%numbers: !torch.tensor<[4], i64>) {
  // expected-error @below {{npu.read_on_host: a result is no length}}
  %r = npu.read_on_host(%numbers, lengths=[[4, 8]]) : !torch.float
  func.return
}

// -----

func.func @unless_all_with_another_user(%x: !torch.tensor<[8], f32>) {
  // expected-error @below {{npu.unless_all: a user is no npu.corrected}}
  %factor = npu.unless_all(%x, 1) : !torch.tensor<[8], f32>
  %r = torch.aten.neg(%factor) : !torch.tensor<[8], f32>
  func.return
}

// -----

func.func @numbers_miscounted() {
  // expected-error @below {{npu.numbers_on: the type is wrong}}
  %r = npu.numbers_on(device, [1, 2]) : !torch.tensor<[3], i64>
  func.return
}

// -----

!table = !torch.tensor<[9, 8], f16>
func.func @table_of_another_shape(%a: !table) {
  // expected-error @below {{npu.dense_tables: the tables do not fit}}
  %first, %places = npu.dense_tables([%a], [[9, 4]], f16) : !table, !torch.tensor<[1], i64>
  func.return
}

// -----

!table = !torch.tensor<[9, 8], f16>
func.func @places_miscounted(%a: !table) {
  // expected-error @below {{npu.dense_tables: the types are wrong}}
  %first, %places = npu.dense_tables([%a], [[9, 8]], f16) : !table, !torch.tensor<[2], i64>
  func.return
}

// -----

func.func @other_heads(%x: !torch.tensor<[2, 4, 8], f16>, %w: !torch.tensor<[3, 8, 8], f16>) {
  // expected-error @below {{npu.head_matmul: there is not a matrix that fits for each head}}
  %r = npu.head_matmul(%x, %w) : !torch.tensor<[2, 4, 8], f16>
  func.return
}

// -----

func.func @one_rotary_part(%q: !torch.tensor<[2, 1, 4, 16], f16>, %latent: !torch.tensor<[2, 8, 16], f16>, %mask: !torch.tensor<[2, 1, 1, 8], bool>) {
  // expected-error @below {{npu.latent_attention: only one has a rotary part}}
  %r = npu.latent_attention(%q, %latent, %q, none, %mask, scale=0.25) : !torch.tensor<[2, 1, 4, 16], f16>
  func.return
}

// -----

func.func @mask_by_head(%q: !torch.tensor<[2, 1, 4, 16], f16>, %latent: !torch.tensor<[2, 8, 16], f16>, %mask: !torch.tensor<[2, 4, 1, 8], bool>) {
  // expected-error @below {{npu.latent_attention: the mask does not fit the scores of one head}}
  %r = npu.latent_attention(%q, %latent, none, none, %mask, scale=0.25) : !torch.tensor<[2, 1, 4, 16], f16>
  func.return
}

// -----

func.func @wide_picks(%q: !torch.tensor<[2, 1, 4, 16], f16>, %latent: !torch.tensor<[2, 8, 16], f16>, %picks: !torch.tensor<[2, 1, 3], i64>) {
  // expected-error @below {{npu.sparse_attention: the picks are not a row of i32 for each query}}
  %r = npu.sparse_attention(%q, %latent, none, none, %picks, scale=0.25) : !torch.tensor<[2, 1, 4, 16], f16>
  func.return
}

// -----

func.func @one_end(%q: !torch.tensor<[2, 1, 4, 16], f16>, %keys: !torch.tensor<[2, 8, 16], f16>, %w: !torch.tensor<[2, 1, 4], f16>, %ends: !torch.tensor<[2], i32>, %slots: !torch.tensor<[2, 9], i32>) {
  // expected-error @below {{npu.pick_keys: the ends are not an i32 a query}}
  %r = npu.pick_keys(%q, %keys, %w, %ends, %slots, count=3) : !torch.tensor<[2, 1, 3], i32>
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @gains_by_token(%x: !t) {
  // expected-error @below {{npu.gate: the gain is not [experts]}}
  %r:2 = npu.gate(%x, gains=%x, k=2, dtype=f32) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @unknown_scoring(%x: !t) {
  // expected-error @below {{npu.gate: an activation is unknown}}
  %r:2 = npu.gate(%x, k=2, dtype=f32, scoring="relu") : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @integer_weights(%x: !t) {
  // expected-error @below {{npu.gate: the weights are not f16, bf16 or f32}}
  %r:2 = npu.gate(%x, k=2, dtype=i32) : !t, !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @wide_column(%x: !t) {
  // expected-error @below {{npu.row_dot: the weight is not one column for the input}}
  %r = npu.row_dot(%x, %x) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @sinks_by_key(%x: !t) {
  // expected-error @below {{npu.sink_softmax: the sinks are not by row}}
  %r = npu.sink_softmax(%x, %x) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @sinks_by_query(%x: !torch.tensor<[1, 2, 4, 8], f32>, %sinks: !t) {
  // expected-error @below {{npu.attention: the sinks are not f32 [heads]}}
  %r = npu.attention(%x, %x, %x, scale=1.0, sinks=%sinks) : !t
  func.return
}

// -----

!t = !torch.tensor<[4, 8], f32>
func.func @bias_by_token(%x: !t, %w: !torch.tensor<[2, 8, 8], f32>, %counts: !torch.tensor<[2], i64>) {
  // expected-error @below {{npu.expert_matmul: the bias is not a row for each expert}}
  %r = npu.expert_matmul(%x, %w, %counts, bias=%x) : !t
  func.return
}
