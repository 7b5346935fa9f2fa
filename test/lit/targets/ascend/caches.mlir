// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!cache = !torch.tensor<[32, 2, 8], f16>
!rows = !torch.tensor<[4, 2, 8], f16>

// The slots are viewed as blocks. A bad slot becomes -1, which the operator skips, and then raises.
// CHECK-LABEL: @keys_and_values(
// CHECK-DAG: %[[KEYS:.*]] = torch.aten.reshape(%keys, [2, 16, 2, 8])
// CHECK-DAG: %[[VALUES:.*]] = torch.aten.reshape(%values, [2, 16, 2, 8])
// CHECK-DAG: %[[SLOTS:.*]] = npu.checked_index(%slots, 0, 32, i32, skips=true)
// CHECK-DAG: %[[K:.*]] = torch.aten.contiguous(%k)
// CHECK-DAG: %[[V:.*]] = torch.aten.contiguous(%v)
// CHECK: torch.npu.npu_scatter_pa_kv_cache(%[[K]], %[[V]], %[[KEYS]], %[[VALUES]], %[[SLOTS]],
// CHECK-SAME: cache_mode="Norm")
func.func @keys_and_values(%keys: !cache, %values: !cache, %k: !rows, %v: !rows,
    %slots: !torch.tensor<[4], i64>) -> (!cache, !cache) {
  %a, %b = npu.cache_write([%keys, %values], [%k, %v], [%slots], axes=[0]) : !cache, !cache
  func.return %a, %b : !cache, !cache
}
