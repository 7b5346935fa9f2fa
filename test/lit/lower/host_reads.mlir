// RUN: ascir-opt %s --expand-loop-kernels --lower-kernels --check-indices --hoist-host-reads --verify-diagnostics | filecheck %s
// RUN: ascir-opt %s --expand-loop-kernels --lower-kernels --read-on-host --read-on-host | filecheck %s

// The second run shows that the passes add nothing to their own output.

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>
!slots = !torch.tensor<[4], i32>
!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[2, 4, 32, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 32], bool>

// Each program of a kernel flags a bad id. The host reads the flags at the end.
// CHECK-LABEL: func.func @lookup(
// CHECK-NEXT:    %{{\w+}}, %[[FLAGS:\w+]] = kernel.launch({{.*}}, flags=true,
// CHECK-SAME:      : !torch.tensor<[4, 16], f32>, !torch.tensor<[4], i64>
// CHECK-NEXT:    torch.aten.cumsum(
// CHECK-NEXT:    npu.read_on_host(%[[FLAGS]], indices={{\[}}[4, 1, 0]])
// CHECK-NEXT:    func.return
func.func @lookup(%table: !table, %ids: !ids) -> !rows {
  %rows = kernel.launch(@lookup_kernel, [%ids, %table], strides=[[1], [16, 1], [16, 1]]) : !rows
  %r = torch.aten.cumsum(%rows, 0) : !rows
  func.return %r : !rows
}
kernel.func(@lookup_kernel) {
^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
    kernel.store(%row, %to, strides=[16, 1])
  }
}

// A bad id must raise before an input or a buffer is written.
// CHECK-LABEL: func.func @lookup_and_write(
// CHECK-NEXT:    %{{\w+}}, %[[FLAGS:\w+]] = kernel.launch(
// CHECK:         npu.read_on_host(%[[FLAGS]],
// CHECK-NEXT:    torch.aten.add_.Tensor(%state,
// CHECK-NEXT:    func.return
func.func @lookup_and_write(%table: !table, %ids: !ids, %state: !rows {torch.weight = #torch.literal<"state">}) -> !rows {
  %rows = kernel.launch(@lookup_and_write_kernel, [%ids, %table], strides=[[1], [16, 1], [16, 1]]) : !rows
  %r = torch.aten.add_.Tensor(%state, %rows) : !rows
  func.return %r : !rows
}
kernel.func(@lookup_and_write_kernel) {
^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
    kernel.store(%row, %to, strides=[16, 1])
  }
}

// Embedding bags have flags of their own.
// CHECK-LABEL: func.func @bags(
// CHECK:         %{{\w+}}, %flags = kernel.launch(
// CHECK-NEXT:    npu.read_on_host(%flags, indices={{\[}}[40, 1, 0]])
// CHECK-NEXT:    func.return
func.func @bags(%table: !table, %ids: !ids) -> !rows {
  %r, %flags = npu.embedding_bags([%table], %ids, pooling="none", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]]) : !rows, !torch.tensor<[40], i64>
  func.return %r : !rows
}

