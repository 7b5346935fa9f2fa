// RUN: ascir-opt %s --split-input-file --expand-npu=keep-kernels=false --hoist-to-load --guard-calls | filecheck %s

// The vendor takes no empty batch. Equal calls share one fallback, which has only ATen calls.
// CHECK-LABEL: func.func private @npu_swiglu_fallback(
// CHECK-NOT:     {{npu\.|func.func private}}
// CHECK:       func.func @sizes(
// CHECK:         %a = host.guarded([%[[X:\w+]]], fallback="npu_swiglu_fallback", sizes=[lt(0, batch)]) {
// CHECK-NEXT:      %[[A:.*]] = torch.npu.npu_swiglu(%[[X]])
// CHECK-NEXT:      host.yield([%[[A]]])
// CHECK:         %b = host.guarded([%{{\w+}}], fallback="npu_swiglu_fallback",
!x = !torch.tensor<[batch, 64], f16>
!y = !torch.tensor<[batch, 32], f16>
func.func @sizes(%x: !x, %y: !x) -> (!y, !y) {
  %a = torch.npu.npu_swiglu(%x) attributes {torch.guards = #torch.literal<[lt(0, batch)]>} : !y
  %b = torch.npu.npu_swiglu(%y) attributes {torch.guards = #torch.literal<[lt(0, batch)]>} : !y
  func.return %a, %b : !y, !y
}

// -----

// A write to a dense copy would be lost, so strided caches take the fallback, which writes them.
// CHECK-LABEL: func.func private @npu_scatter_pa_kv_cache_fallback(
// CHECK-COUNT-2: torch.aten.index_{{put|copy}}_
// CHECK:         host.guarded([%{{\w+}}, %{{\w+}}, %[[K:\w+]], %[[V:\w+]], %{{\w+}}], fallback="npu_scatter_pa_kv_cache_fallback", contiguous=[%[[K]], %[[V]]]) {
!cache = !torch.tensor<[1024, 8, 128], f16>
!new = !torch.tensor<[4, 8, 128], f16>
func.func @written(%keys: !cache {torch.weight = #torch.literal<"keys">}, %values: !cache {torch.weight = #torch.literal<"values">}, %k: !new, %v: !new, %slots: !torch.tensor<[4], i64>) {
  %0, %1 = npu.cache_write([%keys, %values], [%k, %v], [%slots], axes=[0]) : !cache, !cache
  func.return
}

// -----

// A call that is proved to be inside its contract needs no guard.
// CHECK-LABEL: func.func @proved(
// CHECK-NEXT:    host.forward() {
// CHECK-NEXT:      torch.npu.npu_swiglu(%x)
func.func @proved(%x: !torch.tensor<[4, 64], f16>) -> !torch.tensor<[4, 32], f16> {
  %r = torch.npu.npu_swiglu(%x) : !torch.tensor<[4, 32], f16>
  func.return %r : !torch.tensor<[4, 32], f16>
}
