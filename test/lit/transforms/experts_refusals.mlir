// RUN: ascir-opt %s --fuse-experts --verify-diagnostics --verify-unchanged

// Five tokens each choose two of eight experts.

!x = !torch.tensor<[5, 64], bf16>
!w = !torch.tensor<[8, 64, 64], bf16>
!ids = !torch.tensor<[5, 2], i64>
!gates = !torch.tensor<[5, 2, 1], bf16>
!pairs = !torch.tensor<[10], i64>
!rows = !torch.tensor<[10, 64], bf16>
!by_token = !torch.tensor<[5, 2, 64], bf16>
!picked = !torch.tensor<[10, 64, 64], bf16>

// A running sum over the pairs depends on their order.
func.func @rows_are_mixed(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %hidden = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %y = torch.aten.cumsum(%hidden, 0) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: aten.cumsum among the experts does not treat each row by itself}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The model looks at the sorted ids, as it does to skip those of another rank's experts.
func.func @sorted_ids_are_used(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> (!x, !pairs) {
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
  // expected-remark @below {{missed experts: an id may name no expert here, as under expert parallelism}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r, %sorted : !x, !pairs
}

// Each pair has a row of its own, so there are no tokens to route.
func.func @rows_are_not_the_tokens(%x: !rows, %w: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %rows = torch.aten.index.Tensor(%x, [%order]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %y = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: the experts' input is not gathered from the tokens}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The number of ids is not proved to be two for each token.
func.func @pairs_are_not_by_token(
    %rows: !rows, %w: !w, %flat: !torch.tensor<[n], i64>, %gates: !gates
) -> !x {
  %sorted, %order = torch.aten.sort(%flat) : !torch.tensor<[n], i64>, !torch.tensor<[n], i64>
  %counts = torch.aten.histc(%sorted, bins=8, max=7) : !torch.tensor<[8], i64>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %y = torch.aten._grouped_mm(%rows, %w, offs=%ends) : !rows
  %inverse = torch.aten.argsort(%order) : !torch.tensor<[n], i64>
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: the pairs are not by token}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The first of two matmuls has groups of its own.
func.func @other_groups(
    %x: !x, %w: !w, %ids: !ids, %gates: !gates, %other_ends: !torch.tensor<[8], i32>
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %hidden = torch.aten._grouped_mm(%rows, %w, offs=%other_ends) : !rows
  %y = torch.aten._grouped_mm(%hidden, %w, offs=%ends) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: the groups are another sort's}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The vendor's grouped matmul is called without a bias.
func.func @bias(
    %x: !x, %w: !w, %bias: !torch.tensor<[8, 64], bf16>, %ids: !ids, %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat) : !pairs, !pairs
  %tokens = torch.aten.floor_divide(%order, 2) : !pairs
  %rows = torch.aten.index.Tensor(%x, [%tokens]) : !rows
  %floats = torch.aten._to_copy(%sorted, dtype=f32) : !torch.tensor<[10], f32>
  %counts = torch.aten.histc(%floats, bins=8, max=7) : !torch.tensor<[8], f32>
  %ends = torch.aten.cumsum(%counts, 0, dtype=i32) : !torch.tensor<[8], i32>
  %y = torch.aten._grouped_mm(%rows, %w, offs=%ends, bias=%bias) : !rows
  %inverse = torch.aten.argsort(%order) : !pairs
  %back = torch.aten.index.Tensor(%y, [%inverse]) : !rows
  %by_token = torch.aten.reshape(%back, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: it has a bias or another dtype}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The groups would be in the opposite order to the counts.
func.func @descending_sort(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %sorted, %order = torch.aten.sort(%flat, descending=true) : !pairs, !pairs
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

// The sum is over the tokens, not over a token's experts.
func.func @sum_over_tokens(
    %x: !x, %w: !w, %ids: !ids, %gates: !gates
) -> !torch.tensor<[2, 64], bf16> {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  %r = torch.aten.sum.dim_IntList(%weighted, [0]) : !torch.tensor<[2, 64], bf16>
  func.return %r : !torch.tensor<[2, 64], bf16>
}

// The weights are permuted across the pairs.
func.func @first_axis_is_moved(
    %x: !torch.tensor<[5, 10], bf16>, %w: !torch.tensor<[8, 10, 64], bf16>, %ids: !ids,
    %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 10]) : !torch.tensor<[5, 1, 10], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 10]) : !torch.tensor<[5, 2, 10], bf16>
  %rows = torch.aten.reshape(%twice, [10, 1, 10]) : !torch.tensor<[10, 1, 10], bf16>
  %gathered = torch.aten.index.Tensor(%w, [%flat]) : !torch.tensor<[10, 10, 64], bf16>
  %picked = torch.aten.permute(%gathered, [1, 0, 2]) : !torch.tensor<[10, 10, 64], bf16>
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: the weights' first axis is moved}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The first of two matmuls has a weight for each pair that is an input.
func.func @weight_is_not_picked(%x: !x, %w: !w, %given: !picked, %ids: !ids, %gates: !gates) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %hidden = torch.aten.bmm(%rows, %given) : !torch.tensor<[10, 1, 64], bf16>
  %y = torch.aten.bmm(%hidden, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: a weight is not picked by the ids}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The vendor's routing needs at least two experts.
func.func @one_expert(
    %x: !x, %w: !torch.tensor<[1, 64, 64], bf16>, %ids: !ids, %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: npu_moe_init_routing_v2: there are 1 experts, not 2 to 1024}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}

// The weights of the sum are in double precision.
func.func @gates_of_f64(
    %x: !x, %w: !w, %ids: !ids, %gates: !torch.tensor<[5, 2, 1], f64>
) -> !torch.tensor<[5, 64], f64> {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !torch.tensor<[5, 2, 64], f64>
  // expected-remark @below {{missed experts: a dtype is not f16, bf16 or f32}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !torch.tensor<[5, 64], f64>
  func.return %r : !torch.tensor<[5, 64], f64>
}

// The sum itself is in double precision.
func.func @sum_in_f64(%x: !x, %w: !w, %ids: !ids, %gates: !gates) -> !torch.tensor<[5, 64], f64> {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 64]) : !torch.tensor<[5, 1, 64], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 64]) : !by_token
  %rows = torch.aten.reshape(%twice, [10, 1, 64]) : !torch.tensor<[10, 1, 64], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !picked
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: it sums in f64}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1], dtype=f64) : !torch.tensor<[5, 64], f64>
  func.return %r : !torch.tensor<[5, 64], f64>
}
