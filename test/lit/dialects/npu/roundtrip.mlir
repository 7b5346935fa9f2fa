// Each operation prints as it is written here, also by way of the generic form.
// RUN: ascir-opt %s | filecheck %s
// RUN: ascir-opt %s --emit=generic --print-debuginfo -o %t
// RUN: filecheck %s --check-prefix=GENERIC < %t
// RUN: ascir-opt %t | filecheck %s

// GENERIC: "npu.rms_norm"(%x, %w) <{x = #torch.literal<_>, weight = #torch.literal<_>, eps = #torch.literal<1.0e-06>, dtype = #torch.literal<f16>}>
// GENERIC: "npu.grouped_matmul"(%x, %x, %w, %w, %b, %b) <{inputs = #torch.literal<[_, _]>,

!x = !torch.tensor<[batch, 8], f16>
!half = !torch.tensor<[batch, 4], f16>
!wide = !torch.tensor<[batch, 8], f32>
!row = !torch.tensor<[8], f16>
!wide_row = !torch.tensor<[8], f32>
!w = !torch.tensor<[8, 8], f16>
!levels = !torch.tensor<[8, 8], i8>
!statistic = !torch.tensor<[batch, 1], f32>
!q = !torch.tensor<[batch, 2, 4, 8], f16>
!per_query = !torch.tensor<[batch, 2, 4, 8], f32>
!cache = !torch.tensor<[6, 2, 16, 8], f16>
!pairs = !torch.tensor<[2*batch, 8], f16>
!shares = !torch.tensor<[batch, 2], f32>
!ids = !torch.tensor<[batch, 2], i32>

// Norms, and the modulation around them.
// CHECK-LABEL: @norms(
func.func @norms(%x: !x, %w: !row, %b: !row) {
  // CHECK-NEXT: npu.rms_norm(%x, weight=%w, eps=1.0e-06, dtype=f16)
  %rms = npu.rms_norm(%x, weight=%w, eps=1.0e-06, dtype=f16) : !x
  // CHECK-NEXT: npu.add_rms_norm(%x, %rms, weight=%w, eps=1.0e-06)
  %normed, %sum = npu.add_rms_norm(%x, %rms, weight=%w, eps=1.0e-06) : !x, !x
  // CHECK-NEXT: npu.add_layer_norm(%x, %sum, weight=%w, bias=%b, eps=1.0e-05)
  %centred, %total = npu.add_layer_norm(%x, %sum, weight=%w, bias=%b, eps=1.0e-05) : !x, !x
  // CHECK-NEXT: npu.group_norm_silu(%x, weight=%w, bias=%b, groups=2, eps=1.0e-05)
  %grouped = npu.group_norm_silu(%x, weight=%w, bias=%b, groups=2, eps=1.0e-05) : !x
  // CHECK-NEXT: npu.ada_layer_norm(%x, %w, %b, eps=1.0e-06, dtype=f32)
  %modulated = npu.ada_layer_norm(%x, %w, %b, eps=1.0e-06, dtype=f32) : !wide
  // CHECK-NEXT: npu.gated_residual(%x, %normed, %w, product=f32, dtype=f16)
  %gated = npu.gated_residual(%x, %normed, %w, product=f32, dtype=f16) : !x
  func.return
}

// In training, a norm also gives the statistics that its gradient takes.
// CHECK-LABEL: @norm_gradients(
func.func @norm_gradients(%x: !x, %dy: !x, %w: !row) {
  // CHECK-NEXT: npu.rms_norm_forward(%x, weight=%w, eps=1.0e-06, dtype=f16)
  %rms, %rstd = npu.rms_norm_forward(%x, weight=%w, eps=1.0e-06, dtype=f16) : !x, !statistic
  // CHECK-NEXT: npu.rms_norm_backward(%dy, %x, %rstd, weight=%w)
  %dx, %dw = npu.rms_norm_backward(%dy, %x, %rstd, weight=%w) : !x, !wide_row
  // CHECK-NEXT: npu.add_rms_norm_forward(%x, %rms, eps=1.0e-06)
  %normed, %sum, %scale = npu.add_rms_norm_forward(%x, %rms, eps=1.0e-06) : !x, !x, !statistic
  // CHECK-NEXT: npu.add_layer_norm_forward(%x, %sum, eps=1.0e-05)
  %y, %total, %mean, %spread = npu.add_layer_norm_forward(%x, %sum, eps=1.0e-05)
      : !x, !x, !statistic, !statistic
  // CHECK-NEXT: npu.layer_norm_backward(%dy, %total, %mean, %spread, skipped=%dx)
  %dtotal, %dgain, %dbias = npu.layer_norm_backward(%dy, %total, %mean, %spread, skipped=%dx)
      : !x, !wide_row, !wide_row
  func.return
}

