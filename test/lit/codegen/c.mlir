// RUN: ascir-opt %s --split-input-file --emit=python --target=cpu | filecheck %s

// Each reduction is a vectorised pass over the row. Threads start only for enough work.
// CHECK-LABEL: """Compiled by ascir
// CHECK-NOT:   triton
// CHECK:       load_c_library(
// CHECK:       #pragma omp simd reduction(max:
// CHECK:       double {{\w+}} = 0.0;
// CHECK:       #pragma omp simd reduction(+:
// CHECK:       if (threads == 1)
// CHECK:       #pragma omp parallel for num_threads(threads)
// CHECK:       [[KERNEL:\w+]] = library.kernel(
// CHECK:       [[KERNEL]](
// CHECK-NEXT:  .data_ptr(), r.data_ptr(),
// CHECK-NEXT:  min(torch.get_num_threads(), 65534 * (199999 < ({{[0-9]+}} * batch)) + 1),
!x = !torch.tensor<[batch, 64], f16>
func.func @main(%x: !x, %w: !torch.tensor<[64], f16>) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, %w) : !x
  %r = torch.aten.softmax.int(%scaled, 1) : !x
  func.return %r : !x
}

// -----

// Like segments are one loop over a table of offsets.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       for (int64_t [[ENTRY:\w+]] = 0; [[ENTRY]] < 3; [[ENTRY]]++)
// CHECK-NEXT:  {{^ *}}const int64_t [[PLACE:\w+]] = [[ENTRY]] * 2;
// CHECK-NEXT:  = table0{{\[}}[[PLACE]]];
// CHECK:       __builtin_prefetch(
// CHECK:       numbers_on(device, (40, 0, 3, 8, 17, 16))
!y = !torch.tensor<[batch, 24], f16>
func.func @main(%x: !torch.tensor<[batch, 64], f16>, %m: !torch.tensor<[batch, 1], bool>) -> !y {
  %r = npu.multi_slice_concat([%x], [%m], source_indices=[0, 0, 0], offsets=[40, 3, 17], widths=[8, 8, 8], mask_indices=[0, 0, 0]) : !y
  func.return %r : !y
}

// -----

// A bad id ends the kernel, whose caller raises.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       if ([[ID:\w+]] < 0 || [[ID]] >= 20) return 1;
// CHECK:       library.kernel({{.*}}, looks_up=True)
// CHECK-NOT:   read_on_host
!x = !torch.tensor<[4, 8], f32>
func.func @main(%table: !torch.tensor<[20, 8], f32>, %ids: !torch.tensor<[4], i64>) -> !x {
  %rows = torch.aten.embedding(%table, %ids) : !x
  %r = torch.aten.exp(%rows) : !x
  func.return %r : !x
}

// -----

// Kernels that differ only in the name of a size are built once.
// CHECK-LABEL: """Compiled by ascir
// CHECK:       [[KERNEL:\w+]] = library.kernel(
// CHECK-NOT:   library.kernel(
// CHECK:       def forward(x, y):
// CHECK-COUNT-2: [[KERNEL]](
!x = !torch.tensor<[n, 8], f32>
!y = !torch.tensor<[m, 8], f32>
func.func @main(%x: !x, %y: !y) -> (!x, !y) {
  %negated = torch.aten.neg(%x) : !x
  %r = torch.aten.exp(%negated) : !x
  %other = torch.aten.neg(%y) : !y
  %s = torch.aten.exp(%other) : !y
  func.return %r, %s : !x, !y
}

// -----

// A weight is packed at load.
// CHECK-LABEL: """Compiled by ascir
// CHECK-NOT:   load_c_library
// CHECK:       [[PACKED:\w+]] = packed_linear(w, None, "relu", 4, True)
// CHECK:       def forward(x):
// CHECK:       r = [[PACKED]](x)
!x = !torch.tensor<[4, 128], f32>
func.func @main(%x: !x, %w: !torch.tensor<[128, 128], f32> {torch.weight = #torch.literal<"w">}) -> !x {
  %product = torch.aten.linear(%x, %w) : !x
  %r = torch.aten.relu(%product) : !x
  func.return %r : !x
}
