// RUN: ascir-opt %s --expand-loop-kernels --lower-kernels --check-indices | filecheck %s
// RUN: ascir-opt %s --expand-loop-kernels --lower-kernels --check-indices --check-indices | filecheck %s
// RUN: not ascir-opt %s --expand-loop-kernels --check-indices --target=cpu 2>&1 | filecheck %s --check-prefix=CPU
// CPU: a launch with flags was made for another target, since no kernel on cpu sets them

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>

// Each program of a kernel flags a bad id.
// CHECK-LABEL: func.func @lookup(
// CHECK-NEXT:    %{{\w+}}, %flags = kernel.launch({{.*}}, flags=true,
// CHECK-SAME:      : !torch.tensor<[4, 16], f32>, !torch.tensor<[4], i64>
// CHECK-NEXT:    npu.check_flags(%flags)
// CHECK-NEXT:    torch.aten.cumsum(
func.func @lookup(%table: !table, %ids: !ids) -> !rows {
  %rows = kernel.launch(@lookup_kernel, [%ids, %table], strides=[[1], [16, 1], [16, 1]]) : !rows
  %r = torch.aten.cumsum(%rows, 0) : !rows
  func.return %r : !rows
}
kernel.func(@lookup_kernel) {
^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
    kernel.store(%row, %to, strides=[16, 1])
  }
}

// Embedding bags have flags of their own.
// CHECK-LABEL: func.func @bags(
// CHECK:         %{{\w+}}, %flags = kernel.launch(
// CHECK-NEXT:    npu.check_flags(%flags)
// CHECK-NEXT:    func.return
func.func @bags(%table: !table, %ids: !ids) -> !rows {
  %r, %flags = npu.embedding_bags([%table], %ids, pooling="none", layout=[[1, -1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0]]) : !rows, !torch.tensor<[40], i64>
  func.return %r : !rows
}

// The indices of a kernel's write are checked.
// CHECK-LABEL: func.func @indexed_write(
// CHECK-NEXT:    npu.check_range(%ids, -20, 20)
// CHECK-NEXT:    kernel.launch(
func.func @indexed_write(%state: !table {torch.weight = #torch.literal<"state">}, %new: !rows, %ids: !ids) {
  %written = kernel.launch(@indexed_write_kernel, [%new, %ids], into=[%state], strides=[[16, 1], [1], [16, 1]]) : !table
  func.return
}
kernel.func(@indexed_write_kernel) {
^entry(%from: !kernel.buffer<f32>, %index: !kernel.buffer<i64>, %to: !kernel.buffer<f32>):
  kernel.segment(rows=[4], width=16, tile=[1, 16]) {
    %row = kernel.load(%from, strides=[16, 1]) : !kernel.row<16, f32>
    %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
    kernel.store(%row, %to, strides=[0, 1], indices=[%id], picks=[[16, -20, 20]])
  }
}

// A slot that a write would skip must raise before that write.
// CHECK-LABEL: func.func @converted_indices(
// CHECK-NEXT:    npu.check_range(%ids, 0, 20)
// CHECK-NEXT:    npu.checked_index(
// CHECK-NEXT:    npu.check_range(%ids, 0, 8, blocking=true)
// CHECK-NEXT:    npu.checked_index(
func.func @converted_indices(%ids: !ids) {
  %index = npu.checked_index(%ids, 0, 20, i64) : !ids
  %slots = npu.checked_index(%ids, 0, 8, i64, skips=true) : !ids
  func.return
}
