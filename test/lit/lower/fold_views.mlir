// RUN: ascir-opt %s --fold-views --dce | filecheck %s

!x = !torch.tensor<[2, 4, 8], f16>
!t = !torch.tensor<[4, 2, 8], f16>
!rows = !torch.tensor<[8, 8], f16>
!b = !torch.tensor<[8], f16>

// A linear of rank 3 runs on a matrix, with its weight transposed at load.
// CHECK-LABEL: func.func @linear(
// CHECK-DAG:     %[[ROWS:.*]] = torch.aten.reshape(%x, [8, 8])
// CHECK-DAG:     %[[W:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK:         %[[FLAT:.*]] = torch.aten.addmm(%b, %[[ROWS]], %[[W]])
// CHECK-NEXT:    %[[R:.*]] = torch.aten.reshape(%[[FLAT]], [2, 4, 8])
// CHECK-NEXT:    func.return %[[R]]
func.func @linear(%x: !x, %w: !rows {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.aten.linear(%x, %w, %b) : !x
  func.return %r : !x
}

// What treats all rows alike follows the matmul, so no view is left between two of them.
// CHECK-LABEL: func.func @rowwise_between_matmuls(
// CHECK-NEXT:    %[[ROWS:.*]] = torch.aten.reshape(%x, [8, 8])
// CHECK-NEXT:    %[[FIRST:.*]] = torch.aten.mm(%[[ROWS]], %w)
// CHECK-NEXT:    %[[SUM:.*]] = torch.aten.add.Tensor(%b, %[[FIRST]])
// CHECK-NEXT:    %[[NORMED:.*]] = torch.aten.layer_norm(%[[SUM]], [8])
// CHECK-NEXT:    %[[HIDDEN:.*]] = torch.npu.npu_fast_gelu(%[[NORMED]])
// CHECK-NEXT:    %[[SECOND:.*]] = torch.aten.mm(%[[HIDDEN]], %w)
// CHECK-NEXT:    torch.aten.reshape(%[[SECOND]], [2, 4, 8])
func.func @rowwise_between_matmuls(%x: !x, %w: !rows {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> !x {
  %first = torch.aten.matmul(%x, %w) : !x
  %sum = torch.aten.add.Tensor(%b, %first) : !x
  %normed = torch.aten.layer_norm(%sum, [8]) : !x
  %hidden = torch.npu.npu_fast_gelu(%normed) : !x
  %r = torch.aten.matmul(%hidden, %w) : !x
  func.return %r : !x
}

// Views that undo each other go.
// CHECK-LABEL: func.func @inverse_views(
// CHECK-NEXT:    torch.aten.exp(%x)
func.func @inverse_views(%x: !x) -> !x {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !t
  %back = torch.aten.permute(%turned, [1, 0, 2]) : !x
  %flat = torch.aten.reshape(%back, [8, 8]) : !rows
  %again = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %r = torch.aten.exp(%again) : !x
  func.return %r : !x
}

// For one token, heads and length trade places without moving an element.
// CHECK-LABEL: func.func @permute_of_one_token(
// CHECK-NEXT:    %[[FLAT:.*]] = torch.aten.reshape(%x, [1, 32])
// CHECK-NEXT:    torch.aten.exp(%[[FLAT]])
func.func @permute_of_one_token(%x: !torch.tensor<[4, 1, 8], f16>) -> !torch.tensor<[1, 32], f16> {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !torch.tensor<[1, 4, 8], f16>
  %flat = torch.aten.reshape(%turned, [1, 32]) : !torch.tensor<[1, 32], f16>
  %r = torch.aten.exp(%flat) : !torch.tensor<[1, 32], f16>
  func.return %r : !torch.tensor<[1, 32], f16>
}

// A matmul's result is contiguous already.
// CHECK-LABEL: func.func @needless_copy(
// CHECK-NEXT:    %[[PRODUCT:.*]] = torch.aten.mm(
// CHECK-NEXT:    torch.aten.exp(%[[PRODUCT]])
func.func @needless_copy(%x: !rows) -> !rows {
  %product = torch.aten.mm(%x, %x) : !rows
  %dense = torch.aten.contiguous(%product) : !rows
  %r = torch.aten.exp(%dense) : !rows
  func.return %r : !rows
}

// The vendor need not write a sum that nothing reads.
// CHECK-LABEL: func.func @unused_sum(
// CHECK-NEXT:    torch.npu.npu_add_layer_norm(%x, %x, %b, %b) :
func.func @unused_sum(%x: !rows, %b: !b) -> !rows {
  %r, %mean, %scale, %sum = torch.npu.npu_add_layer_norm(%x, %x, %b, %b, additional_output=true) : !rows, !torch.tensor<[8, 1], f32>, !torch.tensor<[8, 1], f32>, !rows
  func.return %r : !rows
}

// A kernel takes an address, which a reshape does not change.
// CHECK-LABEL: func.func @kernel_input(
// CHECK-NEXT:    kernel.launch(@{{\w+}}, [%x], strides={{\[}}[32, 8, 1], [8, 1]])
func.func @kernel_input(%x: !x) -> !rows {
  %flat = torch.aten.reshape(%x, [8, 8]) : !rows
  %r = kernel.launch(@kernel_input_kernel, [%flat], strides=[[8, 1], [8, 1]]) : !rows
  func.return %r : !rows
}
kernel.func(@kernel_input_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// A kernel's result is allocated in the shape and with the strides that its user wants.
// CHECK-LABEL: func.func @kernel_output(
// CHECK-NEXT:    %[[R:.*]] = kernel.launch(@{{\w+}}, [%x], strides={{\[}}[8, 1], [8, 32, 1]])
// CHECK-SAME:    : !torch.tensor<[4, 2, 8], f16>
// CHECK-NEXT:    torch.aten.cumsum(%[[R]], 0)
func.func @kernel_output(%x: !rows) -> !t {
  %copy = kernel.launch(@kernel_output_kernel, [%x], strides=[[8, 1], [8, 1]]) : !rows
  %split = torch.aten.reshape(%copy, [2, 4, 8]) : !x
  %turned = torch.aten.permute(%split, [1, 0, 2]) : !t
  %r = torch.aten.cumsum(%turned, 0) : !t
  func.return %r : !t
}
kernel.func(@kernel_output_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// A kernel's result has known strides too, and so has the vendor's.
// CHECK-LABEL: func.func @copies_of_new_results(
// CHECK:         %[[HIDDEN:.*]] = torch.npu.npu_fast_gelu(%copy)
// CHECK-NEXT:    torch.aten.exp(%[[HIDDEN]])
func.func @copies_of_new_results(%x: !rows) -> !rows {
  %copy = kernel.launch(@copies_of_new_results_kernel, [%x], strides=[[8, 1], [8, 1]]) : !rows
  %first = torch.aten.contiguous(%copy) : !rows
  %hidden = torch.npu.npu_fast_gelu(%first) : !rows
  %second = torch.aten.contiguous(%hidden) : !rows
  %r = torch.aten.exp(%second) : !rows
  func.return %r : !rows
}
kernel.func(@copies_of_new_results_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}
