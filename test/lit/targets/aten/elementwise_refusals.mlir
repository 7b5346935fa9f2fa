// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!floats = !torch.tensor<[8], f32>
!halves = !torch.tensor<[8], f16>
!ints = !torch.tensor<[8], i32>
!bytes = !torch.tensor<[8], i8>
!bools = !torch.tensor<[8], bool>
!x = !torch.tensor<[4, 8], f32>

// Eager rounds such an operand first on some devices only.
func.func @wide_0d_operand(%x: !halves, %y: !torch.tensor<[], f16>,
    %y_f32: !torch.tensor<[], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, %y) : !halves
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: a 0-d f32 operand meets f16
  %refused = torch.aten.add.Tensor(%x, %y_f32) : !halves
  func.return
}

// A kernel has no arithmetic on bool.
func.func @sum_of_bools(%x: !bytes, %y: !bools, %x_bool: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, %y) : !bytes
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: it is arithmetic on bool
  %refused = torch.aten.add.Tensor(%x_bool, %x_bool) : !bools
  func.return
}

// For floats, whether `alpha * y` is rounded depends on the machine.
func.func @alpha(%x: !ints, %x_f32: !floats, %y: !ints) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, %x, alpha=3) : !ints
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: alpha is not 1
  %refused = torch.aten.add.Tensor(%x_f32, %y, alpha=3) : !floats
  func.return
}

// 300 does not fit in i8.
func.func @constant_out_of_range(%x: !bytes) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, 100) : !bytes
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: 300 is not a constant of type i8
  %refused = torch.aten.add.Tensor(%x, 300) : !bytes
  func.return
}

// `m` may be 1, or it may be `n`.
func.func @unproved_broadcast(%x: !torch.tensor<[n], f32>, %y: !torch.tensor<[m], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, %x) : !torch.tensor<[n], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: the broadcast cannot be proved
  %refused = torch.aten.add.Tensor(%x, %y) : !torch.tensor<[n], f32>
  func.return
}

// A size is passed to a kernel as f32.
func.func @size_as_an_integer(%x: !torch.tensor<[n], f32>, %x_i32: !torch.tensor<[n], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: chosen
  %taken = torch.aten.add.Tensor(%x, n) : !torch.tensor<[n], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.add.Tensor
  // CHECK: add_kernel: refused: kernels take no run-time number as i32
  %refused = torch.aten.add.Tensor(%x_i32, n) : !torch.tensor<[n], i32>
  func.return
}

// Eager treats one element as a Python number, and does not round it.
func.func @single_integer_factor(%x: !halves, %y: !ints, %y_1: !torch.tensor<[1], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.mul.Tensor
  // CHECK: multiply_kernel: chosen
  %taken = torch.aten.mul.Tensor(%x, %y) : !halves
  // CHECK: :[[# @LINE + 2]]:3: aten.mul.Tensor
  // CHECK: multiply_kernel: refused: a single i32 factor may meet f16
  %refused = torch.aten.mul.Tensor(%x, %y_1) : !halves
  func.return
}

