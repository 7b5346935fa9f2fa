// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!floats = !torch.tensor<[8], f32>
!ints = !torch.tensor<[8], i32>
!bytes = !torch.tensor<[8], i8>
!x = !torch.tensor<[4, 8], f32>

// A kernel's view has a constant step.
func.func @symbolic_step(%x: !torch.tensor<[n + 1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.slice.Tensor
  // CHECK: slice_kernel: chosen
  %taken = torch.aten.slice.Tensor(%x, 0, 0, 1, 1) : !torch.tensor<[1], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.slice.Tensor
  // CHECK: slice_kernel: refused: the step is symbolic
  %refused = torch.aten.slice.Tensor(%x, 0, 0, 1, n + 1) : !torch.tensor<[1], f32>
  func.return
}

// With `n` at 0, eager would clamp the slice to one element.
func.func @slice_past_the_end(%x: !torch.tensor<[n + 2], f32>,
    %x_unproved: !torch.tensor<[n + 1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.slice.Tensor
  // CHECK: slice_kernel: chosen
  %taken = torch.aten.slice.Tensor(%x, 0, 0, 2) : !torch.tensor<[2], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.slice.Tensor
  // CHECK: slice_kernel: refused: the slice is not proved to lie inside its source
  %refused = torch.aten.slice.Tensor(%x_unproved, 0, 0, 2) : !torch.tensor<[2], f32>
  func.return
}

// With `n` at 0, eager would raise.
func.func @index_past_the_end(%x: !torch.tensor<[n + 1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.select.int
  // CHECK: select_kernel: chosen
  %taken = torch.aten.select.int(%x, 0, 0) : !torch.tensor<[], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.select.int
  // CHECK: select_kernel: refused: the index is not proved to lie inside its source
  %refused = torch.aten.select.int(%x, 0, 1) : !torch.tensor<[], f32>
  func.return
}

// The declared type holds only for small `n`.
func.func @unproved_count(%x: !torch.tensor<[n, 2], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.reshape
  // CHECK: reshape_kernel: chosen
  %taken = torch.aten.reshape(%x, [-1]) : !torch.tensor<[2*n], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.reshape
  // CHECK: reshape_kernel: refused: the element counts are not proved equal
  %refused = torch.aten.reshape(%x, [-1]) : !torch.tensor<[min(2*n, 8)], f32>
  func.return
}

// `n` may be 1, or it may be 8.
func.func @unproved_expansion(%x: !torch.tensor<[1], f32>, %x_n: !torch.tensor<[n], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.expand
  // CHECK: expand_kernel: chosen
  %taken = torch.aten.expand(%x, [8]) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.expand
  // CHECK: expand_kernel: refused: the broadcast cannot be proved
  %refused = torch.aten.expand(%x_n, [8]) : !floats
  func.return
}

// The declared type holds only for small `n`.
func.func @unproved_type(%x: !torch.tensor<[n], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.clone
  // CHECK: duplicate_kernel: chosen
  %taken = torch.aten.clone(%x) : !torch.tensor<[n], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.clone
  // CHECK: duplicate_kernel: refused: the type of the result cannot be proved
  %refused = torch.aten.clone(%x) : !torch.tensor<[min(n, 8)], f32>
  func.return
}

// The formula reads its source as a tensor.
func.func @copy_of_a_number(%x: !floats, %src: !torch.tensor<[], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.copy
  // CHECK: overwrite_kernel: chosen
  %taken = torch.aten.copy(%x, %src) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.copy
  // CHECK: overwrite_kernel: refused: the source is a number
  %refused = torch.aten.copy(%x, 2.0) : !floats
  func.return
}

// A float may be NaN, or out of range.
func.func @float_to_integer(%x: !bytes, %x_f32: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten._to_copy
  // CHECK: cast_kernel: chosen
  %taken = torch.aten._to_copy(%x, dtype=i32) : !ints
  // CHECK: :[[# @LINE + 2]]:3: aten._to_copy
  // CHECK: cast_kernel: refused: the integer that NaN or a huge number becomes depends on the machine
  %refused = torch.aten._to_copy(%x_f32, dtype=i32) : !ints
  func.return
}

// An argument that a formula does not take must be at its default.
func.func @memory_format(%x: !torch.tensor<[2, 2, 2, 2], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten._to_copy
  // CHECK: cast_kernel: chosen
  %taken = torch.aten._to_copy(%x) : !torch.tensor<[2, 2, 2, 2], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten._to_copy
  // CHECK: cast_kernel: refused: 'memory_format' is not at its default
  %refused = torch.aten._to_copy(%x, memory_format=torch.channels_last)
      : !torch.tensor<[2, 2, 2, 2], f32>
  func.return
}

// A kernel writes on the program's own device.
func.func @other_device() {
  // CHECK: :[[# @LINE + 2]]:3: aten.full
  // CHECK: fill_kernel: chosen
  %taken = torch.aten.full([8], 1.0, dtype=f32, device=device) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.full
  // CHECK: fill_kernel: refused: it is not a plain tensor on the device
  %refused = torch.aten.full([8], 1.0, dtype=f32, device=device("npu:1")) : !floats
  func.return
}

// A lookup reads floats.
func.func @table_of_integers(%weight: !torch.tensor<[9, 8], f32>,
    %indices: !torch.tensor<[4], i64>, %weight_i32: !torch.tensor<[9, 8], i32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: chosen
  %taken = torch.aten.embedding(%weight, %indices) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: refused: the table is no floating-point matrix
  %refused = torch.aten.embedding(%weight_i32, %indices) : !torch.tensor<[4, 8], i32>
  func.return
}

// Eager raises here, so the call must stay.
func.func @float_indices(%weight: !torch.tensor<[9, 8], f32>, %indices: !torch.tensor<[4], i32>,
    %indices_f32: !torch.tensor<[4], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: chosen
  %taken = torch.aten.embedding(%weight, %indices) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: refused: the indices are not integers
  %refused = torch.aten.embedding(%weight, %indices_f32) : !x
  func.return
}

// A bad index reads the nearest row, so there must be one.
func.func @empty_table(%weight: !torch.tensor<[n + 1, 8], f32>,
    %indices: !torch.tensor<[4], i64>, %weight_n: !torch.tensor<[n, 8], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: chosen
  %taken = torch.aten.embedding(%weight, %indices) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK: embedding_kernel: refused: the table may be empty
  %refused = torch.aten.embedding(%weight_n, %indices) : !x
  func.return
}

// Nothing says that `m` is `n`.
func.func @unproved_rows(%x: !torch.tensor<[n, 4], f32>, %x_m: !torch.tensor<[m, 4], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.cat
  // CHECK: cat_kernel: chosen
  %taken = torch.aten.cat([%x, %x], 1) : !torch.tensor<[n, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.cat
  // CHECK: cat_kernel: refused: the operands' sizes are not proved equal
  %refused = torch.aten.cat([%x, %x_m], 1) : !torch.tensor<[n, 8], f32>
  func.return
}
