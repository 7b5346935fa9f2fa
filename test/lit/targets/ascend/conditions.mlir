// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,A2
// RUN: ascir-opt %s --target=ascend910_93 --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,A3
// RUN: ascir-opt %s --target=ascend950 --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,A950
// RUN: ascir-opt %s --target=ascend310p --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,A310P
// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s --check-prefixes=CHECK,CPU

// Which series has which operator. One that `lost` is legal, and another was preferred.

!x = !torch.tensor<[4, 16], f16>
!half = !torch.tensor<[4, 8], f16>
!q = !torch.tensor<[2, 4, 16, 64], f16>
!statistic = !torch.tensor<[4, 1], f32>

// A3 and the 950 have no documented npu_gelu, so they call ATen's.
func.func @tanh_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: npu_gelu: chosen
  // A3: npu_gelu: refused: ascend910_93 has no documented npu_gelu
  // A950: npu_gelu: refused: ascend950 has no documented npu_gelu
  // A310P: npu_gelu: chosen
  // CPU: npu_gelu: refused: cpu has no documented npu_gelu
  %r = npu.gelu(%x, kind="tanh", dtype=f16) : !x
  func.return
}

// ATen's GELU is used where npu_gelu is not.
func.func @atens_tanh_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: aten_gelu: refused: npu_gelu says which GELU it means
  // A3: aten_gelu: chosen
  // A950: aten_gelu: chosen
  // A310P: aten_gelu: refused: npu_gelu says which GELU it means
  // CPU: aten_gelu: chosen
  %r = npu.gelu(%x, kind="tanh", dtype=f16) : !x
  func.return
}

// On A3, ATen's GELU ignores `approximate`.
func.func @atens_erf_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: aten_gelu: refused: npu_gelu says which GELU it means
  // A3: aten_gelu: refused: on this NPU it always computes tanh GELU
  // A950: aten_gelu: chosen
  // A310P: aten_gelu: refused: npu_gelu says which GELU it means
  // CPU: aten_gelu: chosen
  %r = npu.gelu(%x, kind="erf", dtype=f16) : !x
  func.return
}

// ATen has no quick GELU anywhere.
func.func @atens_quick_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: aten_gelu: refused: it has no quick GELU
  // A3: aten_gelu: refused: it has no quick GELU
  // A950: aten_gelu: refused: it has no quick GELU
  // A310P: aten_gelu: refused: it has no quick GELU
  // CPU: aten_gelu: refused: it has no quick GELU
  %r = npu.gelu(%x, kind="quick", dtype=f16) : !x
  func.return
}

// On 310P the operator of this name computes another function.
func.func @quick_gelu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: npu_fast_gelu: chosen
  // A3: npu_fast_gelu: chosen
  // A950: npu_fast_gelu: refused: ascend950 has no quick GELU
  // A310P: npu_fast_gelu: refused: ascend310p has no quick GELU
  // CPU: npu_fast_gelu: refused: cpu has no quick GELU
  %r = npu.gelu(%x, kind="quick", dtype=f16) : !x
  func.return
}

// 310P has the operator, but not the dtype.
func.func @bf16(%x: !torch.tensor<[4, 16], bf16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.gelu
  // A2: npu_gelu: chosen
  // A3: npu_gelu: refused: ascend910_93 has no documented npu_gelu
  // A950: npu_gelu: refused: ascend950 has no documented npu_gelu
  // A310P: npu_gelu: refused: ascend310p has no bf16
  // CPU: npu_gelu: refused: cpu has no documented npu_gelu
  %r = npu.gelu(%x, kind="erf", dtype=bf16) : !torch.tensor<[4, 16], bf16>
  func.return
}

// 310P has no npu_swiglu.
func.func @swiglu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.glu
  // A2: npu_swiglu: chosen
  // A3: npu_swiglu: chosen
  // A950: npu_swiglu: chosen
  // A310P: npu_swiglu: refused: ascend310p has no documented npu_swiglu
  // CPU: npu_swiglu: refused: cpu has no documented npu_swiglu
  %r = npu.glu(%x, activation="silu", dtype=f16) : !half
  func.return
}

