// RUN: ascir-opt %s --fuse-stack-sum=max-operands=2 --verify-diagnostics --verify-unchanged

!f = !torch.tensor<[batch, 8], f32>
!s = !torch.tensor<[2, batch, 8], f32>

// The sum is over each operand's columns.
func.func @another_axis(%x: !f, %y: !f) -> !torch.tensor<[2, batch], f32> {
  %s = torch.aten.stack([%x, %y]) : !s
  // expected-remark @below {{missed stack_sum: the sum is not over the stacked axis}}
  %r = torch.aten.sum.dim_IntList(%s, [2]) : !torch.tensor<[2, batch], f32>
  func.return %r : !torch.tensor<[2, batch], f32>
}

// With no axis given, the sum is over all of them.
func.func @every_axis(%x: !f, %y: !f) -> !torch.tensor<[], f32> {
  %s = torch.aten.stack([%x, %y]) : !s
  // expected-remark @below {{missed stack_sum: the sum is not over the stacked axis}}
  %r = torch.aten.sum.dim_IntList(%s, none) : !torch.tensor<[], f32>
  func.return %r : !torch.tensor<[], f32>
}

// The reshape makes four layers of two operands.
func.func @reshape_splits_the_operands(%x: !f, %y: !f) -> !torch.tensor<[batch, 4], f32> {
  %c = torch.aten.cat([%x, %y]) : !torch.tensor<[2*batch, 8], f32>
  %s = torch.aten.reshape(%c, [4, batch, 4]) : !torch.tensor<[4, batch, 4], f32>
  // expected-remark @below {{missed stack_sum: the reshape is not a stack}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !torch.tensor<[batch, 4], f32>
  func.return %r : !torch.tensor<[batch, 4], f32>
}

// The operands lie side by side, so a layer of the reshape is part of each.
func.func @reshape_of_a_column_cat(%x: !f, %y: !f) -> !f {
  %c = torch.aten.cat([%x, %y], dim=1) : !torch.tensor<[batch, 16], f32>
  %s = torch.aten.reshape(%c, [2, batch, 8]) : !s
  // expected-remark @below {{missed stack_sum: the reshape is not a stack}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// The stack must be built anyway.
func.func @stack_has_another_user(%x: !f, %y: !f) -> (!f, !s) {
  %s = torch.aten.stack([%x, %y]) : !s
  // expected-remark @below {{missed stack_sum: the stack has another user}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r, %s : !f, !s
}

// So must the cat under the reshape.
func.func @cat_has_another_user(%x: !f, %y: !f) -> (!f, !torch.tensor<[2*batch, 8], f32>) {
  %c = torch.aten.cat([%x, %y]) : !torch.tensor<[2*batch, 8], f32>
  %s = torch.aten.reshape(%c, [2, batch, 8]) : !s
  // expected-remark @below {{missed stack_sum: the stack has another user}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r, %c : !f, !torch.tensor<[2*batch, 8], f32>
}

// There is nothing to add.
func.func @one_operand(%x: !f, %y: !f) -> !f {
  %s = torch.aten.stack([%x]) : !torch.tensor<[1, batch, 8], f32>
  // expected-remark @below {{missed stack_sum: the stack has one operand}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// One operand more than the option allows.
func.func @too_many_operands(%x: !f, %y: !f) -> !f {
  %s = torch.aten.stack([%x, %y, %x]) : !torch.tensor<[3, batch, 8], f32>
  // expected-remark @below {{missed stack_sum: 3 operands are more than max-operands=2}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// A sum of i32 is i64, and a chain of adds would wrap.
func.func @integer_operands(%x: !torch.tensor<[8], i32>, %y: !torch.tensor<[8], i32>) -> !torch.tensor<[8], i64> {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, 8], i32>
  // expected-remark @below {{missed stack_sum: the operands are not floating point, so the sum widens them}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !torch.tensor<[8], i64>
  func.return %r : !torch.tensor<[8], i64>
}

// A sum of bools counts, and a chain of adds would be an `or`.
func.func @bool_operands(%x: !torch.tensor<[8], bool>, %y: !torch.tensor<[8], bool>) -> !torch.tensor<[8], i64> {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, 8], bool>
  // expected-remark @below {{missed stack_sum: the operands are not floating point, so the sum widens them}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !torch.tensor<[8], i64>
  func.return %r : !torch.tensor<[8], i64>
}

// The operands are truncated before they are added.
func.func @integer_dtype(%x: !f, %y: !f) -> !torch.tensor<[batch, 8], i32> {
  %s = torch.aten.stack([%x, %y]) : !s
  // expected-remark @below {{missed stack_sum: dtype= is not floating point}}
  %r = torch.aten.sum.dim_IntList(%s, [0], dtype=i32) : !torch.tensor<[batch, 8], i32>
  func.return %r : !torch.tensor<[batch, 8], i32>
}

// Without a kernel, each add would be a launch.
func.func @no_kernel_for_the_dtype(%x: !torch.tensor<[8], f64>, %y: !torch.tensor<[8], f64>) -> !torch.tensor<[8], f64> {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, 8], f64>
  // expected-remark @below {{missed stack_sum: add_kernel: kernels for ascend910b do not take f64}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !torch.tensor<[8], f64>
  func.return %r : !torch.tensor<[8], f64>
}

// The sum must see the operands as they were when they were stacked.
func.func @write_in_between(%x: !f, %y: !f) -> !f {
  // expected-remark @below {{missed stack_sum: a write comes between aten.stack and aten.sum.dim_IntList}}
  %s = torch.aten.stack([%x, %y]) : !s
  %w = torch.aten.relu_(%x) : !f
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  func.return %r : !f
}

// `as_strided` depends on the layout of eager's result.
func.func @observed_strides(%x: !f, %y: !f) -> !torch.tensor<[4], f32> {
  %s = torch.aten.stack([%x, %y]) : !s
  // expected-remark @below {{missed stack_sum: the program can observe the strides of the result}}
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !f
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f32>
  func.return %v : !torch.tensor<[4], f32>
}
