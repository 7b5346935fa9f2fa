// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

!keys = !torch.tensor<[2, 8, 128, 64], f16>

// The tier decides first, and then the shapes.
func.func @prefill(%q: !keys, %k: !keys) {
  // CHECK: :[[# @LINE + 4]]:3: npu.attention
  // CHECK-NEXT: npu_fusion_attention: chosen (vendor)
  // CHECK-NEXT: npu_fused_infer_attention_score: lost: less suited to these shapes
  // CHECK-NEXT: aten_attention: lost: a lower tier (decomposition)
  %r = npu.attention(%q, %k, %k, scale=0.125) : !keys
  func.return
}

// A specialist wins where the shapes suit it.
func.func @decode(%q: !torch.tensor<[2, 8, 1, 64], f16>, %k: !keys) {
  // CHECK: :[[# @LINE + 3]]:3: npu.attention
  // CHECK-NEXT: npu_fused_infer_attention_score: chosen (vendor)
  // CHECK-NEXT: npu_fusion_attention: lost: less suited to these shapes
  %r = npu.attention(%q, %k, %k, scale=0.125) : !torch.tensor<[2, 8, 1, 64], f16>
  func.return
}

// Where a size is symbolic, it does not know that they do.
func.func @symbolic(%q: !torch.tensor<[2, 8, n, 64], f16>, %k: !keys) {
  // CHECK: :[[# @LINE + 3]]:3: npu.attention
  // CHECK-NEXT: npu_fusion_attention: chosen (vendor)
  // CHECK-NEXT: npu_fused_infer_attention_score: lost: sizes are symbolic
  %r = npu.attention(%q, %k, %k, scale=0.125) : !torch.tensor<[2, 8, n, 64], f16>
  func.return
}

// Outside the vendor's contract, an operation's own formula is next, and then its ATen form.
func.func @no_vendor_operator(%x: !torch.tensor<[16], f16>) {
  // CHECK: :[[# @LINE + 4]]:3: npu.rms_norm
  // CHECK-NEXT: rms_norm_kernel: chosen (kernel)
  // CHECK-NEXT: separate_operations: lost: a lower tier (decomposition)
  // CHECK-NEXT: npu_rms_norm: refused:
  %r = npu.rms_norm(%x, eps=0.1, dtype=f16) : !torch.tensor<[16], f16>
  func.return
}