// A gated unit takes two tensors, or the halves of one.
// CHECK-LABEL: @activations(
func.func @activations(%x: !x, %up: !x, %dy: !x) {
  // CHECK-NEXT: npu.gelu(%x, kind="quick", dtype=f16)
  %gelu = npu.gelu(%x, kind="quick", dtype=f16) : !x
  // CHECK-NEXT: npu.glu(%x, up=%up, activation="silu", dtype=f16)
  %apart = npu.glu(%x, up=%up, activation="silu", dtype=f16) : !x
  // CHECK-NEXT: npu.glu(%x, activation="tanh", gate_first=false, dtype=f16)
  %halves = npu.glu(%x, activation="tanh", gate_first=false, dtype=f16) : !half
  // CHECK-NEXT: npu.activation_backward(%dy, %x, activation="erf")
  %dx = npu.activation_backward(%dy, %x, activation="erf") : !x
  // CHECK-NEXT: npu.gate_backward(%dy, %x, %up, activation="silu")
  %dgate, %dup = npu.gate_backward(%dy, %x, %up, activation="silu") : !x, !x
  // CHECK-NEXT: npu.glu_backward(%halves, %x, activation="silu", gate_first=false)
  %dboth = npu.glu_backward(%halves, %x, activation="silu", gate_first=false) : !x
  func.return
}

// RoPE's tables hold a value for each element, or for each pair.
// CHECK-LABEL: @rotary(
func.func @rotary(%q: !q, %cos: !torch.tensor<[4, 8], f16>, %pairs: !torch.tensor<[4, 4], f32>) {
  // CHECK-NEXT: npu.rotary(%q, %cos, %cos, unit_tables=true, dtype=f16)
  %r = npu.rotary(%q, %cos, %cos, unit_tables=true, dtype=f16) : !q
  // CHECK-NEXT: npu.rotary_backward(%r, %pairs, %pairs, interleaved=true, dtype=f16)
  %dq = npu.rotary_backward(%r, %pairs, %pairs, interleaved=true, dtype=f16) : !q
  func.return
}

// Attention is causal, or has a mask, a band or a bias.
// CHECK-LABEL: @attention(
func.func @attention(%q: !q, %mask: !torch.tensor<[4, 4], bool>,
    %bias: !torch.tensor<[4, 4], f16>) {
  // CHECK-NEXT: npu.attention(%q, %q, %q, scale=0.25, causal=true)
  %causal = npu.attention(%q, %q, %q, scale=0.25, causal=true) : !q
  // CHECK-NEXT: npu.attention(%q, %q, %q, mask=%mask, scale=1.0, bias=%bias, cached=true)
  %masked = npu.attention(%q, %q, %q, mask=%mask, scale=1.0, bias=%bias, cached=true) : !q
  // CHECK-NEXT: npu.attention(%q, %q, %q, scale=0.25, before=2, after=0, zeroes_empty=false)
  %window = npu.attention(%q, %q, %q, scale=0.25, before=2, after=0, zeroes_empty=false) : !q
  // CHECK-NEXT: npu.attention_forward(%q, %q, %q, scale=0.25)
  %r, %max, %sum = npu.attention_forward(%q, %q, %q, scale=0.25) : !q, !per_query, !per_query
  // CHECK-NEXT: npu.attention_backward(%causal, %r, %max, %sum, %q, %q, %q, scale=0.25)
  %dq, %dk, %dv = npu.attention_backward(%causal, %r, %max, %sum, %q, %q, %q, scale=0.25)
      : !q, !q, !q
  func.return
}

// A write gives back the cache that it wrote to.
// CHECK-LABEL: @caches(
func.func @caches(%cache: !cache, %rows: !torch.tensor<[batch, 2, 8], f16>,
    %at: !torch.tensor<[batch], i64>, %q: !q, %table: !ids,
    %mask: !torch.tensor<[batch, 1, 4, 32], bool>) {
  // CHECK-NEXT: npu.cache_write([%cache], [%rows], [%at, %at], axes=[0, 2], wraps=true)
  %kv = npu.cache_write([%cache], [%rows], [%at, %at], axes=[0, 2], wraps=true) : !cache
  // CHECK-NEXT: npu.paged_attention(%q, %kv, %kv, %table, %mask, scale=0.25, wraps=false)
  %r = npu.paged_attention(%q, %kv, %kv, %table, %mask, scale=0.25, wraps=false) : !q
  func.return
}