// A kernel's floor takes floats.
func.func @floor_of_integers(%x: !floats, %x_i32: !ints) {
  // CHECK: :[[# @LINE + 2]]:3: aten.floor
  // CHECK: exact_function_kernel: chosen
  %taken = torch.aten.floor(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.floor
  // CHECK: exact_function_kernel: refused: the result is not floating point
  %refused = torch.aten.floor(%x_i32) : !ints
  func.return
}

// The magnitude of a complex number is another function.
func.func @abs_of_complex(%x: !floats, %x_c64: !torch.tensor<[8], c64>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.abs
  // CHECK: exact_function_kernel: chosen
  %taken = torch.aten.abs(%x) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.abs
  // CHECK: exact_function_kernel: refused: the dtype changes
  %refused = torch.aten.abs(%x_c64) : !floats
  func.return
}

// Eager raises here, so the call must stay.
func.func @unknown_gelu(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.gelu
  // CHECK: gelu_kernel: chosen
  %taken = torch.aten.gelu(%x, approximate="tanh") : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.gelu
  // CHECK: gelu_kernel: refused: 'sigmoid' is no known approximation
  %refused = torch.aten.gelu(%x, approximate="sigmoid") : !floats
  func.return
}

// Eager multiplies out only squares and cubes.
func.func @fourth_power(%x: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.pow.Tensor_Scalar
  // CHECK: power_kernel: chosen
  %taken = torch.aten.pow.Tensor_Scalar(%x, 3) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.pow.Tensor_Scalar
  // CHECK: power_kernel: refused: the exponent is neither 2 nor 3
  %refused = torch.aten.pow.Tensor_Scalar(%x, 4) : !floats
  func.return
}

// The left operand gives the dtype of the comparison.
func.func @number_on_the_left(%x: !floats, %y: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: chosen
  %taken = torch.aten.lt.Tensor(%x, 2) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: refused: the left operand is a number
  %refused = torch.aten.lt.Tensor(2, %y) : !bools
  func.return
}

// A kernel does not order bools.
func.func @ordered_bools(%x: !bytes, %x_bool: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: chosen
  %taken = torch.aten.lt.Tensor(%x, %x) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: refused: it compares bools
  %refused = torch.aten.lt.Tensor(%x_bool, %x_bool) : !bools
  func.return
}

// The result's type does not say what the operands are promoted to.
func.func @mixed_comparison(%x: !floats, %y: !torch.tensor<[8], f64>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: chosen
  %taken = torch.aten.lt.Tensor(%x, %x) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.lt.Tensor
  // CHECK: compare_kernel: refused: the dtypes differ
  %refused = torch.aten.lt.Tensor(%x, %y) : !bools
  func.return
}

// A kernel's logic is on bools.
func.func @or_of_integers(%x: !bools, %x_i32: !ints, %y: !bools) {
  // CHECK: :[[# @LINE + 2]]:3: aten.bitwise_or.Tensor
  // CHECK: logic_kernel: chosen
  %taken = torch.aten.bitwise_or.Tensor(%x, %x) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.bitwise_or.Tensor
  // CHECK: logic_kernel: refused: it works on the bits of integers
  %refused = torch.aten.bitwise_or.Tensor(%x_i32, %y) : !ints
  func.return
}

// Promotion would narrow 256 to 0 before its truth is taken.
func.func @narrowed_truth(%x: !bytes, %y: !torch.tensor<[], i8>, %y_i32: !torch.tensor<[], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.logical_or
  // CHECK: logic_kernel: chosen
  %taken = torch.aten.logical_or(%x, %y) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.logical_or
  // CHECK: logic_kernel: refused: a 0-d i32 operand meets i8
  %refused = torch.aten.logical_or(%x, %y_i32) : !bools
  func.return
}

// A kernel's logic is on bools.
func.func @not_of_integers(%x: !bools, %x_i32: !ints) {
  // CHECK: :[[# @LINE + 2]]:3: aten.bitwise_not
  // CHECK: invert_kernel: chosen
  %taken = torch.aten.bitwise_not(%x) : !bools
  // CHECK: :[[# @LINE + 2]]:3: aten.bitwise_not
  // CHECK: invert_kernel: refused: it works on the bits of integers
  %refused = torch.aten.bitwise_not(%x_i32) : !ints
  func.return
}

// In training it normalises by the batch's own statistics.
func.func @batch_statistics(%x: !x, %weight: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.batch_norm
  // CHECK: batch_norm_kernel: chosen
  %taken = torch.aten.batch_norm(%x, %weight, none, %weight, %weight, false, 0.1, 0.1, false) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.batch_norm
  // CHECK: batch_norm_kernel: refused: it has no running statistics to use
  %refused = torch.aten.batch_norm(%x, %weight, none, %weight, %weight, true, 0.1, 0.1, false) : !x
  func.return
}

// Eager raises here, so the call must stay.
func.func @batch_norm_of_integers(%x: !torch.tensor<[4, 8], i32>, %weight: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.batch_norm
  // CHECK: batch_norm_kernel: refused: it has no floating-point channels
  %refused = torch.aten.batch_norm(%x, %weight, none, %weight, %weight, false, 0.1, 0.1, false)
      : !torch.tensor<[4, 8], i32>
  func.return
}

// The weight is a matrix.
func.func @batch_norm_weight(%x: !x, %weight: !torch.tensor<[1, 8], f32>, %running_mean: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.batch_norm
  // CHECK: batch_norm_kernel: refused: a weight is no vector
  %refused = torch.aten.batch_norm(
      %x, %weight, none, %running_mean, %running_mean, false, 0.1, 0.1, false) : !x
  func.return
}
