// RUN: ascir-opt %s --fold-views --verify-unchanged

!x = !torch.tensor<[2, 4, 8], f16>
!t = !torch.tensor<[4, 2, 8], f16>
!rows = !torch.tensor<[8, 8], f16>
!b = !torch.tensor<[8], f16>

// Its transpose would be one more call, each time.
func.func @variable_weight(%x: !x, %w: !rows) -> !x {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r : !x
}

// All of this runs once, at load.
func.func @constant_input(%x: !x {torch.weight = #torch.literal<"x">}, %w: !rows {torch.weight = #torch.literal<"w">}) -> !x {
  %r = torch.aten.linear(%x, %w) : !x
  func.return %r : !x
}

// The input is a matrix already.
func.func @matrix_input(%x: !rows, %w: !rows {torch.weight = #torch.literal<"w">}) -> !rows {
  %r = torch.aten.linear(%x, %w) : !rows
  func.return %r : !rows
}

// Each sample has its own weight.
func.func @batch_of_weights(%x: !x, %w: !torch.tensor<[2, 8, 8], f16> {torch.weight = #torch.literal<"w">}) -> !x {
  %r = torch.aten.matmul(%x, %w) : !x
  func.return %r : !x
}

// Flattening these rows would copy them.
func.func @transposed_input(%x: !t, %w: !rows {torch.weight = #torch.literal<"w">}) -> !x {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !x
  %r = torch.aten.linear(%turned, %w) : !x
  func.return %r : !x
}

// The bias differs from row to row.
func.func @matrix_bias(%x: !x, %w: !rows {torch.weight = #torch.literal<"w">}, %b: !torch.tensor<[4, 8], f16> {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.aten.linear(%x, %w, %b) : !x
  func.return %r : !x
}

// No operand comes from a matrix, so flattening would only add views.
func.func @rowwise_of_an_input(%x: !x) -> !x {
  %r = torch.aten.relu(%x) : !x
  func.return %r : !x
}

// This operand is broadcast over the first axis.
func.func @rowwise_with_a_broadcast(%flat: !rows, %y: !torch.tensor<[4, 8], f16>) -> !x {
  %x = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %r = torch.aten.add.Tensor(%x, %y) : !x
  func.return %r : !x
}

// This one would be copied.
func.func @rowwise_with_a_transpose(%flat: !rows, %y: !t) -> !x {
  %x = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %turned = torch.aten.permute(%y, [1, 0, 2]) : !x
  %r = torch.aten.add.Tensor(%x, %turned) : !x
  func.return %r : !x
}

// The statistics span several rows.
func.func @norm_of_two_axes(%flat: !rows) -> !x {
  %x = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %r = torch.aten.layer_norm(%x, [4, 8]) : !x
  func.return %r : !x
}

// The halves are not those of a row.
func.func @swiglu_of_another_axis(%flat: !rows) -> !torch.tensor<[2, 2, 8], f16> {
  %x = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %r = torch.npu.npu_swiglu(%x, dim=1) : !torch.tensor<[2, 2, 8], f16>
  func.return %r : !torch.tensor<[2, 2, 8], f16>
}

// A call with no tensor is left for torch_npu to refuse.
func.func @no_tensor_operand() -> !x {
  %r, %scales = torch.npu.npu_rms_norm(2, 2) : !x, !torch.tensor<[2, 4, 1], f32>
  func.return %r : !x
}

// With two tokens, the permute does move elements.
func.func @permute_of_two_tokens(%x: !t) -> !torch.tensor<[2, 32], f16> {
  %turned = torch.aten.permute(%x, [1, 0, 2]) : !x
  %flat = torch.aten.reshape(%turned, [2, 32]) : !torch.tensor<[2, 32], f16>
  %r = torch.aten.exp(%flat) : !torch.tensor<[2, 32], f16>
  func.return %r : !torch.tensor<[2, 32], f16>
}

// A caller may pass any strides.
func.func @copy_of_an_input(%x: !rows) -> !rows {
  %dense = torch.aten.contiguous(%x) : !rows
  %r = torch.aten.exp(%dense) : !rows
  func.return %r : !rows
}

// An elementwise result has the strides of its input.
func.func @copy_of_an_elementwise_result(%x: !rows) -> !rows {
  %negated = torch.aten.neg(%x) : !rows
  %dense = torch.aten.contiguous(%negated) : !rows
  %r = torch.aten.exp(%dense) : !rows
  func.return %r : !rows
}

// This copy does change the layout.
func.func @copy_of_a_transpose(%x: !rows) -> !rows {
  %product = torch.aten.mm(%x, %x) : !rows
  %turned = torch.aten.permute(%product, [1, 0]) : !rows
  %dense = torch.aten.contiguous(%turned) : !rows
  %r = torch.aten.exp(%dense) : !rows
  func.return %r : !rows
}

// The sum is the next layer's residual.
func.func @used_sum(%x: !rows, %b: !b) -> (!rows, !rows) {
  %r, %mean, %scale, %sum = torch.npu.npu_add_layer_norm(%x, %x, %b, %b, additional_output=true) : !rows, !torch.tensor<[8, 1], f32>, !torch.tensor<[8, 1], f32>, !rows
  func.return %r, %sum : !rows, !rows
}

// The kernel wants other strides than the view has, so it reads a copy.
func.func @kernel_input_with_other_strides(%x: !rows) -> !rows {
  %turned = torch.aten.permute(%x, [1, 0]) : !rows
  %r = kernel.launch(@kernel_input_with_other_strides_kernel, [%turned], strides=[[8, 1], [8, 1]]) : !rows
  func.return %r : !rows
}
kernel.func(@kernel_input_with_other_strides_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// A view of a weight costs a call nothing.
func.func @kernel_input_from_a_weight(%x: !x {torch.weight = #torch.literal<"x">}) -> !rows {
  %flat = torch.aten.reshape(%x, [8, 8]) : !rows
  %r = kernel.launch(@kernel_input_from_a_weight_kernel, [%flat], strides=[[8, 1], [8, 1]]) : !rows
  func.return %r : !rows
}
kernel.func(@kernel_input_from_a_weight_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// One of the two users needs a view in any case.
func.func @kernel_output_in_two_shapes(%x: !rows) -> (!x, !rows) {
  %copy = kernel.launch(@kernel_output_in_two_shapes_kernel, [%x], strides=[[8, 1], [8, 1]]) : !rows
  %split = torch.aten.reshape(%copy, [2, 4, 8]) : !x
  %first = torch.aten.cumsum(%split, 0) : !x
  %second = torch.aten.cumsum(%copy, 0) : !rows
  func.return %first, %second : !x, !rows
}
kernel.func(@kernel_output_in_two_shapes_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// An Ascend tensor's memory may not be as its strides say, so its views are not merged.
func.func @chain_of_views(%x: !rows) -> !torch.tensor<[4, 8], f16> {
  %product = torch.aten.mm(%x, %x) : !rows
  %split = torch.aten.reshape(%product, [2, 4, 8]) : !x
  %part = torch.aten.select.int(%split, 0, 1) : !torch.tensor<[4, 8], f16>
  %r = torch.aten.exp(%part) : !torch.tensor<[4, 8], f16>
  func.return %r : !torch.tensor<[4, 8], f16>
}

// The operand comes from a matrix, but not from that of its rows.
func.func @rowwise_of_another_matrix(%flat: !torch.tensor<[2, 32], f16>) -> !x {
  %x = torch.aten.reshape(%flat, [2, 4, 8]) : !x
  %r = torch.aten.relu(%x) : !x
  func.return %r : !x
}

// This reshape copies, so it does change the address.
func.func @kernel_input_from_a_copy(%x: !rows) -> !rows {
  %turned = torch.aten.permute(%x, [1, 0]) : !rows
  %flat = torch.aten.reshape(%turned, [64]) : !torch.tensor<[64], f16>
  %r = kernel.launch(@kernel_input_from_a_copy_kernel, [%flat], strides=[[1], [8, 1]]) : !rows
  func.return %r : !rows
}
kernel.func(@kernel_input_from_a_copy_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}

// The users want two other shapes.
func.func @kernel_output_in_two_other_shapes(%x: !rows) -> (!x, !t) {
  %copy = kernel.launch(@kernel_output_in_two_other_shapes_kernel, [%x], strides=[[8, 1], [8, 1]]) : !rows
  %one = torch.aten.reshape(%copy, [2, 4, 8]) : !x
  %first = torch.aten.cumsum(%one, 0) : !x
  %other = torch.aten.reshape(%copy, [4, 2, 8]) : !t
  %second = torch.aten.cumsum(%other, 0) : !t
  func.return %first, %second : !x, !t
}
kernel.func(@kernel_output_in_two_other_shapes_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[1], width=64) {
    %row = kernel.load(%from, strides=[0, 1]) : !kernel.row<64, f16>
    kernel.store(%row, %to, strides=[0, 1])
  }
}
