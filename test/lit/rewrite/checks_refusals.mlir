// RUN: ascir-opt %s --import %S/../Inputs/checked_rules.py --fuse-patterns --verify-diagnostics --verify-unchanged

// The driver checks every rule's plan, so a rule that is wrong in these ways changes nothing.

!x = !torch.tensor<[4], f32>
!scalar = !torch.tensor<[], f32>
!matrix = !torch.tensor<[4, 4], f16>

// A rule must ask for each argument that is not at its default.
func.func @unread_literal(%x: !x, %y: !x) -> !x {
  // expected-remark @below {{missed forgets_alpha: aten.sub.Tensor has alpha=3, which the rule does not account for}}
  %r = torch.aten.sub.Tensor(%x, %y, alpha=3) : !x
  func.return %r : !x
}

// It must ask for each operand too.
func.func @unread_operand(%x: !x, %y: !x) -> !x {
  // expected-remark @below {{missed forgets_an_operand: aten.atan2 has the operand 'other', which the rule does not account for}}
  %r = torch.aten.atan2(%x, %y) : !x
  func.return %r : !x
}

// The replacement is f16.
func.func @other_type(%x: !x) -> !x {
  // expected-remark @below {{missed narrows: the replacement has type !torch.tensor<[4], f16>, not !torch.tensor<[4], f32>}}
  %r = torch.aten.floor(%x) : !x
  func.return %r : !x
}

// A call that would not verify cannot even be planned.
func.func @invalid_call(%x: !x) -> !x {
  // expected-remark @below {{missed joins_unlike_shapes: shapes [4] and [3] do not broadcast}}
  %r = torch.aten.ceil(%x) : !x
  func.return %r : !x
}

// The square root would be computed twice.
func.func @intermediate_with_another_user(%x: !x) -> (!x, !x) {
  %root = torch.aten.sqrt(%x) : !x
  %other = torch.aten.neg(%root) : !x
  // expected-remark @below {{missed inverse_root: aten.sqrt has another user, aten.neg}}
  %r = torch.aten.reciprocal(%root) : !x
  func.return %other, %r : !x, !x
}

// The replacement would read %x after it was overwritten.
func.func @write_in_between(%x: !x) -> !x {
  // expected-remark @below {{missed inverse_root: a write comes between aten.sqrt and aten.reciprocal}}
  %root = torch.aten.sqrt(%x) : !x
  %written = torch.aten.neg_(%x) : !x
  %r = torch.aten.reciprocal(%root) : !x
  func.return %r : !x
}

// `as_strided` would see it if the replacement had other strides.
func.func @observed_strides(%x: !x) -> !x {
  %root = torch.aten.sqrt(%x) : !x
  // expected-remark @below {{missed inverse_root: the program can observe the strides of the result}}
  %inverse = torch.aten.reciprocal(%root) : !x
  %r = torch.aten.as_strided(%inverse, [4], [1]) : !x
  func.return %r : !x
}

// The replacement would be its own operand.
func.func @own_result(%x: !x) -> !x {
  // expected-remark @below {{missed uses_its_result: the replacement uses a value that it replaces}}
  %r = torch.aten.trunc(%x) : !x
  func.return %r : !x
}

// The replacement reads %late.
func.func @late_operand(%x: !x) -> !x {
  // expected-remark @below {{missed reads_a_later_value: an operand is computed after the place of the replacement}}
  %root = torch.aten.sinh(%x) : !x
  %late = torch.aten.sin(%x) : !x
  %r = torch.aten.mul.Tensor(%root, %late) : !x
  func.return %r : !x
}

// %inner is replaced at the root's place, and the plan does not allow %early to move.
func.func @early_user(%x: !x) -> (!x, !x) {
  %inner = torch.aten.exp(%x) : !x
  %early = torch.aten.neg(%inner) : !x
  // expected-remark @below {{missed replaces_two: a result is needed too early}}
  %r = torch.aten.minimum(%inner, %x) : !x
  func.return %early, %r : !x, !x
}

// %early may move, but the replacement reads it.
func.func @cycle(%x: !x) -> !x {
  %inner = torch.aten.exp(%x) : !x
  %early = torch.aten.neg(%inner) : !x
  // expected-remark @below {{missed delays_users: an operand depends on a result}}
  %r = torch.aten.maximum(%inner, %early) : !x
  func.return %r : !x
}

// The replacement writes to the caller's tensor.
func.func @new_write(%x: !x) -> !x {
  // expected-remark @below {{missed works_in_place: it would overwrite a tensor in use}}
  %sign = torch.aten.sign(%x) : !x
  %r = torch.aten.neg(%sign) : !x
  func.return %r : !x
}