// Nor does it have the gradient.
func.func @swiglu_backward(%gradient: !half, %x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.glu_backward
  // A2: npu_swiglu_backward: chosen
  // A3: npu_swiglu_backward: chosen
  // A950: npu_swiglu_backward: chosen
  // A310P: npu_swiglu_backward: refused: ascend310p has no gradient of npu_swiglu
  // CPU: npu_swiglu_backward: refused: cpu has no gradient of npu_swiglu
  %r = npu.glu_backward(%gradient, %x, activation="silu") : !x
  func.return
}

// The 950 has no npu_geglu.
func.func @geglu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.glu
  // A2: npu_geglu: chosen
  // A3: npu_geglu: chosen
  // A950: npu_geglu: refused: ascend950 has no npu_geglu
  // A310P: npu_geglu: chosen
  // CPU: npu_geglu: refused: cpu has no npu_geglu
  %r = npu.glu(%x, activation="erf", dtype=f16) : !half
  func.return
}

// Every NPU has RMSNorm.
func.func @rms_norm(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.rms_norm
  // A2: npu_rms_norm: chosen
  // A3: npu_rms_norm: chosen
  // A950: npu_rms_norm: chosen
  // A310P: npu_rms_norm: chosen
  // CPU: npu_rms_norm: refused: cpu has no RMSNorm operator
  %r = npu.rms_norm(%x, eps=0.1, dtype=f16) : !x
  func.return
}

// All but 310P have its gradient.
func.func @rms_norm_backward(%gradient: !x, %rstd: !statistic) {
  // CHECK: :[[# @LINE + 6]]:3: npu.rms_norm_backward
  // A2: npu_rms_norm_backward: chosen
  // A3: npu_rms_norm_backward: chosen
  // A950: npu_rms_norm_backward: chosen
  // A310P: npu_rms_norm_backward: refused: ascend310p has no gradient of RMSNorm
  // CPU: npu_rms_norm_backward: refused: cpu has no gradient of RMSNorm
  %r:2 = npu.rms_norm_backward(%gradient, %gradient, %rstd) : !x, !torch.tensor<[16], f32>
  func.return
}

// Every NPU has a residual add with RMSNorm.
func.func @add_rms_norm(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.add_rms_norm
  // A2: npu_add_norm: chosen
  // A3: npu_add_norm: chosen
  // A950: npu_add_norm: chosen
  // A310P: npu_add_norm: chosen
  // CPU: npu_add_norm: refused: cpu has no fused add and norm
  %r:2 = npu.add_rms_norm(%x, %x, eps=0.1) : !x, !x
  func.return
}

// The 950 lacks the same with LayerNorm.
func.func @add_layer_norm(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.add_layer_norm
  // A2: npu_add_norm: chosen
  // A3: npu_add_norm: chosen
  // A950: npu_add_norm: refused: ascend950 has no fused add and norm
  // A310P: npu_add_norm: chosen
  // CPU: npu_add_norm: refused: cpu has no fused add and norm
  %r:2 = npu.add_layer_norm(%x, %x, eps=0.1) : !x, !x
  func.return
}

// A2 and A3 have LayerNorm's gradient.
func.func @layer_norm_backward(%gradient: !x, %mean: !statistic) {
  // CHECK: :[[# @LINE + 6]]:3: npu.layer_norm_backward
  // A2: npu_add_layer_norm_backward: chosen
  // A3: npu_add_layer_norm_backward: chosen
  // A950: npu_add_layer_norm_backward: refused: ascend950 has no gradient of the fused add and norm
  // A310P: npu_add_layer_norm_backward: refused: ascend310p has no gradient of the fused add and norm
  // CPU: npu_add_layer_norm_backward: refused: cpu has no gradient of the fused add and norm
  %r:3 = npu.layer_norm_backward(%gradient, %gradient, %mean, %mean)
      : !x, !torch.tensor<[16], f32>, !torch.tensor<[16], f32>
  func.return
}

