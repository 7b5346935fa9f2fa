// RUN: ascir-opt %s --expand-npu | filecheck %s

// The kept keys are listed first, and the lengths stay on the device.
// CHECK-LABEL: func.func @by_mask(
// CHECK:         torch.aten.sort({{.*}}, descending=true)
// CHECK:         %[[LENGTHS:.*]] = torch.aten.add.Tensor(%{{.*}}, 1) : !torch.tensor<[2], i32>
// CHECK:         npu_sparse_flash_attention({{.*}}, actual_seq_lengths_kv=%[[LENGTHS]], {{.*}}, sparse_mode=0, attention_mode=2)
func.func @by_mask(
    %q: !torch.tensor<[2, 1, 4, 512], f16>,
    %latent: !torch.tensor<[2, 32, 512], f16>,
    %q_rope: !torch.tensor<[2, 1, 4, 64], f16>,
    %k_rope: !torch.tensor<[2, 32, 64], f16>,
    %mask: !torch.tensor<[2, 1, 1, 32], bool>
) -> !torch.tensor<[2, 1, 4, 512], f16> {
  %r = npu.latent_attention(%q, %latent, %q_rope, %k_rope, %mask, scale=0.5) : !torch.tensor<[2, 1, 4, 512], f16>
  func.return %r : !torch.tensor<[2, 1, 4, 512], f16>
}

// The heads are padded to a power of two. Causal is the operator's default.
// CHECK-LABEL: func.func @padded_heads(
// CHECK:         npu_sparse_flash_attention({{.*}}, key_rope=%{{\w+}}, attention_mode=2) : !torch.tensor<[2, 1, 32, 512], f16>
// CHECK:         torch.aten.slice.Tensor(%{{.*}}, dim=2, start=0, end=20)
func.func @padded_heads(
    %q: !torch.tensor<[2, 1, 20, 512], f16>,
    %latent: !torch.tensor<[2, 32, 512], f16>,
    %q_rope: !torch.tensor<[2, 1, 20, 64], f16>,
    %k_rope: !torch.tensor<[2, 32, 64], f16>,
    %picks: !torch.tensor<[2, 1, 8], i32>
) -> !torch.tensor<[2, 1, 20, 512], f16> {
  %r = npu.sparse_attention(%q, %latent, %q_rope, %k_rope, %picks, scale=0.5, causal=true) : !torch.tensor<[2, 1, 20, 512], f16>
  func.return %r : !torch.tensor<[2, 1, 20, 512], f16>
}

// Other depths are ordinary attention with one key head, over the keys that are picked.
// CHECK-LABEL: func.func @other_depths(
// CHECK:         torch.aten.index.Tensor(%latent,
// CHECK:         torch.aten.cat({{.*}} : !torch.tensor<[2, 8, 288], f16>
// CHECK:         npu_fused_infer_attention_score(
func.func @other_depths(
    %q: !torch.tensor<[2, 1, 4, 256], f16>,
    %latent: !torch.tensor<[2, 32, 256], f16>,
    %q_rope: !torch.tensor<[2, 1, 4, 32], f16>,
    %k_rope: !torch.tensor<[2, 32, 32], f16>,
    %picks: !torch.tensor<[2, 1, 8], i32>
) -> !torch.tensor<[2, 1, 4, 256], f16> {
  %r = npu.sparse_attention(%q, %latent, %q_rope, %k_rope, %picks, scale=0.5) : !torch.tensor<[2, 1, 4, 256], f16>
  func.return %r : !torch.tensor<[2, 1, 4, 256], f16>
}

// The operator transposes rows below 65536 elements.
// CHECK-LABEL: func.func @short_rows(
// CHECK:         npu_transpose_batchmatmul(%x, %{{.*}}, perm_x1=[1, 0, 2], perm_y=[1, 0, 2])
func.func @short_rows(
    %x: !torch.tensor<[2, 64, 512], f16>,
    %w: !torch.tensor<[64, 512, 128], f16>
) -> !torch.tensor<[2, 64, 128], f16> {
  %r = npu.head_matmul(%x, %w) : !torch.tensor<[2, 64, 128], f16>
  func.return %r : !torch.tensor<[2, 64, 128], f16>
}

// Longer ones are given as a view.
// CHECK-LABEL: func.func @long_rows(
// CHECK:         %[[VIEW:.*]] = torch.aten.permute(%x, [1, 0, 2])
// CHECK:         npu_transpose_batchmatmul(%[[VIEW]], %{{.*}}, perm_x1=[0, 1, 2],
func.func @long_rows(
    %x: !torch.tensor<[2, 128, 512], f16>,
    %w: !torch.tensor<[128, 512, 128], f16>
) -> !torch.tensor<[2, 128, 128], f16> {
  %r = npu.head_matmul(%x, %w) : !torch.tensor<[2, 128, 128], f16>
  func.return %r : !torch.tensor<[2, 128, 128], f16>
}
