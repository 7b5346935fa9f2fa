// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// It has no f32 form.
// CHECK: npu_lightning_indexer: refused: it takes f16 or bf16, not f32
func.func @f32(
    %q: !torch.tensor<[2, 1, 4, 128], f32>,
    %keys: !torch.tensor<[2, 32, 128], f32>,
    %weights: !torch.tensor<[2, 1, 4], f32>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// The keys are wider than the query.
// CHECK: npu_lightning_indexer: refused: query and keys differ in dtype
func.func @wide_keys(
    %q: !torch.tensor<[2, 1, 4, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f32>,
    %weights: !torch.tensor<[2, 1, 4], f16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// The weights are of the other half type.
// CHECK: npu_lightning_indexer: refused: the weights have a third dtype
func.func @other_weights(
    %q: !torch.tensor<[2, 1, 4, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f16>,
    %weights: !torch.tensor<[2, 1, 4], bf16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// The heads are shallow.
// CHECK: npu_lightning_indexer: refused: the depth is not 128
func.func @shallow(
    %q: !torch.tensor<[2, 1, 4, 64], f16>,
    %keys: !torch.tensor<[2, 32, 64], f16>,
    %weights: !torch.tensor<[2, 1, 4], f16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// There are too many heads.
// CHECK: npu_lightning_indexer: refused: it takes 1 to 64 heads
func.func @many_heads(
    %q: !torch.tensor<[2, 1, 65, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f16>,
    %weights: !torch.tensor<[2, 1, 65], f16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 8], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=8) : !torch.tensor<[2, 1, 8], i32>
  func.return %r : !torch.tensor<[2, 1, 8], i32>
}

// Above 2048 it counts in steps of 1024.
// CHECK: npu_lightning_indexer: refused: it cannot pick 2049 keys
func.func @odd_count(
    %q: !torch.tensor<[2, 1, 4, 128], f16>,
    %keys: !torch.tensor<[2, 32, 128], f16>,
    %weights: !torch.tensor<[2, 1, 4], f16>,
    %ends: !torch.tensor<[2, 1], i32>,
    %slots: !torch.tensor<[2, 33], i32>
) -> !torch.tensor<[2, 1, 2049], i32> {
  %r = npu.pick_keys(%q, %keys, %weights, %ends, %slots, count=2049) : !torch.tensor<[2, 1, 2049], i32>
  func.return %r : !torch.tensor<[2, 1, 2049], i32>
}
