// RUN: ascir-opt %s --fuse-expert-gate | filecheck %s
// RUN: ascir-opt %s --fuse-uncast-weights | filecheck %s --check-prefix=UNCAST

// Four tokens each choose two of 16 experts. --fuse-experts has made npu.route and npu.combine.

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

// Mixtral's gate. The renormalisation treats a token's weights alike, so their order is free.
// CHECK-LABEL: func.func @softmax(
// CHECK-NEXT:  %[[W:.*]], %[[IDS:.*]] = npu.softmax_gate(%logits, k=2)
// CHECK-NEXT:  torch.aten.sum.dim_IntList(%[[W]],
// CHECK:       npu.route(%x, %[[IDS]], experts=16)
func.func @softmax(%x: !hidden, %logits: !s) -> !hidden {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %total = torch.aten.sum.dim_IntList(%best, [1], true) : !total
  %weights = torch.aten.div.Tensor(%best, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// The vendor's sigmoid gate renormalises, so it takes in the division.
// CHECK-LABEL: func.func @sigmoid(
// CHECK-NEXT:  %[[W:.*]], %[[IDS:.*]] = npu.sigmoid_gate(%logits, k=2)
// CHECK-NEXT:  %[[ROWS:.*]], %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%x, %[[IDS]], experts=16)
// CHECK-NEXT:  npu.combine(%[[ROWS]], %[[PLACES]], %[[W]])
func.func @sigmoid(%x: !hidden, %logits: !s) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %total = torch.aten.sum.dim_IntList(%best, [1], true) : !total
  %weights = torch.aten.div.Tensor(%best, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// A bias steers the choice but not the weights, which are then scaled.
// CHECK-LABEL: func.func @sigmoid_with_a_bias(
// CHECK-NEXT:  %[[W:.*]], %[[IDS:.*]] = npu.sigmoid_gate(%logits, bias=%bias, k=2, factor=2.5, eps=1.0e-20)
// CHECK-NEXT:  %[[ROWS:.*]], %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%x, %[[IDS]], experts=16)
// CHECK-NEXT:  npu.combine(%[[ROWS]], %[[PLACES]], %[[W]])
func.func @sigmoid_with_a_bias(
    %x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>
) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  %best, %ids = torch.aten.topk(%choice, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %padded = torch.aten.add.Tensor(%total, 1.0e-20) : !total
  %shares = torch.aten.div.Tensor(%picked, %padded) : !k
  %weights = torch.aten.mul.Tensor(%shares, 2.5) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// DeepSeek chooses only within the two groups whose best two experts score highest.
// CHECK-LABEL: func.func @groups(
// CHECK-NEXT:  %[[W:.*]], %[[IDS:.*]] = npu.sigmoid_gate(%logits, bias=%bias, k=2, groups=4, kept=2)
// CHECK-NEXT:  %[[ROWS:.*]], %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%x, %[[IDS]], experts=16)
// CHECK-NEXT:  npu.combine(%[[ROWS]], %[[PLACES]], %[[W]])
func.func @groups(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  %grouped = torch.aten.reshape(%choice, [4, 4, 4]) : !grouped
  %two, %which = torch.aten.topk(%grouped, 2) : !torch.tensor<[4, 4, 2], f32>, !torch.tensor<[4, 4, 2], i64>
  %merits = torch.aten.sum.dim_IntList(%two, [2]) : !groups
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
  %best, %ids = torch.aten.topk(%limited, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// The scores are the logits themselves, which takes the general gate.
// CHECK-LABEL: func.func @raw_logits(
// CHECK-NEXT:  npu.gate(%logits, k=2, dtype=f32)
func.func @raw_logits(%x: !hidden, %logits: !s) -> !hidden {
  %best, %ids = torch.aten.topk(%logits, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r : !hidden
}

// Rounding to f16 makes ties that a softmax in f32 would not have, so that softmax stays.
// CHECK-LABEL: func.func @softmax_in_f16(
// CHECK-NEXT:  %[[SCORES:.*]] = torch.aten.softmax.int(%logits, 1)
// CHECK-NEXT:  npu.gate(%[[SCORES]], k=2, dtype=f16)
func.func @softmax_in_f16(%x: !hidden, %logits: !torch.tensor<[4, 16], f16>) -> !hidden {
  %scores = torch.aten.softmax.int(%logits, 1) : !torch.tensor<[4, 16], f16>
  %best, %ids = torch.aten.topk(%scores, 2) : !torch.tensor<[4, 2], f16>, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r : !hidden
}

// The vendor's sigmoid gate always renormalises, and this one does not.
// CHECK-LABEL: func.func @no_renormalisation(
// CHECK-NEXT:  npu.gate(%logits, k=2, dtype=f32, scoring="sigmoid")
func.func @no_renormalisation(%x: !hidden, %logits: !s) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r : !hidden
}

// A step that the gate does not have stays behind it.
// CHECK-LABEL: func.func @scaled_eps(
// CHECK-NEXT:  %[[W:.*]], %{{.*}} = npu.gate(%logits, bias=%bias, k=2, dtype=f32, scoring="sigmoid")
// CHECK-NEXT:  torch.aten.sum.dim_IntList(%[[W]],
func.func @scaled_eps(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  %best, %ids = torch.aten.topk(%choice, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %padded = torch.aten.add.Tensor(%total, 1.0e-20, alpha=2) : !total
  %shares = torch.aten.div.Tensor(%picked, %padded) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// A group's merit is the sum of its best three.
// CHECK-LABEL: func.func @best_three(
// CHECK-NEXT:  npu.gate(%logits, bias=%bias, {{.*}}groups=4, kept=2, best=3, renormalises=true)
func.func @best_three(%x: !hidden, %logits: !s, %bias: !torch.tensor<[16], f32>) -> !hidden {
  %scores = torch.aten.sigmoid(%logits) : !s
  %choice = torch.aten.add.Tensor(%scores, %bias) : !s
  %grouped = torch.aten.reshape(%choice, [4, 4, 4]) : !grouped
  %three, %which = torch.aten.topk(%grouped, 3) : !torch.tensor<[4, 4, 3], f32>, !torch.tensor<[4, 4, 3], i64>
  %merits = torch.aten.sum.dim_IntList(%three, [2]) : !groups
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
  %best, %ids = torch.aten.topk(%limited, 2) : !k, !ids
  %picked = torch.aten.gather(%scores, 1, %ids) : !k
  %total = torch.aten.sum.dim_IntList(%picked, [1], true) : !total
  %shares = torch.aten.div.Tensor(%picked, %total) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %shares) : !hidden
  func.return %r : !hidden
}

// The softmax is over the picked logits.
// CHECK-LABEL: func.func @softmax_of_the_picked(
// CHECK-NEXT:  npu.gate(%logits, k=2, dtype=f32, weighting="softmax")
func.func @softmax_of_the_picked(%x: !hidden, %logits: !s) -> !hidden {
  %best, %ids = torch.aten.topk(%logits, 2) : !k, !ids
  %weights = torch.aten.softmax.int(%best, 1) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// The sum has a floor, and each expert has a gain.
// CHECK-LABEL: func.func @floor_and_gains(
// CHECK-NEXT:  npu.gate(%logits, gains=%gains, k=2, dtype=f32, renormalises=true, floor=0.5)
// CHECK-NEXT:  npu.route
func.func @floor_and_gains(%x: !hidden, %logits: !s, %gains: !torch.tensor<[16], f32>) -> !hidden {
  %best, %ids = torch.aten.topk(%logits, 2) : !k, !ids
  %total = torch.aten.sum.dim_IntList(%best, [1], true) : !total
  %floored = torch.aten.clamp(%total, min=0.5) : !total
  %shares = torch.aten.div.Tensor(%best, %floored) : !k
  %picked = torch.aten.index.Tensor(%gains, [%ids]) : !k
  %weights = torch.aten.mul.Tensor(%shares, %picked) : !k
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}

// The weighted sum takes weights of any dtype, so a cast of them goes.
// UNCAST-LABEL: func.func @cast_weights(
// UNCAST-NEXT:  npu.combine(%rows, %places, %wide)
func.func @cast_weights(%rows: !rows, %places: !places, %wide: !k) -> !hidden {
  %weights = torch.aten._to_copy(%wide, dtype=f16) : !torch.tensor<[4, 2], f16>
  %r = npu.combine(%rows, %places, %weights) : !hidden
  func.return %r : !hidden
}
