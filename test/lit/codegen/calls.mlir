// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// Static sizes need no guard, and an argument at its default is left out.
// CHECK-LABEL: def load(
// CHECK-NOT:   {{if }}
// CHECK:       (p, q) = torch_npu.npu_grouped_matmul(
// CHECK-NOT:   {{bias|split_item}}
// CHECK:       group_type=-1
!x = !torch.tensor<[8, 8], f16>
func.func @main(%x: !x) -> (!x, !x) {
  %p, %q = npu.grouped_matmul([%x, %x], [%x, %x]) : !x, !x
  func.return %p, %q : !x, !x
}

// -----

// The vendor takes no empty batch, so a guard chooses ATen's calls. A bias is widened at load.
// CHECK-LABEL: def npu_grouped_matmul_fallback(
// CHECK:       addmm
// CHECK:       def load(
// CHECK:       [[WIDE:\w+]] = aten._to_copy.default(b, dtype=torch.float32)
// CHECK:       [[BIAS:\w+]] = base_format([[WIDE]])
// CHECK:       def forward(x):
// CHECK:       if (0 < batch):
// CHECK-NEXT:  (p, q) = torch_npu.npu_grouped_matmul(
// CHECK:       bias={{\[}}[[BIAS]], [[BIAS]]],
// CHECK:       else:
// CHECK-NEXT:  (p, q) = npu_grouped_matmul_fallback(
!x = !torch.tensor<[batch, 8], bf16>
!w = !torch.tensor<[8, 8], bf16>
!b = !torch.tensor<[8], bf16>
func.func @main(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> (!x, !x) {
  %p, %q = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !x, !x
  func.return %p, %q : !x, !x
}

// -----

// A quantised matmul falls back only for no rows, so its fallback raises for any.
// CHECK-LABEL: def npu_quant_matmul_fallback(device, batch, x1, x2, scale, pertoken_scale):
// CHECK-NEXT:  {{^ *}}[[EMPTY:\w+]] = {{.*}}new_empty{{.*}}[0, 64], dtype=torch.float16
// CHECK-NEXT:  = [[EMPTY]].reshape([batch, 64])
// CHECK-LABEL: def load(
// CHECK:       if (0 < batch):
// CHECK-NEXT:  r = torch_npu.npu_quant_matmul(
// CHECK:       else:
// CHECK-NEXT:  r = npu_quant_matmul_fallback(
// CHECK-NEXT:  device, batch,
!x = !torch.tensor<[batch, 64], i8>
!w = !torch.tensor<[64, 64], i8>
!scale = !torch.tensor<[64], f32>
!y = !torch.tensor<[batch, 64], f16>
func.func @main(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %scale: !scale {torch.weight = #torch.literal<"scale">}) -> !y {
  %r = npu.int8_matmul(%x, %w, scale=%scale, dtype=f16) : !y
  func.return %r : !y
}

// -----

// A write to a dense copy would be lost, so strided caches take the fallback.
// CHECK-LABEL: def load(
// CHECK:       read_on_host(slots, {{\[}}[4, 0, 1024]], [])
// CHECK:       [[K:\w+]] = keys.reshape(
// CHECK-NEXT:  {{^ *}}[[V:\w+]] = values.reshape(
// CHECK:       if [[K]].is_contiguous() and [[V]].is_contiguous():
// CHECK-NEXT:  torch_npu.npu_scatter_pa_kv_cache(
// CHECK-NEXT:  {{\w+}}_base, {{\w+}}_base, [[K]], [[V]],
!cache = !torch.tensor<[1024, 8, 128], f16>
!new = !torch.tensor<[4, 8, 128], f16>
func.func @main(%keys: !cache {torch.weight = #torch.literal<"keys">}, %values: !cache {torch.weight = #torch.literal<"values">}, %k: !new, %v: !new, %slots: !torch.tensor<[4], i64>) {
  %0, %1 = npu.cache_write([%keys, %values], [%k, %v], [%slots], axes=[0]) : !cache, !cache
  func.return
}

// -----

// A call with no tensor is printed as it is, for torch_npu to refuse.
// CHECK-LABEL: def load(
// CHECK:       r = torch_npu.npu_fast_gelu(2)
!x = !torch.tensor<[8, 8], f32>
func.func @main() -> !x {
  %r = torch.npu.npu_fast_gelu(2) : !x
  func.return %r : !x
}
