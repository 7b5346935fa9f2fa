// RUN: ascir-opt %s --fuse-expert-gate --verify-diagnostics --verify-unchanged

!s = !torch.tensor<[4, 16], f32>
!k = !torch.tensor<[4, 2], f32>
!ids = !torch.tensor<[4, 2], i64>
!ids32 = !torch.tensor<[4, 2], i32>
!total = !torch.tensor<[4, 1], f32>
!hidden = !torch.tensor<[4, 8], f16>
!rows = !torch.tensor<[8, 8], f16>
!places = !torch.tensor<[8], i32>
!counts = !torch.tensor<[16], i64>
!groups = !torch.tensor<[4, 4], f32>
!grouped = !torch.tensor<[4, 4, 4], f32>

// The ids are returned too, and the vendor's order among ties is open.
func.func @ids_are_returned(%x: !hidden, %logits: !s) -> (!hidden, !ids) {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  // expected-remark @below {{missed expert_gate: the ids are used elsewhere too, so they keep eager's order among ties}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r, %ids : !hidden, !ids
}

// So is the order of the weights.
func.func @weights_are_returned(%x: !hidden, %logits: !s) -> (!hidden, !k) {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  // expected-remark @below {{missed expert_gate: the weights are used elsewhere too, in eager's order}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r, %best : !hidden, !k
}

// The first and the second weight get different factors, so their order matters.
func.func @factor_by_rank(%x: !hidden, %logits: !s, %gain: !torch.tensor<[2], f32>) -> !hidden {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  // expected-remark @below {{missed expert_gate: the weights are used elsewhere too, in eager's order}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %weights = torch.aten.mul.Tensor(%best, %gain) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// They are divided by their mean.
func.func @divided_by_the_mean(%x: !hidden, %logits: !s) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  // expected-remark @below {{missed expert_gate: the weights are used elsewhere too, in eager's order}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %mean = torch.aten.mean.dim(%best, [1], true) : !total
  %weights = torch.aten.div.Tensor(%best, %mean) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// The bias multiplies the scores.
func.func @multiplied_bias(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.mul.Tensor(%scores, %bias) : !s
  // expected-remark @below {{missed expert_gate: it chooses by other scores}}
  %best, %ids = torch.aten.topk(%choice, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// The choice is made in f64.
func.func @wider_bias(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f64>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !torch.tensor<[4, 16], f64>
  // expected-remark @below {{missed expert_gate: the bias widens the scores}}
  %best, %ids = torch.aten.topk(%choice, 2) : !torch.tensor<[4, 2], f64>, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// Each token has a bias of its own.
func.func @bias_by_token(%x: !hidden, %logits: !s, %bias: !s) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  // expected-remark @below {{missed expert_gate: the bias is not [experts]}}
  %best, %ids = torch.aten.topk(%choice, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// There are more experts than the vendor's operator or a tile takes.
func.func @too_many_experts(%x: !hidden, %logits: !torch.tensor<[4, 2048], f32>) -> !hidden {
  %scores = torch.aten.softmax.int(%logits, 1) : !torch.tensor<[4, 2048], f32>
  // expected-remark @below {{missed expert_gate: loop_kernel: a row may not fit on the chip}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=2048) : !rows, !places, !torch.tensor<[2048], i64>
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r : !hidden
}

// The ids feed a loop over the experts. The remark says how to load the model so that they do not.
func.func @loop_over_experts(%logits: !s) -> (!k, !torch.tensor<[4, 2], bool>) {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  // expected-remark @below {{missed expert_gate: the experts run as written, one after another; load the model with}}
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %is_first = torch.aten.eq.Scalar(%ids, 0) : !torch.tensor<[4, 2], bool>
  func.return %best, %is_first : !k, !torch.tensor<[4, 2], bool>
}

// A topk that routes nothing is no gate, and gets no remark.
func.func @no_routing(%logits: !s) -> (!k, !ids) {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  func.return %best, %ids : !k, !ids
}

// A group's merit is the mean of its best three.
func.func @mean_of_three(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  %grouped = torch.aten.reshape(%choice, [4, 4, 4]) : !grouped
  %three, %which = torch.aten.topk(%grouped, 3) : !torch.tensor<[4, 4, 3], f32>, !torch.tensor<[4, 4, 3], i64>
  %merits = torch.aten.mean.dim(%three, [2]) : !groups
  %top, %kept = torch.aten.topk(%merits, 2) : !k, !ids
  %zeros = torch.aten.full([4, 4], 0.0, dtype=f32, device=device) : !groups
  %marks = torch.aten.scatter.value(%zeros, 1, %kept, 1) : !groups
  %column = torch.aten.reshape(%marks, [4, 4, 1]) : !torch.tensor<[4, 4, 1], f32>
  %spread = torch.aten.expand(%column, [4, 4, 4]) : !grouped
  %flat = torch.aten.reshape(%spread, [4, 16]) : !s
  %is_in = torch.aten._to_copy(%flat, dtype=bool) : !torch.tensor<[4, 16], bool>
  %is_out = torch.aten.bitwise_not(%is_in) : !torch.tensor<[4, 16], bool>
  %lowest = torch.aten.full([], -inf, dtype=f32, device=device) : !torch.tensor<[], f32>
  %limited = torch.aten.where.self(%is_out, %lowest, %choice) : !s
  // expected-remark @below {{missed expert_gate: its groups are not chosen by the sum of their best experts}}
  %best, %ids = torch.aten.topk(%limited, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}