// GroupNorm with SiLU is documented for A2 and 310P.
func.func @group_norm_silu(%x: !x) {
  // CHECK: :[[# @LINE + 6]]:3: npu.group_norm_silu
  // A2: npu_group_norm_silu: chosen
  // A3: npu_group_norm_silu: refused: ascend910_93 has no documented GroupNorm with SiLU
  // A950: npu_group_norm_silu: refused: ascend950 has no documented GroupNorm with SiLU
  // A310P: npu_group_norm_silu: chosen
  // CPU: npu_group_norm_silu: refused: cpu has no documented GroupNorm with SiLU
  %r = npu.group_norm_silu(%x, groups=1, eps=0.1) : !x
  func.return
}

// Every NPU has RoPE.
func.func @rotary(%x: !torch.tensor<[2, 3, 5, 128], f16>, %cos: !torch.tensor<[5, 128], f16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.rotary
  // A2: npu_rotary_mul: chosen
  // A3: npu_rotary_mul: chosen
  // A950: npu_rotary_mul: chosen
  // A310P: npu_rotary_mul: chosen
  // CPU: npu_rotary_mul: refused: cpu has no rotary operator
  %r = npu.rotary(%x, %cos, %cos, unit_tables=true, dtype=f16) : !torch.tensor<[2, 3, 5, 128], f16>
  func.return
}

// A2 and A3 have its gradient.
func.func @rotary_backward(%x: !torch.tensor<[2, 3, 5, 128], f16>,
    %cos: !torch.tensor<[5, 128], f16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.rotary_backward
  // A2: npu_rotary_mul_backward: chosen
  // A3: npu_rotary_mul_backward: chosen
  // A950: npu_rotary_mul_backward: refused: ascend950 has no gradient of the rotary operator
  // A310P: npu_rotary_mul_backward: refused: ascend310p has no gradient of the rotary operator
  // CPU: npu_rotary_mul_backward: refused: cpu has no gradient of the rotary operator
  %r = npu.rotary_backward(%x, %cos, %cos, unit_tables=true, dtype=f16)
      : !torch.tensor<[2, 3, 5, 128], f16>
  func.return
}

// Fusion attention takes many queries, on all but 310P.
func.func @prefill(%q: !q) {
  // CHECK: :[[# @LINE + 6]]:3: npu.attention
  // A2: npu_fusion_attention: chosen
  // A3: npu_fusion_attention: chosen
  // A950: npu_fusion_attention: chosen
  // A310P: npu_fusion_attention: refused: ascend310p has no fusion attention
  // CPU: npu_fusion_attention: refused: cpu has no fusion attention
  %r = npu.attention(%q, %q, %q, scale=0.5) : !q
  func.return
}

// Fused inference attention takes a single query, on the same series.
func.func @decode(%q: !torch.tensor<[2, 4, 1, 64], f16>, %k: !q) {
  // CHECK: :[[# @LINE + 6]]:3: npu.attention
  // A2: npu_fused_infer_attention_score: chosen
  // A3: npu_fused_infer_attention_score: chosen
  // A950: npu_fused_infer_attention_score: chosen
  // A310P: npu_fused_infer_attention_score: refused: ascend310p has no fused inference attention
  // CPU: npu_fused_infer_attention_score: refused: cpu has no fused inference attention
  %r = npu.attention(%q, %k, %k, scale=0.5) : !torch.tensor<[2, 4, 1, 64], f16>
  func.return
}

// Only 310P uses prompt flash attention.
func.func @prompt_flash_attention(%q: !q) {
  // CHECK: :[[# @LINE + 6]]:3: npu.attention
  // A2: npu_prompt_flash_attention: refused: it is used on 310P only, which has nothing newer
  // A3: npu_prompt_flash_attention: refused: it is used on 310P only, which has nothing newer
  // A950: npu_prompt_flash_attention: refused: it is used on 310P only, which has nothing newer
  // A310P: npu_prompt_flash_attention: chosen
  // CPU: npu_prompt_flash_attention: refused: it is used on 310P only, which has nothing newer
  %r = npu.attention(%q, %q, %q, scale=0.5) : !q
  func.return
}

