// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!cache = !torch.tensor<[32, 2, 8], f16>
!rows = !torch.tensor<[4, 2, 8], f16>
!index = !torch.tensor<[4], i64>

// It has no f32 form.
func.func @f32(%keys: !cache, %values: !cache, %rows: !rows, %indices: !index,
    %keys_f32: !torch.tensor<[32, 2, 8], f32>, %values_f32: !torch.tensor<[32, 2, 8], f32>,
    %rows_f32: !torch.tensor<[4, 2, 8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: chosen
  %taken:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !cache, !cache
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: it takes f16 or bf16 or i8, not f32
  %refused:2 = npu.cache_write(
      [%keys_f32, %values_f32], [%rows_f32, %rows_f32], [%indices], axes=[0])
      : !torch.tensor<[32, 2, 8], f32>, !torch.tensor<[32, 2, 8], f32>
  func.return
}

// Keys are written without values.
func.func @one_cache(%keys: !cache, %rows: !rows, %indices: !index) {
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: it writes keys and values of one type together
  %refused = npu.cache_write([%keys], [%rows], [%indices], axes=[0]) : !cache
  func.return
}

// The heads and the depth are one axis.
func.func @merged_heads(%keys: !torch.tensor<[32, 16], f16>,
    %values: !torch.tensor<[32, 16], f16>, %rows: !torch.tensor<[4, 16], f16>, %indices: !index) {
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: the caches are not [slots, heads, depth]
  %refused:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[32, 16], f16>, !torch.tensor<[32, 16], f16>
  func.return
}

// The values' cache is every other slot of a larger tensor.
func.func @gaps(%keys: !cache, %values: !cache, %both: !torch.tensor<[64, 2, 8], f16>,
    %rows: !rows, %indices: !index) {
  %strided = torch.aten.slice.Tensor(%both, dim=0, step=2) : !cache
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: chosen
  %taken:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !cache, !cache
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: the caches have gaps
  %refused:2 = npu.cache_write([%keys, %strided], [%rows, %rows], [%indices], axes=[0])
      : !cache, !cache
  func.return
}

// Nothing says that there is a block.
func.func @no_slot(%keys: !torch.tensor<[16*blocks + 16, 2, 8], f16>,
    %values: !torch.tensor<[16*blocks + 16, 2, 8], f16>, %rows: !rows, %indices: !index,
    %keys_unproved: !torch.tensor<[16*blocks, 2, 8], f16>,
    %values_unproved: !torch.tensor<[16*blocks, 2, 8], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: chosen
  %taken:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[16*blocks + 16, 2, 8], f16>, !torch.tensor<[16*blocks + 16, 2, 8], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: the caches may be empty
  %refused:2 = npu.cache_write(
      [%keys_unproved, %values_unproved], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[16*blocks, 2, 8], f16>, !torch.tensor<[16*blocks, 2, 8], f16>
  func.return
}

// 24 slots cannot be cut into blocks.
func.func @partial_block(%keys: !torch.tensor<[16, 2, 8], f16>,
    %values: !torch.tensor<[16, 2, 8], f16>, %rows: !rows, %indices: !index,
    %keys_24: !torch.tensor<[24, 2, 8], f16>, %values_24: !torch.tensor<[24, 2, 8], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: chosen
  %taken:2 = npu.cache_write([%keys, %values], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[16, 2, 8], f16>, !torch.tensor<[16, 2, 8], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.cache_write
  // CHECK: npu_scatter_pa_kv_cache: refused: the slots are no multiple of 16
  %refused:2 = npu.cache_write([%keys_24, %values_24], [%rows, %rows], [%indices], axes=[0])
      : !torch.tensor<[24, 2, 8], f16>, !torch.tensor<[24, 2, 8], f16>
  func.return
}