// The indices of a kernel's write are checked before it runs.
// CHECK-LABEL: func.func @indexed_write(
// CHECK-NEXT:    npu.read_on_host(%ids, indices={{\[}}[4, -20, 20]])
// CHECK-NEXT:    kernel.launch(
// CHECK-NOT:     npu.read_on_host
func.func @indexed_write(%state: !table {torch.weight = #torch.literal<"state">}, %new: !rows, %ids: !ids) {
  %written = kernel.launch(@indexed_write_kernel, [%new, %ids], into=[%state], strides=[[16, 1], [1], [16, 1]]) : !table
  func.return
}
kernel.func(@indexed_write_kernel) {
^entry(%from: !kernel.buffer<f32>, %index: !kernel.buffer<i64>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %row = kernel.load(%from, strides=[16, 1]) : !kernel.row<16, f32>
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    kernel.store(%row, %to, strides=[0, 1], indices=[%id], picks=[[16, -20, 20]])
  }
}

// A later index moves up with what computes it, so that one read serves both.
// CHECK-LABEL: func.func @two_indices(
// CHECK-NEXT:    %[[NEXT:.*]] = torch.aten.add.Tensor(%ids, 1)
// CHECK-NEXT:    %[[BOTH:.*]] = torch.aten.cat([%ids, %[[NEXT]]])
// CHECK-NEXT:    npu.read_on_host(%[[BOTH]], indices={{\[}}[4, 0, 20], [4, -8, 8]])
// CHECK-NEXT:    npu.checked_index(%ids,
// CHECK-NEXT:    npu.checked_index(%[[NEXT]],
// CHECK-NEXT:    func.return
func.func @two_indices(%ids: !ids) -> (!slots, !slots) {
  %first = npu.checked_index(%ids, 0, 20, i32) : !slots
  %next = torch.aten.add.Tensor(%ids, 1) : !ids
  %second = npu.checked_index(%next, -8, 8, i32) : !slots
  func.return %first, %second : !slots, !slots
}

// If it cannot move, it is checked at the end.
// CHECK-LABEL: func.func @late_index(
// CHECK-NEXT:    npu.read_on_host(%ids, indices={{\[}}[4, 0, 20]])
// CHECK:         torch.aten.neg(
// CHECK-NEXT:    npu.read_on_host(%next, indices={{\[}}[4, 0, 8]])
// CHECK-NEXT:    func.return
func.func @late_index(%ids: !ids) -> (!slots, !slots) {
  %first = npu.checked_index(%ids, 0, 20, i32) : !slots
  %next = torch.aten.randint_like(%ids, 9) : !ids
  %second = npu.checked_index(%next, 0, 8, i32) : !slots
  %other = torch.aten.neg(%ids) : !ids
  func.return %first, %second : !slots, !slots
}

// But a slot that a write would skip is checked before that write.
// CHECK-LABEL: func.func @late_slot(
// CHECK:         npu.read_on_host(%next, indices={{\[}}[4, 0, 8]])
// CHECK-NEXT:    npu.checked_index(%next,
// CHECK-NEXT:    func.return
func.func @late_slot(%ids: !ids) -> (!slots, !slots) {
  %first = npu.checked_index(%ids, 0, 20, i32) : !slots
  %next = torch.aten.randint_like(%ids, 9) : !ids
  %second = npu.checked_index(%next, 0, 8, i32, skips=true) : !slots
  func.return %first, %second : !slots, !slots
}

// All the rows of one tensor are checked as that tensor.
// CHECK-LABEL: func.func @rows_of_one_tensor(
// CHECK:         %[[FLAT:.*]] = torch.aten.reshape(%both, [8])
// CHECK-NEXT:    npu.read_on_host(%[[FLAT]], indices={{\[}}[8, 0, 20]])
// CHECK-NOT:     npu.read_on_host
func.func @rows_of_one_tensor(%both: !torch.tensor<[2, 4], i64>) -> (!slots, !slots) {
  %i, %j = torch.aten.unbind.int(%both) : !ids, !ids
  %first = npu.checked_index(%i, 0, 20, i32) : !slots
  %second = npu.checked_index(%j, 0, 20, i32) : !slots
  func.return %first, %second : !slots, !slots
}

// Attention reads a cache only up to the last key that its mask keeps. Layers share the lengths.
// CHECK-LABEL: func.func @lengths(
// CHECK-DAG:     %[[PLACES:.*]] = torch.aten.arange(32,
// CHECK-DAG:     %[[ZERO:.*]] = torch.aten.full([], 0,
// CHECK-DAG:     %[[DROPS:.*]] = torch.aten.reshape(%mask, [2, 32])
// CHECK:         %[[KEPT:.*]] = torch.aten.where.self(%[[DROPS]], %[[ZERO]], %[[PLACES]])
// CHECK-NEXT:    %[[LAST:.*]] = torch.aten.amax(%[[KEPT]], dim=[1])
// CHECK-NEXT:    %[[LENGTHS:.*]] = npu.read_on_host(%[[LAST]], lengths={{\[}}[2, 32]]) : !torch.ints
// CHECK-NEXT:    npu_fused_infer_attention_score({{.*}}, actual_seq_lengths_kv=%[[LENGTHS]],
// CHECK-NEXT:    npu_fused_infer_attention_score({{.*}}, actual_seq_lengths_kv=%[[LENGTHS]],
func.func @lengths(%q: !q, %cache: !cache, %mask: !mask) -> !q {
  %first = npu.key_lengths(%mask, drops=true) : !torch.ints
  %hidden, %hidden_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, actual_seq_lengths_kv=%first, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  %second = npu.key_lengths(%mask, drops=true) : !torch.ints
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%hidden, %cache, %cache, atten_mask=%mask, actual_seq_lengths_kv=%second, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// This second mask is not known at the read, so its attention gets the cache's capacity.
// CHECK-LABEL: func.func @late_mask(
// CHECK:         %[[LENGTHS:.*]] = npu.read_on_host(
// CHECK-NEXT:    npu_fused_infer_attention_score({{.*}}, actual_seq_lengths_kv=%[[LENGTHS]],
// CHECK-NEXT:    torch.aten.bernoulli.p(
// CHECK-NEXT:    %[[ALL:.*]] = torch.constant([32]) : !torch.ints
// CHECK-NEXT:    npu_fused_infer_attention_score({{.*}}, actual_seq_lengths_kv=%[[ALL]],
func.func @late_mask(%q: !q, %cache: !cache, %mask: !mask) -> !q {
  %first = npu.key_lengths(%mask, drops=true) : !torch.ints
  %hidden, %hidden_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, actual_seq_lengths_kv=%first, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  %other = torch.aten.bernoulli.p(%mask, 0.5) : !mask
  %second = npu.key_lengths(%other, drops=true) : !torch.ints
  // expected-remark @below {{missed attention: all of the cache is read: its mask is not known where the step reads its lengths}}
  %r, %r_lse = torch.npu.npu_fused_infer_attention_score(%hidden, %cache, %cache, atten_mask=%other, actual_seq_lengths_kv=%second, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  func.return %r : !q
}

// An index that is written on the way is not read early.
// CHECK-LABEL: func.func @written_index(
// CHECK-NEXT:    npu.read_on_host(%ids,
// CHECK:         torch.aten.add_.Tensor(%next, 1)
// CHECK:         npu.read_on_host(%next,
func.func @written_index(%ids: !ids, %next: !ids {torch.weight = #torch.literal<"next">}) -> (!slots, !slots) {
  %first = npu.checked_index(%ids, 0, 20, i32) : !slots
  %advanced = torch.aten.add_.Tensor(%next, 1) : !ids
  %second = npu.checked_index(%next, 0, 8, i32) : !slots
  func.return %first, %second : !slots, !slots
}

// Nor is one whose limit is bound on the way.
// CHECK-LABEL: func.func @bound_limit(
// CHECK-NEXT:    npu.read_on_host(%ids, indices={{\[}}[4, 0, 20]])
// CHECK:         torch.bind(
// CHECK:         npu.read_on_host(%ids, indices={{\[}}[4, 0, u0]])
func.func @bound_limit(%ids: !ids, %count: !torch.int) -> (!slots, !slots) {
  %first = npu.checked_index(%ids, 0, 20, i32) : !slots
  torch.bind(%count, u0, lowest=0)
  %second = npu.checked_index(%ids, 0, u0, i32) : !slots
  func.return %first, %second : !slots, !slots
}

// A row that is no index must not be checked.
// CHECK-LABEL: func.func @one_row_of_a_tensor(
// CHECK:         npu.read_on_host(%i, indices={{\[}}[4, 0, 20]])
func.func @one_row_of_a_tensor(%both: !torch.tensor<[2, 4], i64>) -> !slots {
  %i, %j = torch.aten.unbind.int(%both) : !ids, !ids
  %r = npu.checked_index(%i, 0, 20, i32) : !slots
  func.return %r : !slots
}

// A step with ids and indices waits once, before its first write.
// CHECK-LABEL: func.func @flags_and_index(
// CHECK-NEXT:    %{{\w+}}, %[[FLAGS:\w+]] = kernel.launch(
// CHECK:         %[[BOTH:.*]] = torch.aten.cat([%places, %[[FLAGS]]])
// CHECK-NEXT:    npu.read_on_host(%[[BOTH]], indices={{\[}}[4, 0, 8], [4, 1, 0]])
// CHECK-NEXT:    torch.aten.add_.Tensor(%state,
// CHECK-NOT:     npu.read_on_host
func.func @flags_and_index(%table: !table, %ids: !ids, %places: !ids, %state: !rows {torch.weight = #torch.literal<"state">}) -> !slots {
  %rows = kernel.launch(@flags_and_index_kernel, [%ids, %table], strides=[[1], [16, 1], [16, 1]]) : !rows
  %written = torch.aten.add_.Tensor(%state, %rows) : !rows
  %r = npu.checked_index(%places, 0, 8, i32) : !slots
  func.return %r : !slots
}
kernel.func(@flags_and_index_kernel) {
^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
    kernel.store(%row, %to, strides=[16, 1])
  }
}

// A mask that depends on attention with lengths cannot move above the read that gives them.
// CHECK-LABEL: func.func @mask_from_attention(
// CHECK-NEXT:    torch.aten.arange(
// CHECK:         npu.read_on_host(%{{\w+}}, lengths={{\[}}[2, 32]])
// CHECK-NOT:     npu.read_on_host
func.func @mask_from_attention(%q: !q, %cache: !cache, %mask: !mask) -> !torch.ints {
  %first = npu.key_lengths(%mask, drops=true) : !torch.ints
  %hidden, %hidden_lse = torch.npu.npu_fused_infer_attention_score(%q, %cache, %cache, atten_mask=%mask, actual_seq_lengths_kv=%first, num_heads=4, input_layout="BNSD") : !q, !torch.tensor<[1], f32>
  %any = torch.aten.any(%hidden) : !torch.tensor<[], bool>
  %other = torch.aten.logical_and(%mask, %any) : !mask
  %second = npu.key_lengths(%other, drops=true) : !torch.ints
  // expected-remark @below {{missed attention: all of the cache is read: its mask is not known where the step reads its lengths}}
  func.return %second : !torch.ints
}

// Adjacent checks that can neither move nor wait share a read.
// CHECK-LABEL: func.func @adjacent_checks(
// CHECK:         torch.aten.randint_like(
// CHECK-NEXT:    torch.aten.cat(
// CHECK-NEXT:    npu.read_on_host(%{{\w+}}, indices={{\[}}[4, 0, 8], [4, 0, 9]])
// CHECK-NEXT:    func.return
func.func @adjacent_checks(%ids: !ids) {
  npu.check_range(%ids, 0, 20)
  %next = torch.aten.randint_like(%ids, 9) : !ids
  npu.check_range(%next, 0, 8, blocking=true)
  npu.check_range(%next, 0, 9, blocking=true)
  func.return
}