// The replacement does not write to the caller's tensor.
func.func @lost_write(%x: !x) -> !x {
  // expected-remark @below {{missed drops_a_write: aten.relu_ has side effects}}
  %r = torch.aten.relu_(%x) : !x
  func.return %r : !x
}

// The first write would move past a random draw.
func.func @effect_between_writes(%x: !x, %y: !x, %step: !x) -> !x {
  %first = torch.aten.add_.Tensor(%x, %step) : !x
  %noise = torch.aten.rand_like(%y) : !x
  // expected-remark @below {{missed postpones_a_write: aten.rand_like comes between the writes}}
  %second = torch.aten.sub_.Tensor(%y, %step) : !x
  func.return %noise : !x
}

// The first write would move past its reader.
func.func @read_between_writes(%x: !x, %y: !x, %step: !x) -> !x {
  %first = torch.aten.add_.Tensor(%x, %step) : !x
  %read = torch.aten.neg(%x) : !x
  // expected-remark @below {{missed postpones_a_write: aten.neg reads the first tensor before the second is written}}
  %second = torch.aten.sub_.Tensor(%y, %step) : !x
  func.return %read : !x
}

// The collective would go, and %early still reads its pending result.
func.func @read_before_the_wait(%x: !matrix) -> (!matrix, !matrix) {
  // expected-remark @below {{missed takes_a_collective: it is read before its wait}}
  %pending = torch._c10d_functional.all_reduce(%x, "sum", "0") attributes {torch.schema = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">} : !matrix
  %early = torch.aten.neg(%pending) : !matrix
  %sum = torch._c10d_functional.wait_tensor(%pending) attributes {torch.schema = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">} : !matrix
  func.return %early, %sum : !matrix, !matrix
}

// The caller would get its own input back, not a new tensor.
func.func @input_as_a_result(%x: !x) -> !x {
  // expected-remark @below {{missed returns_its_operand: the result would share storage differently}}
  %r = torch.aten.abs(%x) : !x
  func.return %r : !x
}

// A result of the function stays a new tensor, even where an intermediate has its values.
func.func @intermediate_as_a_result(%x: !x) -> !x {
  %power = torch.aten.exp(%x) : !x
  // expected-remark @below {{missed returns_its_operand: the result might not be a new tensor}}
  %r = torch.aten.abs(%power) : !x
  func.return %r : !x
}

// Autograd can tell a detached tensor from its source.
func.func @dropped_view(%x: !x) -> !x {
  // expected-remark @below {{missed returns_its_operand: one tensor would stand for two}}
  %r = torch.aten.detach(%x) : !x
  func.return %r : !x
}

// The caller gets a view of its input, and `contiguous` may copy.
func.func @copied_view(%x: !x) -> !x {
  // expected-remark @below {{missed copies_a_view: the result would share storage differently}}
  %r = torch.aten.alias(%x) : !x
  func.return %r : !x
}

// A write to one result would reach the other.
func.func @one_tensor_twice(%x: !x) -> (!scalar, !scalar) {
  // expected-remark @below {{missed gives_one_tensor_twice: two results would share storage}}
  %lowest, %highest = torch.aten.aminmax(%x) : !scalar, !scalar
  func.return %lowest, %highest : !scalar, !scalar
}

// An npu operation is verified when it is planned.
func.func @invalid_npu_call(%x: !x) -> !x {
  // expected-remark @below {{missed plans_an_unknown_gelu: the kind is not one of erf, tanh, quick}}
  %r = torch.aten.erfc(%x) : !x
  func.return %r : !x
}

// Either of `m` and `n` may be 1.
func.func @unproved_shape(%x: !torch.tensor<[m], f32>, %y: !torch.tensor<[n], f32>) {
  // expected-remark @below {{missed adds_unproved_shapes: the shape of aten.add.Tensor cannot be proved}}
  %r = torch.aten.hypot(%x, %y) : !torch.tensor<[m], f32>
  func.return
}

// A rule that asks for a kernel hears why there is none.
func.func @no_kernel(%x: !torch.tensor<[4], f64>) {
  // expected-remark @below {{missed needs_a_kernel: function_kernel: kernels for ascend910b do not take f64}}
  %r = torch.aten.log1p(%x) : !torch.tensor<[4], f64>
  func.return
}

// One that asks for a vendor's operator hears the reason of each.
func.func @no_vendor_operator(%x: !torch.tensor<[0], f32>) {
  // expected-remark-re @below {{missed needs_the_vendor: npu_gelu says {{.*}}; a size is 0}}
  %r = torch.aten.expm1(%x) : !torch.tensor<[0], f32>
  func.return
}
