// RUN: ascir-opt %s --expand-npu | filecheck %s --check-prefixes=CHECK,KEPT
// RUN: ascir-opt %s --expand-npu="keep-kernels=false" | filecheck %s --check-prefixes=CHECK,ALL
// RUN: ascir-opt %s --expand-npu --no-kernels | filecheck %s --check-prefixes=CHECK,ALL

!x = !torch.tensor<[4, 64], f16>
!w = !torch.tensor<[64], f16>
!cache = !torch.tensor<[1024, 8, 128], f16>
!new = !torch.tensor<[4, 8, 128], f16>

// No kernel can run a matmul, so it always becomes the vendor's call.
// CHECK-LABEL: func.func @only_the_vendor(
// CHECK:         %[[P:\w+]], %[[Q:\w+]] = torch.npu.npu_grouped_matmul(
// CHECK-NEXT:    func.return %[[P]], %[[Q]]
func.func @only_the_vendor(%x: !x, %w: !torch.tensor<[64, 64], f16>) -> (!x, !x) {
  %p, %q = npu.grouped_matmul([%x, %x], [%w, %w]) : !x, !x
  func.return %p, %q : !x, !x
}

// A norm waits for fuse-kernels. If it is still there afterwards, the vendor runs it.
// CHECK-LABEL: func.func @kernel_or_vendor(
// KEPT-NEXT:     %[[R:.*]] = npu.rms_norm(%x,
// ALL:           %[[R:\w+]], %{{\w+}} = torch.npu.npu_rms_norm({{.*}}, epsilon=0.1)
// CHECK-NEXT:    func.return %[[R]]
func.func @kernel_or_vendor(%x: !x, %w: !w) -> !x {
  %r = npu.rms_norm(%x, %w, eps=0.1, dtype=f16) : !x
  func.return %r : !x
}

// Without a vendor's operator, the last resort is ATen.
// CHECK-LABEL: func.func @kernel_or_aten(
// KEPT-NEXT:     npu.multi_slice_concat(
// ALL-NEXT:      %[[A:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=40, end=48)
// ALL-NEXT:      %[[B:.*]] = torch.aten.slice.Tensor(%x, dim=1, start=3, end=11)
// ALL-NEXT:      torch.aten.cat([%[[A]], %[[B]]], dim=1)
func.func @kernel_or_aten(%x: !x) -> !torch.tensor<[4, 16], f16> {
  %r = npu.multi_slice_concat([%x], [], source_indices=[0, 0], offsets=[40, 3], widths=[8, 8], mask_indices=[-1, -1]) : !torch.tensor<[4, 16], f16>
  func.return %r : !torch.tensor<[4, 16], f16>
}

// A paged write does not wait for a kernel, which would read each slot as a scalar.
// CHECK-LABEL: func.func @paged_write(
// CHECK:         %[[SLOTS:.*]] = npu.checked_index(%slots, 0, 1024, i32, skips=true)
// CHECK:         torch.npu.npu_scatter_pa_kv_cache({{.*}}, %[[SLOTS]],
// CHECK-NOT:     npu.cache_write
func.func @paged_write(%keys: !cache {torch.weight = #torch.literal<"keys">}, %values: !cache {torch.weight = #torch.literal<"values">}, %k: !new, %v: !new, %slots: !torch.tensor<[4], i64>) {
  %0, %1 = npu.cache_write([%keys, %values], [%k, %v], [%slots], axes=[0]) : !cache, !cache
  func.return
}

// Any other write of a cache does.
// CHECK-LABEL: func.func @write_by_position(
// KEPT-NEXT:     npu.cache_write(
// ALL-NOT:       npu.cache_write
// CHECK:         func.return
func.func @write_by_position(%keys: !torch.tensor<[2, 8, 512, 128], f16> {torch.weight = #torch.literal<"keys">}, %k: !torch.tensor<[4, 2, 8, 128], f16>, %places: !torch.tensor<[4], i64>) {
  %written = npu.cache_write([%keys], [%k], [%places], axes=[2]) : !torch.tensor<[2, 8, 512, 128], f16>
  func.return
}