// Matmuls in groups, with a collective, or by one of the CPU's libraries.
// CHECK-LABEL: @matmuls(
func.func @matmuls(%x: !x, %w: !w, %b: !row, %y: !wide, %v: !torch.tensor<[8, 8], f32>) {
  // CHECK-NEXT: npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b])
  %first, %second = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !x, !x
  // CHECK-NEXT: npu.matmul_all_reduce(%x, %w, bias=%b, addend=%first, group_name="0")
  %sum = npu.matmul_all_reduce(%x, %w, bias=%b, addend=%first, group_name="0") : !x
  // CHECK-NEXT: npu.packed_linear(%y, %v, activation="relu", packs=false)
  %packed = npu.packed_linear(%y, %v, activation="relu", packs=false) : !wide
  // CHECK-NEXT: npu.library_linear(%y, %v, none)
  %chosen = npu.library_linear(%y, %v, none) : !wide
  func.return
}

// Matmuls with integer weights, and the runtime's calls around them.
// CHECK-LABEL: @quantized(
func.func @quantized(%x: !x, %xq: !torch.tensor<[batch, 8], i8>, %w: !levels, %scale: !wide_row,
    %each: !statistic, %groups: !torch.tensor<[2, 8], f32>) {
  // CHECK-NEXT: npu.int8_matmul(%xq, %w, scale=%scale, row_scale=%each, dtype=f16)
  %w8a8 = npu.int8_matmul(%xq, %w, scale=%scale, row_scale=%each, dtype=f16) : !x
  // CHECK-NEXT: npu.weight_only_matmul(%x, %w, %groups, zero=%groups, bits=4)
  %w4a16 = npu.weight_only_matmul(%x, %w, %groups, zero=%groups, bits=4) : !x
  // CHECK-NEXT: npu.at_each_call(%w)
  %late = npu.at_each_call(%w) : !levels
  // CHECK-NEXT: npu.int8_linear(%x, %late, %scale)
  %w8a16 = npu.int8_linear(%x, %late, %scale) : !x
  // CHECK-NEXT: npu.unless_all(%scale, 1)
  %factor = npu.unless_all(%scale, 1) : !wide_row
  // CHECK-NEXT: npu.corrected(%w4a16, factor=%factor, offsets=%groups, x=%x)
  %r = npu.corrected(%w4a16, factor=%factor, offsets=%groups, x=%x) : !x
  func.return
}

// A mixture of experts, from its gate to its weighted sum.
// CHECK-LABEL: @experts(
func.func @experts(%x: !x, %logits: !wide, %bias: !wide_row, %w: !torch.tensor<[8, 8, 8], f16>,
    %column: !torch.tensor<[8, 1], f16>) {
  // CHECK-NEXT: npu.softmax_gate(%logits, k=2)
  %weights, %ids = npu.softmax_gate(%logits, k=2) : !shares, !ids
  // CHECK-NEXT: npu.sigmoid_gate(%logits, bias=%bias, k=2, groups=2, factor=2.5)
  %shares, %best = npu.sigmoid_gate(%logits, bias=%bias, k=2, groups=2, factor=2.5) : !shares, !ids
  // CHECK-NEXT: npu.gate(%logits, bias=%bias, k=2, dtype=f32, scoring="softmax", floor=0.5)
  %picked, %which = npu.gate(%logits, %bias, k=2, dtype=f32, scoring="softmax", floor=0.5) : !shares, !ids
  // CHECK-NEXT: npu.sparse_mixer(%logits, threshold=0.02)
  %near, %two = npu.sparse_mixer(%logits, threshold=0.02) : !shares, !ids
  // CHECK-NEXT: npu.row_dot(%x, %column)
  %dot = npu.row_dot(%x, %column) : !torch.tensor<[batch, 1], f16>
  // CHECK-NEXT: npu.sink_softmax(%x, %dot)
  %sunk = npu.sink_softmax(%x, %dot) : !x
  // CHECK-NEXT: npu.route(%x, %ids, experts=8)
  %rows, %places, %counts = npu.route(%x, %ids, experts=8)
      : !pairs, !torch.tensor<[2*batch], i32>, !torch.tensor<[8], i64>
  // CHECK-NEXT: npu.expert_matmul(%rows, %w, %counts)
  %products = npu.expert_matmul(%rows, %w, %counts) : !pairs
  // CHECK-NEXT: npu.combine(%products, %places, %weights)
  %r = npu.combine(%products, %places, %weights) : !x
  func.return
}

