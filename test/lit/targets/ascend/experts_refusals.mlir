// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!logits = !torch.tensor<[4, 8], f32>
!x = !torch.tensor<[4, 16], f16>
!rows = !torch.tensor<[8, 16], f16>
!counts = !torch.tensor<[8], i64>
!places = !torch.tensor<[8], i32>

// The operators take two experts or more.
func.func @one_expert(%logits: !torch.tensor<[4, 2], f32>, %logits_1: !torch.tensor<[4, 1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.softmax_gate
  // CHECK: npu_moe_gating_top_k_softmax: chosen
  %taken:2 = npu.softmax_gate(%logits, k=1) : !torch.tensor<[4, 1], f32>, !torch.tensor<[4, 1], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.softmax_gate
  // CHECK: npu_moe_gating_top_k_softmax: refused: there are 1 experts, not 2 to 1024
  %refused:2 = npu.softmax_gate(%logits_1, k=1)
      : !torch.tensor<[4, 1], f32>, !torch.tensor<[4, 1], i32>
  func.return
}

// They take at most 1024.
func.func @many_experts(%logits: !torch.tensor<[4, 1024], f32>,
    %logits_1025: !torch.tensor<[4, 1025], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.softmax_gate
  // CHECK: npu_moe_gating_top_k_softmax: chosen
  %taken:2 = npu.softmax_gate(%logits, k=1) : !torch.tensor<[4, 1], f32>, !torch.tensor<[4, 1], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.softmax_gate
  // CHECK: npu_moe_gating_top_k_softmax: refused: there are 1025 experts, not 2 to 1024
  %refused:2 = npu.softmax_gate(%logits_1025, k=1)
      : !torch.tensor<[4, 1], f32>, !torch.tensor<[4, 1], i32>
  func.return
}

// The sigmoid gate has that limit too.
func.func @sigmoid_many_experts(%logits: !torch.tensor<[4, 1024], f32>,
    %logits_1026: !torch.tensor<[4, 1026], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: chosen
  %taken:2 = npu.sigmoid_gate(%logits, k=2, groups=2)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: refused: there are 1026 experts, not 2 to 1024
  %refused:2 = npu.sigmoid_gate(%logits_1026, k=2, groups=2)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  func.return
}

// A group needs more than its best two experts.
func.func @small_groups(%logits: !logits) {
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: chosen
  %taken:2 = npu.sigmoid_gate(%logits, k=2, groups=2)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: refused: the groups are too small, or too many
  %refused:2 = npu.sigmoid_gate(%logits, k=2, groups=4)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  func.return
}

// Each group is padded to 32 experts, and 2048 fit.
func.func @many_groups(%logits: !torch.tensor<[4, 512], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: chosen
  %taken:2 = npu.sigmoid_gate(%logits, k=2, groups=64)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.sigmoid_gate
  // CHECK: npu_moe_gating_top_k: refused: the groups are too small, or too many
  %refused:2 = npu.sigmoid_gate(%logits, k=2, groups=128)
      : !torch.tensor<[4, 2], f32>, !torch.tensor<[4, 2], i32>
  func.return
}

// Routing takes at most 1024 experts.
func.func @route_many_experts(%x: !x, %ids: !torch.tensor<[4, 2], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.route
  // CHECK: npu_moe_init_routing_v2: chosen
  %taken:3 = npu.route(%x, %ids, experts=1024) : !rows, !places, !torch.tensor<[1024], i64>
  // CHECK: :[[# @LINE + 2]]:3: npu.route
  // CHECK: npu_moe_init_routing_v2: refused: there are 1025 experts, not 2 to 1024
  %refused:3 = npu.route(%x, %ids, experts=1025) : !rows, !places, !torch.tensor<[1025], i64>
  func.return
}

// The rows are f64.
func.func @route_f64(%x: !torch.tensor<[4, 16], f32>, %ids: !torch.tensor<[4, 2], i32>,
    %x_f64: !torch.tensor<[4, 16], f64>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.route
  // CHECK: npu_moe_init_routing_v2: chosen
  %taken:3 = npu.route(%x, %ids, experts=8) : !torch.tensor<[8, 16], f32>, !places, !counts
  // CHECK: :[[# @LINE + 2]]:3: npu.route
  // CHECK: npu_moe_init_routing_v2: refused: it takes f16 or bf16 or f32, not f64
  %refused:3 = npu.route(%x_f64, %ids, experts=8) : !torch.tensor<[8, 16], f64>, !places, !counts
  func.return
}

// One expert is taken, as a rank may have no more. 1,025 are not.
func.func @matmul_many_experts(%x: !rows, %weight: !torch.tensor<[1, 16, 4], f16>,
    %counts: !torch.tensor<[1], i64>, %weight_1: !torch.tensor<[1025, 16, 4], f16>,
    %counts_1: !torch.tensor<[1025], i64>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.expert_matmul(%x, %weight, %counts) : !torch.tensor<[8, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: refused: there are 1025 experts, not 1 to 1024
  %refused = npu.expert_matmul(%x, %weight_1, %counts_1) : !torch.tensor<[8, 4], f16>
  func.return
}

// The output width is one above the limit.
func.func @wide_experts(%x: !rows, %weight: !torch.tensor<[8, 16, 65535], f16>,
    %counts: !counts, %weight_65536: !torch.tensor<[8, 16, 65536], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.expert_matmul(%x, %weight, %counts) : !torch.tensor<[8, 65535], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: refused: a size of the weight is not a constant from 1 to 65535
  %refused = npu.expert_matmul(%x, %weight_65536, %counts) : !torch.tensor<[8, 65536], f16>
  func.return
}

// Quantised experts need an input in half precision.
func.func @int8_experts_in_f32(%x: !rows, %weight: !torch.tensor<[8, 16, 4], i8>,
    %counts: !counts, %scale: !torch.tensor<[8, 1, 4], f32>, %x_f32: !torch.tensor<[8, 16], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.expert_matmul(%x, %weight, %counts, %scale) : !torch.tensor<[8, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: refused: it takes f16 or bf16, not f32
  %refused = npu.expert_matmul(%x_f32, %weight, %counts, %scale) : !torch.tensor<[8, 4], f32>
  func.return
}

// Each column has two scales.
func.func @int8_experts_in_groups(%x: !rows, %weight: !torch.tensor<[8, 16, 4], i8>,
    %counts: !counts, %scale: !torch.tensor<[8, 1, 4], f16>,
    %scale_2: !torch.tensor<[8, 2, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.expert_matmul(%x, %weight, %counts, %scale) : !torch.tensor<[8, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.expert_matmul
  // CHECK: npu_grouped_matmul: refused: it takes groups only for int4
  %refused = npu.expert_matmul(%x, %weight, %counts, %scale_2) : !torch.tensor<[8, 4], f16>
  func.return
}

// A token's experts are one above the limit.
func.func @many_choices(%rows: !torch.tensor<[512, 16], f16>,
    %places: !torch.tensor<[512], i32>, %weights: !torch.tensor<[1, 512], f16>,
    %rows_513: !torch.tensor<[513, 16], f16>, %places_513: !torch.tensor<[513], i32>,
    %weights_513: !torch.tensor<[1, 513], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: chosen
  %taken = npu.combine(%rows, %places, %weights) : !torch.tensor<[1, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: refused: a token has more than 512 experts
  %refused = npu.combine(%rows_513, %places_513, %weights_513) : !torch.tensor<[1, 16], f16>
  func.return
}

// The pairs of a token and an expert are one above the limit.
func.func @many_pairs(%rows: !torch.tensor<[16777214, 16], f16>,
    %places: !torch.tensor<[16777214], i32>, %weights: !torch.tensor<[16777214, 1], f16>,
    %rows_16777215: !torch.tensor<[16777215, 16], f16>,
    %places_16777215: !torch.tensor<[16777215], i32>,
    %weights_16777215: !torch.tensor<[16777215, 1], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: chosen
  %taken = npu.combine(%rows, %places, %weights) : !torch.tensor<[16777214, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: refused: the number of pairs, 16777215, is above 16777214
  %refused = npu.combine(%rows_16777215, %places_16777215, %weights_16777215)
      : !torch.tensor<[16777215, 16], f16>
  func.return
}

// The rows are empty.
func.func @no_width(%rows: !torch.tensor<[8, 1], f16>, %places: !places,
    %weights: !torch.tensor<[4, 2], f16>, %rows_0: !torch.tensor<[8, 0], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: chosen
  %taken = npu.combine(%rows, %places, %weights) : !torch.tensor<[4, 1], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.combine
  // CHECK: npu_moe_token_unpermute: refused: the width is 0
  %refused = npu.combine(%rows_0, %places, %weights) : !torch.tensor<[4, 0], f16>
  func.return
}

// Rows of i8 give half precision, or with int8 weights their sums.
func.func @int8_rows(%x: !torch.tensor<[8, 16], i8>, %w: !torch.tensor<[8, 16, 8], i8>,
    %counts: !counts, %scale: !torch.tensor<[8, 8], f32>, %each: !torch.tensor<[8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_expert_matmul
  // CHECK: npu_grouped_matmul_of_int8: chosen
  %taken = npu.int8_expert_matmul(%x, %w, %counts, dtype=i32) : !torch.tensor<[8, 8], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_expert_matmul
  // CHECK: npu_grouped_matmul_of_int8: refused: it cannot give i32
  %sums = npu.int8_expert_matmul(%x, %w, %counts, dtype=i32, bits=4) : !torch.tensor<[8, 8], i32>
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_expert_matmul
  // CHECK: npu_grouped_matmul_of_int8: refused: it cannot give f32
  %wide = npu.int8_expert_matmul(%x, %w, %counts, %scale, %each, dtype=f32) : !torch.tensor<[8, 8], f32>
  func.return
}

// Its kernel for int4 has room for 18432 inputs.
func.func @long_int4(%x: !torch.tensor<[8, 18440], i8>, %w: !torch.tensor<[8, 18440, 8], i8>,
    %counts: !counts, %scale: !torch.tensor<[8, 8], f32>, %each: !torch.tensor<[8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.int8_expert_matmul
  // CHECK: npu_grouped_matmul_of_int8: refused: with int4 the inner size is at most 18432
  %refused = npu.int8_expert_matmul(%x, %w, %counts, %scale, %each, dtype=f16, bits=4)
      : !torch.tensor<[8, 8], f16>
  func.return
}