// A2 and A3 attend over a paged cache.
func.func @paged_attention(%q: !torch.tensor<[2, 4, 8, 64], f16>,
    %keys: !torch.tensor<[3, 4, 128, 64], f16>, %table: !torch.tensor<[2, 2], i32>,
    %mask: !torch.tensor<[2, 1, 1, 1], bool>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.paged_attention
  // A2: npu_paged_attention_score: chosen
  // A3: npu_paged_attention_score: chosen
  // A950: npu_paged_attention_score: refused: ascend950 has no paged attention
  // A310P: npu_paged_attention_score: refused: ascend310p has no paged attention
  // CPU: npu_paged_attention_score: refused: cpu has no paged attention
  %r = npu.paged_attention(%q, %keys, %keys, %table, %mask, scale=0.5)
      : !torch.tensor<[2, 4, 8, 64], f16>
  func.return
}

// Fusion attention has its gradient wherever it runs.
func.func @attention_backward(%gradient: !q, %maxima: !torch.tensor<[2, 4, 16, 8], f32>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.attention_backward
  // A2: npu_fusion_attention_grad: chosen
  // A3: npu_fusion_attention_grad: chosen
  // A950: npu_fusion_attention_grad: chosen
  // A310P: npu_fusion_attention_grad: refused: ascend310p has no fusion attention
  // CPU: npu_fusion_attention_grad: refused: cpu has no fusion attention
  %r:3 = npu.attention_backward(
      %gradient, %gradient, %maxima, %maxima, %gradient, %gradient, %gradient, scale=0.5)
      : !q, !q, !q
  func.return
}

// On all but 310P, a fused kernel is behind ATen's attention.
func.func @sdpa(%q: !q) {
  // CHECK: :[[# @LINE + 6]]:3: aten.scaled_dot_product_attention
  // A2: fused_sdpa: chosen
  // A3: fused_sdpa: chosen
  // A950: fused_sdpa: chosen
  // A310P: fused_sdpa: refused: ascend310p has no fused kernel behind this call
  // CPU: fused_sdpa: chosen
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  func.return
}

// A2 and A3 write to a paged cache.
func.func @cache_write(%keys: !torch.tensor<[32, 2, 8], f16>,
    %values: !torch.tensor<[32, 2, 8], f16>, %rows: !torch.tensor<[4, 2, 8], f16>,
    %indices: !torch.tensor<[4], i64>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.cache_write
  // A2: npu_scatter_pa_kv_cache: chosen
  // A3: npu_scatter_pa_kv_cache: chosen
  // A950: npu_scatter_pa_kv_cache: refused: ascend950 has no paged cache write
  // A310P: npu_scatter_pa_kv_cache: refused: ascend310p has no paged cache write
  // CPU: npu_scatter_pa_kv_cache: refused: cpu has no paged cache write
  %r:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[32, 2, 8], f16>, !torch.tensor<[32, 2, 8], f16>
  func.return
}

// All but 310P have a grouped matmul of separate tensors.
func.func @grouped_matmul(%x: !torch.tensor<[4, 4], f16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.grouped_matmul
  // A2: npu_grouped_matmul: chosen
  // A3: npu_grouped_matmul: chosen
  // A950: npu_grouped_matmul: chosen
  // A310P: npu_grouped_matmul: refused: ascend310p has no multi-tensor grouped matmul
  // CPU: npu_grouped_matmul: refused: cpu has no multi-tensor grouped matmul
  %r = npu.grouped_matmul([%x], [%x]) : !torch.tensor<[4, 4], f16>
  func.return
}

