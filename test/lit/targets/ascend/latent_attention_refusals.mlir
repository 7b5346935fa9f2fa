// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// It has no f32 form.
// CHECK: npu_sparse_flash_attention: refused: it takes f16 or bf16, not f32
func.func @f32(
    %q: !torch.tensor<[2, 1, 4, 512], f32>,
    %latent: !torch.tensor<[2, 32, 512], f32>,
    %q_rope: !torch.tensor<[2, 1, 4, 64], f32>,
    %k_rope: !torch.tensor<[2, 32, 64], f32>,
    %picks: !torch.tensor<[2, 1, 8], i32>
) -> !torch.tensor<[2, 1, 4, 512], f32> {
  %r = npu.sparse_attention(%q, %latent, %q_rope, %k_rope, %picks, scale=0.5) : !torch.tensor<[2, 1, 4, 512], f32>
  func.return %r : !torch.tensor<[2, 1, 4, 512], f32>
}

// There is no rotary part.
// CHECK: npu_sparse_flash_attention: refused: it takes a latent of 512 + 64 only
func.func @no_rope(
    %q: !torch.tensor<[2, 1, 4, 512], f16>,
    %latent: !torch.tensor<[2, 32, 512], f16>,
    %picks: !torch.tensor<[2, 1, 8], i32>
) -> !torch.tensor<[2, 1, 4, 512], f16> {
  %r = npu.sparse_attention(%q, %latent, none, none, %picks, scale=0.5) : !torch.tensor<[2, 1, 4, 512], f16>
  func.return %r : !torch.tensor<[2, 1, 4, 512], f16>
}

// There are too many heads.
// CHECK: npu_sparse_flash_attention: refused: there are 129 heads, not 1 to 128
func.func @many_heads(
    %q: !torch.tensor<[2, 1, 129, 512], f16>,
    %latent: !torch.tensor<[2, 32, 512], f16>,
    %q_rope: !torch.tensor<[2, 1, 129, 64], f16>,
    %k_rope: !torch.tensor<[2, 32, 64], f16>,
    %picks: !torch.tensor<[2, 1, 8], i32>
) -> !torch.tensor<[2, 1, 129, 512], f16> {
  %r = npu.sparse_attention(%q, %latent, %q_rope, %k_rope, %picks, scale=0.5) : !torch.tensor<[2, 1, 129, 512], f16>
  func.return %r : !torch.tensor<[2, 1, 129, 512], f16>
}

// The matrices are too wide.
// CHECK: npu_transpose_batchmatmul: refused: a size of the weight is not a constant from 1 to 65535
func.func @wide(
    %x: !torch.tensor<[2, 4, 16], f16>,
    %w: !torch.tensor<[4, 16, 65536], f16>
) -> !torch.tensor<[2, 4, 65536], f16> {
  %r = npu.head_matmul(%x, %w) : !torch.tensor<[2, 4, 65536], f16>
  func.return %r : !torch.tensor<[2, 4, 65536], f16>
}

// The matrices are not aligned.
// CHECK: npu_transpose_batchmatmul: refused: the matrices are not in sixteens
func.func @unaligned(
    %x: !torch.tensor<[2, 4, 16], f16>,
    %w: !torch.tensor<[4, 16, 24], f16>
) -> !torch.tensor<[2, 4, 24], f16> {
  %r = npu.head_matmul(%x, %w) : !torch.tensor<[2, 4, 24], f16>
  func.return %r : !torch.tensor<[2, 4, 24], f16>
}
