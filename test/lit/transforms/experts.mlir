// RUN: ascir-opt %s --fuse-experts | filecheck %s
// RUN: ascir-opt %s --fuse-experts --target=cpu | filecheck %s --check-prefix=CPU

// Five tokens each choose two of eight experts.

!x = !torch.tensor<[5, 64], bf16>
!w = !torch.tensor<[8, 64, 64], bf16>
!ids = !torch.tensor<[5, 2], i64>
!gates = !torch.tensor<[5, 2, 1], bf16>
!pairs = !torch.tensor<[10], i64>
!rows = !torch.tensor<[10, 64], bf16>
!by_token = !torch.tensor<[5, 2, 64], bf16>
!picked = !torch.tensor<[10, 64, 64], bf16>

// The grouped form sorts the pairs by expert. On the CPU it is already the best there is.
// CHECK-LABEL: func.func @grouped(
// CHECK-NEXT:  %[[IDS:.*]] = npu.checked_index(%ids, 0, 8, i32)
// CHECK-NEXT:  %[[ROWS:.*]], %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%x, %[[IDS]], experts=8)
// CHECK:       %[[HIDDEN:.*]] = npu.expert_matmul(%[[ROWS]], %up, %[[COUNTS]])
// CHECK-NEXT:  %[[SILU:.*]] = torch.aten.silu(%[[HIDDEN]])
// CHECK-NEXT:  %[[Y:.*]] = npu.expert_matmul(%[[SILU]], %down, %[[COUNTS]])
// CHECK-NEXT:  %[[R:.*]] = npu.combine(%[[Y]], %[[PLACES]], %{{.*}})
// CHECK-NEXT:  func.return %[[R]]
// CPU-LABEL: func.func @grouped(
// CPU-NOT:   npu.
// CPU:       torch.aten._grouped_mm(
func.func @grouped(%x: !x, %up: !w, %down: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %hidden = torch.aten._grouped_mm(%rows, %up, offs=%ends) : !rows
  %active = torch.aten.silu(%hidden) : !rows
  %y = torch.aten._grouped_mm(%active, %down, offs=%ends) : !rows
  %blank = torch.aten.empty_like(%y) : !rows
  %back = torch.aten.index_copy(%blank, 0, %order, %y) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// Ids from `topk` need no check, and an inverse permutation puts the rows back too.
// CHECK-LABEL: func.func @ids_from_topk(
// CHECK-NOT:   check
// CHECK:       %[[ROWS:.*]], %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%x, %{{.*}}, experts=8)
// CHECK:       %[[Y:.*]] = npu.expert_matmul(%[[ROWS]], %w, %[[COUNTS]])
// CHECK-NEXT:  %[[R:.*]] = npu.combine(%[[Y]], %[[PLACES]], %{{.*}})
// CHECK-NEXT:  func.return %[[R]]
func.func @ids_from_topk(%x: !x, %w: !w, %scores: !torch.tensor<[5, 8], bf16>) -> !x {
  %best, %ids = torch.aten.topk(%scores, 2) : !torch.tensor<[5, 2], bf16>, !ids
  %gates = torch.aten.reshape(%best, [5, 2, 1]) : !gates
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %y = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The values of a `topk` may be any integers, so they are checked.
// CHECK-LABEL: func.func @values_of_topk(
// CHECK:       npu.checked_index(%ids, 0, 8, i32)
func.func @values_of_topk(%x: !x, %w: !w, %scores: !torch.tensor<[5, 8], i64>, %gates: !gates) -> !x {
  %ids, %places = torch.aten.topk(%scores, 2) : !ids, !ids
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %y = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The batched form gathers a weight for each pair. Its ids may count from the end.
// CHECK-LABEL: func.func @batched(
// CHECK:       %[[IDS:.*]] = npu.checked_index(%ids, -8, 8, i32)
// CHECK-NEXT:  %{{.*}}, %[[PLACES:.*]], %[[COUNTS:.*]] = npu.route(%{{.*}}, %[[IDS]], experts=8)
// CHECK:       npu.expert_matmul(%{{.*}}, %w, %[[COUNTS]])
// CHECK:       %[[R:.*]] = npu.combine(%{{.*}}, %[[PLACES]], %{{.*}})
// CHECK-NEXT:  func.return %[[R]]
// CPU-LABEL: func.func @batched(
// CPU-NOT:   torch.aten.index
// CPU:       npu.expert_matmul(%{{.*}}, %{{.*}}, %{{.*}})
func.func @batched(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// `index_select` raises for a negative id.
// CHECK-LABEL: func.func @batched_by_index_select(
// CHECK:       npu.checked_index(%ids, 0, 8, i32)
// CHECK:       npu.expert_matmul(%{{.*}}, %w, %{{.*}})
func.func @batched_by_index_select(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index_select(%w, 0, %flat) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// Quantised experts stay int8.
// CHECK-LABEL: func.func @int8_experts(
// CHECK:       npu.expert_matmul(%{{.*}}, %levels, %{{.*}}, scale=%scales)
// CPU-LABEL: func.func @int8_experts(
// CPU:       npu.expert_matmul(%{{.*}}, %levels, %{{.*}}, scale=%scales)
func.func @int8_experts(
    %x: !x, %levels: !torch.tensor<[8, 64, 64], i8>, %scales: !torch.tensor<[8, 1, 64], bf16>,
    %ids: !ids, %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %w = torch.aten.mul.Tensor(%levels, %scales) : !w
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// With rows of i8 too, the call rounds to the dtype that follows. Each row's step is its expert's.
// CHECK-LABEL: func.func @int8_rows(
// CHECK:       torch.aten.repeat_interleave.self_Tensor(
// CHECK:       npu.int8_expert_matmul(%{{.*}}, %levels, %{{.*}}, scale=%{{.*}}, row_scale=%{{.*}}, dtype=bf16)
func.func @int8_rows(
    %x: !x, %levels: !torch.tensor<[8, 64, 64], i8>, %scales: !torch.tensor<[8, 1, 64], f32>,
    %steps: !torch.tensor<[8, 1], f32>, %ids: !ids, %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %matrix = torch.aten.reshape(%twice, [10, 64]) : !torch.tensor<[10, 64], bf16>
  %rounded = torch.aten._to_copy(%matrix, dtype=i8) : !torch.tensor<[10, 64], i8>
  %step = torch.aten.index.Tensor(%steps, [%flat]) : !torch.tensor<[10, 1], f32>
  %restored = torch.aten.mul.Tensor(%rounded, %step) : !torch.tensor<[10, 64], f32>
  %rows = torch.aten.reshape(%restored, [10, 1, 64]) : !torch.tensor<[10, 1, 64], f32>
  %w = torch.aten.mul.Tensor(%levels, %scales) : !torch.tensor<[8, 64, 64], f32>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !torch.tensor<[10, 64, 64], f32>
  %wide = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], f32>
  %y = torch.aten._to_copy(%wide, dtype=bf16) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The product is used in f32, so the call gives the sums.
// CHECK-LABEL: func.func @int8_rows_in_f32(
// CHECK:       npu.int8_expert_matmul(%{{.*}}, %levels, %{{.*}}, dtype=i32)
func.func @int8_rows_in_f32(
    %x: !x, %levels: !torch.tensor<[8, 64, 64], i8>, %scales: !torch.tensor<[8, 1, 64], f32>,
    %steps: !torch.tensor<[8, 1], f32>, %ids: !ids, %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %matrix = torch.aten.reshape(%twice, [10, 64]) : !torch.tensor<[10, 64], bf16>
  %rounded = torch.aten._to_copy(%matrix, dtype=i8) : !torch.tensor<[10, 64], i8>
  %step = torch.aten.index.Tensor(%steps, [%flat]) : !torch.tensor<[10, 1], f32>
  %restored = torch.aten.mul.Tensor(%rounded, %step) : !torch.tensor<[10, 64], f32>
  %rows = torch.aten.reshape(%restored, [10, 1, 64]) : !torch.tensor<[10, 1, 64], f32>
  %w = torch.aten.mul.Tensor(%levels, %scales) : !torch.tensor<[8, 64, 64], f32>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !torch.tensor<[10, 64, 64], f32>
  %wide = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], f32>
  %more = torch.aten.add.Tensor(%wide, 1) : !torch.tensor<[10, 1, 64], f32>
  %y = torch.aten._to_copy(%more, dtype=bf16) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The vendor's combination gives the rows' dtype, so a sum in f32 is written out.
// CHECK-LABEL: func.func @sum_in_f32(
// CHECK:       npu.expert_matmul(%{{.*}}, %w, %{{.*}})
// CHECK-NOT:   npu.combine
// CHECK:       torch.aten.sum.dim_IntList({{.*}}) : !torch.tensor<[5, 64], f32>
func.func @sum_in_f32(
    %x: !x, %w: !w, %ids: !ids, %gates: !torch.tensor<[5, 2, 1], f32>
) -> !torch.tensor<[5, 64], f32> {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !torch.tensor<[5, 2, 64], f32>
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !torch.tensor<[5, 64], f32>
  func.return %r : !torch.tensor<[5, 64], f32>
}

// A bias that is looked up by the sorted ids goes into the matmul.
// CHECK-LABEL: func.func @bias(
// CHECK:       %[[Y:.*]] = npu.expert_matmul(%{{.*}}, %w, %{{.*}}, bias=%bias)
// CHECK-NEXT:  npu.combine(%[[Y]],
func.func @bias(%x: !x, %w: !w, %bias: !torch.tensor<[8, 64], bf16>, %scores: !torch.tensor<[5, 8], bf16>) -> !x {
  %best, %ids = torch.aten.topk(%scores, 2) : !torch.tensor<[5, 2], bf16>, !ids
  %gates = torch.aten.reshape(%best, [5, 2, 1]) : !gates
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %product = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %biases = torch.aten.index.Tensor(%bias, [%sorted]) : !rows
  %y = torch.aten.add.Tensor(%product, %biases) : !rows
  %blank = torch.aten.empty_like(%y) : !rows
  %back = torch.aten.index_copy(%blank, 0, %order, %y) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}