// Only A2 fuses a matmul with its all-reduce.
func.func @matmul_all_reduce(%x: !torch.tensor<[4, 4], f16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.matmul_all_reduce
  // A2: npu_mm_all_reduce_base: chosen
  // A3: npu_mm_all_reduce_base: refused: ascend910_93 has no fused matmul and all-reduce
  // A950: npu_mm_all_reduce_base: refused: ascend950 has no fused matmul and all-reduce
  // A310P: npu_mm_all_reduce_base: refused: ascend310p has no fused matmul and all-reduce
  // CPU: npu_mm_all_reduce_base: refused: cpu has no fused matmul and all-reduce
  %r = npu.matmul_all_reduce(%x, %x, group_name="0") : !torch.tensor<[4, 4], f16>
  func.return
}

// A2 and A3 have a W8A8 matmul. The CPU is not asked.
func.func @int8_matmul(%x: !torch.tensor<[4, 4], i8>) {
  // CHECK: :[[# @LINE + 5]]:3: npu.int8_matmul
  // A2: npu_quant_matmul: chosen
  // A3: npu_quant_matmul: chosen
  // A950: npu_quant_matmul: refused: ascend950 has no int8 matmul for plain weights
  // A310P: npu_quant_matmul: refused: ascend310p has no int8 matmul for plain weights
  %r = npu.int8_matmul(%x, %x, dtype=i32) : !torch.tensor<[4, 4], i32>
  func.return
}

// All but the 950 have a weight-only matmul. The CPU is not asked.
func.func @weight_only_matmul(%x: !torch.tensor<[4, 64], f16>,
    %weight: !torch.tensor<[64, 8], i8>, %scale: !torch.tensor<[1, 8], f16>) {
  // CHECK: :[[# @LINE + 5]]:3: npu.weight_only_matmul
  // A2: npu_weight_quant_batchmatmul: chosen
  // A3: npu_weight_quant_batchmatmul: chosen
  // A950: npu_weight_quant_batchmatmul: refused: ascend950 has no documented weight-only matmul
  // A310P: npu_weight_quant_batchmatmul: chosen
  %r = npu.weight_only_matmul(%x, %weight, %scale) : !half
  func.return
}

// A2 and A3 have the gate of a mixture of experts.
func.func @softmax_gate(%logits: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.softmax_gate
  // A2: npu_moe_gating_top_k_softmax: chosen
  // A3: npu_moe_gating_top_k_softmax: chosen
  // A950: npu_moe_gating_top_k_softmax: refused: ascend950 has no operators for experts
  // A310P: npu_moe_gating_top_k_softmax: refused: ascend310p has no operators for experts
  // CPU: npu_moe_gating_top_k_softmax: refused: cpu has no operators for experts
  %r:2 = npu.softmax_gate(%logits, k=1) : !statistic, !torch.tensor<[4, 1], i32>
  func.return
}

// They also have the weighted sum of the experts' rows.
func.func @combine(%rows: !torch.tensor<[8, 16], f16>, %places: !torch.tensor<[8], i32>,
    %weights: !torch.tensor<[4, 2], f16>) {
  // CHECK: :[[# @LINE + 6]]:3: npu.combine
  // A2: npu_moe_token_unpermute: chosen
  // A3: npu_moe_token_unpermute: chosen
  // A950: npu_moe_token_unpermute: refused: ascend950 has no operators for experts
  // A310P: npu_moe_token_unpermute: refused: ascend310p has no operators for experts
  // CPU: npu_moe_token_unpermute: refused: cpu has no operators for experts
  %r = npu.combine(%rows, %places, %weights) : !x
  func.return
}

// Where a series lacks the operator, that is the reason given, whatever else is wrong.
func.func @first_reason(%q: !q) {
  // CHECK: :[[# @LINE + 3]]:3: npu.attention
  // A2: npu_fusion_attention: refused: it takes no lengths for a cache
  // A310P: npu_fusion_attention: refused: ascend310p has no fusion attention
  %r = npu.attention(%q, %q, %q, scale=0.5, cached=true) : !q
  func.return
}