// A ranking model's lookups and its concatenation of slices.
// CHECK-LABEL: @ranking(
func.func @ranking(%table: !w, %ids: !torch.tensor<[2*batch], i64>, %x: !x,
    %mask: !torch.tensor<[batch, 1], bool>) {
  // CHECK-NEXT: npu.embedding_bags([%table], %ids, pooling="sum",
  // CHECK-SAME{LITERAL}: layout=[[2, -1, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0]])
  %pooled, %faults = npu.embedding_bags(
      [%table], %ids, pooling="sum", layout=[[2, -1, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0]])
      : !x, !torch.tensor<[0], i64>
  // CHECK-NEXT: npu.multi_slice_concat([%x, %pooled], [%mask], source_indices=[1, 0],
  // CHECK-SAME: offsets=[2, 0], widths=[3, 5], mask_indices=[0, -1])
  %r = npu.multi_slice_concat(
      [%x, %pooled], [%mask], source_indices=[1, 0], offsets=[2, 0], widths=[3, 5], mask_indices=[0, -1])
      : !x
  func.return
}

// The host checks indices, and reads the lengths in use.
// CHECK-LABEL: @host(
func.func @host(%slots: !torch.tensor<[batch], i64>, %numbers: !torch.tensor<[batch + 5], i64>) {
  // CHECK-NEXT: npu.checked_index(%slots, -96, 96, i32, skips=true)
  %checked = npu.checked_index(%slots, -96, 96, i32, skips=true) : !torch.tensor<[batch], i32>
  // CHECK-NEXT{LITERAL}: npu.read_on_host(%numbers, indices=[[4, 0, 96]], lengths=[[batch, 32], [1, 32]])
  %each, %longest = npu.read_on_host(%numbers, indices=[[4, 0, 96]], lengths=[[batch, 32], [1, 32]])
      : !torch.ints, !torch.int
  func.return
}

// Until they are merged, each of its questions is an operation.
// CHECK-LABEL: @host_requests(
func.func @host_requests(%ids: !torch.tensor<[batch], i64>, %mask: !torch.tensor<[batch, 1, 1, 32], bool>) {
  // CHECK-NEXT: npu.check_range(%ids, 0, 96, blocking=true)
  npu.check_range(%ids, 0, 96, blocking=true)
  // CHECK-NEXT: npu.check_flags(%ids)
  npu.check_flags(%ids)
  // CHECK-NEXT: npu.key_lengths(%mask, drops=true) : !torch.ints
  %lengths = npu.key_lengths(%mask, drops=true) : !torch.ints
  func.return
}

// What a kernel reads besides the model's tensors.
// CHECK-LABEL: @kernel_operands(
func.func @kernel_operands(%a: !torch.tensor<[9, 8], f16>, %b: !torch.tensor<[5, 4], f16>, %ids: !torch.tensor<[batch], i64>) {
  // CHECK-NEXT: npu.numbers_on(device, [0, batch])
  %layout = npu.numbers_on(device, [0, batch]) : !torch.tensor<[2], i64>
  // CHECK-NEXT{LITERAL}: npu.dense_tables([%a, %b], [[9, 8], [5, 4]], f16)
  %first, %places = npu.dense_tables([%a, %b], [[9, 8], [5, 4]], f16) : !torch.tensor<[9, 8], f16>, !torch.tensor<[2], i64>
  func.return
}

