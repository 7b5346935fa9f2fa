// RUN: ascir-opt %s --expand-npu | filecheck %s

// The ranks that the operator gives are looked up in the slots.
// CHECK-LABEL: func.func @step(
// CHECK:         npu_lightning_indexer({{.*}}, actual_seq_lengths_key=%{{\w+}}, sparse_count=8, sparse_mode=0)
// CHECK:         torch.aten.index.Tensor(%slots,
func.func @step(
    %q: !torch.tensor<[2, 1, 4, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f16>,
    %weights: !torch.tensor<[2, 1, 4], f16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// Each query is a sequence, and a block table lets them share their keys.
// CHECK-LABEL: func.func @prompt(
// CHECK:         torch.aten.reshape(%keys, [4, 16, 128])
// CHECK:         npu_lightning_indexer({{.*}}, layout_key="PA_BSND", {{.*}} : !torch.tensor<[6, 1, 1, 8], i32>
func.func @prompt(
    %q: !torch.tensor<[2, 3, 4, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f16>,
    %weights: !torch.tensor<[2, 3, 4], f16>,
    %ends: !torch.tensor<[2, 3], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 3, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 3, 8], i32>
  func.return %r : !torch.tensor<[2, 3, 8], i32>
}

// Keys that fill no whole blocks are padded.
// CHECK-LABEL: func.func @partial_block(
// CHECK:         torch.aten.cat({{.*}} : !torch.tensor<[2, 128, 128], f16>
// CHECK:         npu_lightning_indexer(
func.func @partial_block(
    %q: !torch.tensor<[2, 3, 4, 128], f16>,
    %keys: !torch.tensor<[2, 20, 128], f16>,
    %weights: !torch.tensor<[2, 3, 4], f16>,
    %ends: !torch.tensor<[2, 3], i32>,
    %slots: !torch.tensor<[2, 21], i32>
) -> !torch.tensor<[2, 3, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 3, 8], i32>
  func.return %r : !torch.tensor<[2, 3, 8], i32>
}
