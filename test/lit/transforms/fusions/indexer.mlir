// RUN: ascir-opt %s --fuse-indexer --target=cpu | filecheck %s
// RUN: ascir-opt %s --fuse-indexer --fuse-any-pick --target=cpu | filecheck %s --check-prefix=ANY

// `indexer_refusals.mlir` changes this program, one line at a time.

!p = !torch.tensor<[9], i64>
!counts = !torch.tensor<[2, 9], i64>
!ends = !torch.tensor<[2, 3, 1], i64>
!by_head = !torch.tensor<[2, 3, 4, 8], f32>
!scores = !torch.tensor<[2, 3, 8], f32>
!excluded = !torch.tensor<[2, 3, 8], bool>
!ranks = !torch.tensor<[2, 3, 2], i64>
!picks = !torch.tensor<[2, 3, 2], i32>
!is = !torch.tensor<[2, 3, 2], bool>
!row = !torch.tensor<[2, 3, 9], bool>
!any = !torch.tensor<[2, 1, 3, 1], bool>

// The casts and the positive factor go, and each rank's place is found once for all queries.
// CHECK-LABEL: func.func @indexer(
// CHECK-NOT:     torch.aten.topk
// CHECK:         torch.aten.searchsorted.Tensor(%counts, {{.*}} : !torch.tensor<[2, 9], i32>
// CHECK:         %[[PICKS:.*]] = npu.pick_keys(%q, %k, %w, %{{.*}}, %{{.*}}, count=2)
// CHECK:         torch.aten.ge.Scalar(%[[PICKS]], 0)

// A query has a key if it has any to pick from, so the mask is not made.
// ANY:         npu.pick_keys(%q, %k, %w, %[[ENDS:\w+]],
// ANY-NEXT:    torch.aten.gt.Scalar(%[[ENDS]], 0)
// ANY-NOT:     torch.aten.any
func.func @indexer(
    %q: !torch.tensor<[2, 3, 4, 16], f16>, %k: !torch.tensor<[2, 8, 16], f16>,
    %w: !torch.tensor<[2, 3, 4], f32>, %mask: !torch.tensor<[2, 8], bool>,
    %ids: !torch.tensor<[2, 8], i64>, %start: !torch.tensor<[], i64>, %given: !ends
) -> (!picks, !any) {
  %range = torch.aten.arange.start(-8, 1, device=device) : !p
  %p = torch.aten.add.Tensor(%range, %start) : !p
  %sums = torch.aten.cumsum(%mask, 1, dtype=i64) : !torch.tensor<[2, 8], i64>
  %prefix = torch.aten.pad(%sums, [1, 0]) : !counts
  %unused = torch.aten.lt.Scalar(%p, 0) : !torch.tensor<[9], bool>
  %inside = torch.aten.clamp_min(%p, 0) : !p
  %before = torch.aten.index_select(%prefix, 1, %inside) : !counts
  %counts = torch.aten.where.self(%unused, %p, %before) : !counts

  %wide_q = torch.aten._to_copy(%q, dtype=f32) : !torch.tensor<[2, 3, 4, 16], f32>
  %turned = torch.aten.permute(%k, [0, 2, 1]) : !torch.tensor<[2, 16, 8], f16>
  %wide_k = torch.aten._to_copy(%turned, dtype=f32) : !torch.tensor<[2, 16, 8], f32>
  %columns = torch.aten.reshape(%wide_k, [2, 1, 16, 8]) : !torch.tensor<[2, 1, 16, 8], f32>
  %products = torch.aten.matmul(%wide_q, %columns) : !by_head
  %scaled = torch.aten.mul.Tensor(%products, 0.25) : !by_head
  %positive = torch.aten.relu(%scaled) : !by_head
  %weights = torch.aten.reshape(%w, [2, 3, 1, 4]) : !torch.tensor<[2, 3, 1, 4], f32>
  %total = torch.aten.matmul(%weights, %positive) : !torch.tensor<[2, 3, 1, 8], f32>
  %scores = torch.aten.reshape(%total, [2, 3, 8]) : !scores

  %last = torch.aten.slice.Tensor(%counts, dim=1, start=5, end=9) : !torch.tensor<[2, 4], i64>
  %column = torch.aten.reshape(%last, [2, 4, 1]) : !torch.tensor<[2, 4, 1], i64>
  %ends = torch.aten.slice.Tensor(%column, dim=1, start=1, end=4) : !ends
  %steps = torch.aten.diff(%column, dim=1) : !ends
  %jumps = torch.aten.gt.Scalar(%steps, 1) : !torch.tensor<[2, 3, 1], bool>
  %zero = torch.aten.full([], 0, dtype=i64, device=device) : !torch.tensor<[], i64>
  %restarts = torch.aten.where.self(%jumps, %ends, %zero) : !ends
  %starts:2 = torch.aten.cummax(%restarts, 1) : !ends, !ends
  %keys = torch.aten.arange(8, device=device) : !torch.tensor<[8], i64>
  %early = torch.aten.lt.Tensor(%keys, %starts#0) : !excluded
  %late = torch.aten.ge.Tensor(%keys, %ends) : !excluded
  %excluded = torch.aten.__or__.Tensor(%early, %late) : !excluded
  %least = torch.aten.full([], -inf, dtype=f32, device=device) : !torch.tensor<[], f32>
  %allowed = torch.aten.where.self(%excluded, %least, %scores) : !scores
  %top:2 = torch.aten.topk(%allowed, 2) : !torch.tensor<[2, 3, 2], f32>, !ranks
  %is_none = torch.aten.eq.Scalar(%top#0, -inf) : !is
  %none = torch.aten.full([], -1, dtype=i64, device=device) : !torch.tensor<[], i64>
  %ranks = torch.aten.where.self(%is_none, %none, %top#1) : !ranks

  %flat = torch.aten.reshape(%ranks, [2, 6]) : !torch.tensor<[2, 6], i64>
  %found = torch.aten.searchsorted.Tensor(%counts, %flat, out_int32=true, right=true) : !torch.tensor<[2, 6], i32>
  %after = torch.aten.reshape(%found, [2, 3, 2]) : !picks
  %at = torch.aten.sub.Tensor(%after, 1) : !picks
  %first_row = torch.aten.select.int(%counts, 0, 0) : !p
  %first = torch.aten.select.int(%first_row, 0, 0) : !torch.tensor<[], i64>
  %picks = torch.aten.add.Tensor(%at, %first) : !picks

  %is_key = torch.aten.ge.Scalar(%picks, 0) : !is
  %is_inside = torch.aten.lt.Scalar(%picks, 8) : !is
  %is_valid = torch.aten.__and__.Tensor(%is_key, %is_inside) : !is
  %safe = torch.aten.where.ScalarOther(%is_valid, %picks, 8) : !picks
  %index = torch.aten._to_copy(%safe, dtype=i64) : !ranks
  %blank = torch.aten.full([2, 3, 9], false, dtype=bool, device=device) : !row
  %marked = torch.aten.scatter.value(%blank, 2, %index, true) : !row
  %kept = torch.aten.slice.Tensor(%marked, dim=2, start=0, end=8) : !excluded
  %picked = torch.aten.reshape(%kept, [2, 1, 3, 8]) : !torch.tensor<[2, 1, 3, 8], bool>
  %any = torch.aten.any.dim(%picked, 3, keepdim=true) : !any
  func.return %picks, %any : !picks, !any
}