// Attention over a latent, its indexer, and the projections that it absorbs.
// CHECK-LABEL: @latent_attention(
func.func @latent_attention(
    %q: !torch.tensor<[2, 1, 4, 16], f16>, %latent: !torch.tensor<[2, 8, 16], f16>,
    %mask: !torch.tensor<[2, 1, 1, 8], bool>, %x: !torch.tensor<[2, 1, 4], f16>,
    %w: !torch.tensor<[1, 4, 16], f16>, %ends: !torch.tensor<[2, 1], i32>, %slots: !torch.tensor<[2, 9], i32>
) {
  // CHECK-NEXT: npu.head_matmul(%x, %w)
  %projected = npu.head_matmul(%x, %w) : !torch.tensor<[2, 1, 16], f16>
  // CHECK-NEXT: npu.latent_attention(%q, %latent, %q, %latent, %mask, scale=0.25)
  %dense = npu.latent_attention(%q, %latent, %q, %latent, %mask, scale=0.25) : !torch.tensor<[2, 1, 4, 16], f16>
  // CHECK-NEXT: npu.pick_keys(%q, %latent, %x, %ends, %slots, count=3)
  %picks = npu.pick_keys(%q, %latent, %x, %ends, %slots, count=3) : !torch.tensor<[2, 1, 3], i32>
  // CHECK-NEXT: npu.sparse_attention(%q, %latent, none, none, %picks, scale=0.25, causal=true)
  %sparse = npu.sparse_attention(%q, %latent, none, none, %picks, scale=0.25, causal=true) : !torch.tensor<[2, 1, 4, 16], f16>
  func.return
}

// CHECK-LABEL: func.func @recurrences(
func.func @recurrences(%window: !torch.tensor<[2, 4, 8], f32>, %x: !torch.tensor<[2, 3, 8], f32>, %w: !torch.tensor<[4, 8], f32>, %state: !torch.tensor<[2, 1, 8, 8], f32>, %q: !torch.tensor<[2, 3, 1, 8], f32>, %g: !torch.tensor<[2, 3, 1], f32>, %s: !torch.tensor<[2, 8, 8], f32>, %a: !torch.tensor<[8, 8], f32>) {
  // CHECK-NEXT: npu.causal_conv(%window, %x, %w, resumes=true, silu=true)
  %0, %1 = npu.causal_conv(%window, %x, %w, resumes=true, silu=true) : !torch.tensor<[2, 4, 8], f32>, !torch.tensor<[2, 3, 8], f32>
  // CHECK-NEXT: npu.delta_rule(%state, %q, %q, %q, %g, beta=%g, resumes=false, scale=0.25)
  %2, %3 = npu.delta_rule(%state, %q, %q, %q, %g, beta=%g, resumes=false, scale=0.25) : !torch.tensor<[2, 1, 8, 8], f32>, !torch.tensor<[2, 3, 1, 8], f32>
  // CHECK-NEXT: npu.selective_scan(%s, %x, %x, %a, %x, %x, resumes=false)
  %4, %5 = npu.selective_scan(%s, %x, %x, %a, %x, %x, resumes=false) : !torch.tensor<[2, 8, 8], f32>, !torch.tensor<[2, 3, 8], f32>
  func.return
}

// CHECK-LABEL: func.func @narrow_weights(
func.func @narrow_weights(
    %x: !torch.tensor<[4, 64], f32>, %w: !torch.tensor<[8, 64], i8>, %scale: !torch.tensor<[8, 1], f32>,
    %rows: !torch.tensor<[4, 64], i8>, %experts: !torch.tensor<[2, 64, 8], i8>, %counts: !torch.tensor<[2], i64>,
    %words: !torch.tensor<[2, 64, 1], i32>, %codes: !torch.tensor<[64, 8], f8e4m3fn>, %each: !torch.tensor<[1, 8], f32>
) {
  // CHECK-NEXT: npu.few_rows_linear(%x, %w, scale=%scale, most=16)
  %few = npu.few_rows_linear(%x, %w, scale=%scale, most=16) : !torch.tensor<[4, 8], f32>
  // CHECK-NEXT: npu.quantized_linear(%x, %w, scale=%scale, done=%few, most=16)
  %any = npu.quantized_linear(%x, %w, scale=%scale, done=%few, most=16) : !torch.tensor<[4, 8], f32>
  // CHECK-NEXT: npu.int8_expert_matmul(%rows, %experts, %counts, dtype=i32)
  %sums = npu.int8_expert_matmul(%rows, %experts, %counts, dtype=i32) : !torch.tensor<[4, 8], i32>
  // CHECK-NEXT: npu.column_sums(%words)
  %columns = npu.column_sums(%words) : !torch.tensor<[2, 8], f32>
  // CHECK-NEXT: npu.scaled_matmul(%x, %codes, %each, scheme="fp8 by token")
  %scaled = npu.scaled_matmul(%x, %codes, %each, scheme="fp8 by token") : !torch.tensor<[4, 8], f32>
  func.return
}
