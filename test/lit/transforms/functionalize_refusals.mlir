// RUN: ascir-opt %s --functionalize --verify-unchanged

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
#wait = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">
!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>

// The caller sees the write.
func.func @write_to_an_input_stays(%x: !x) -> !x {
  %r = torch.aten.relu_(%x) : !x
  func.return %r : !x
}

// An earlier view sees the write.
func.func @write_seen_through_a_view_stays(%x: !x) -> !torch.tensor<[batch], f32> {
  %t = torch.aten.neg(%x) : !x
  %v = torch.aten.select.int(%t, 1, 0) : !torch.tensor<[batch], f32>
  %r = torch.aten.relu_(%t) : !x
  func.return %v : !torch.tensor<[batch], f32>
}

// The pure sum would be f64.
func.func @write_that_casts_stays(%x: !x, %y: !torch.tensor<[batch, 8], f64>) -> !x {
  %t = torch.aten.neg(%x) : !x
  %r = torch.aten.add_.Tensor(%t, %y) : !x
  func.return %r : !x
}

// A later read of the target sees the write.
func.func @read_after_the_write(%x: !x) -> !x {
  %t = torch.aten.neg(%x) : !x
  %written = torch.aten.relu_(%t) : !x
  %r = torch.aten.exp(%t) : !x
  func.return %r : !x
}

// The target is a view of an input.
func.func @write_through_a_view_of_an_input(%x: !x) -> !torch.tensor<[8*batch], f32> {
  %t = torch.aten.neg(%x) : !x
  %flat = torch.aten.reshape(%x, [8*batch]) : !torch.tensor<[8*batch], f32>
  %r = torch.aten.relu_(%flat) : !torch.tensor<[8*batch], f32>
  func.return %r : !torch.tensor<[8*batch], f32>
}

// The pure comparison would be bool.
func.func @comparison(%x: !x) -> !x {
  %t = torch.aten.neg(%x) : !x
  %r = torch.aten.gt_.Scalar(%t, 0) : !x
  func.return %r : !x
}

// `pow.Scalar` is no pure form of `pow_.Scalar`: its base is the number.
func.func @pure_form_swaps_its_arguments(%x: !x) -> !x {
  %t = torch.aten.neg(%x) : !x
  %r = torch.aten.pow_.Scalar(%t, 2) : !x
  func.return %r : !x
}

// The pure form would copy the whole target to change a few rows.
func.func @indexed_write_to_a_filled_tensor(%x: !x, %order: !torch.tensor<[batch], i64>) -> !x {
  %t = torch.aten.neg(%x) : !x
  %r = torch.aten.index_copy_(%t, 0, %order, %x) : !x
  func.return %r : !x
}

// The sum is copied over an input, where the caller sees it.
func.func @all_reduce_of_an_input(%part: !x) -> !x {
  %pending = torch._c10d_functional.all_reduce(%part, "sum", "0") attributes {torch.schema = #sum} : !x
  %total = torch._c10d_functional.wait_tensor(%pending) attributes {torch.schema = #wait} : !x
  %r = torch.aten.copy_(%part, %total) : !x
  func.return %r : !x
}

// Some of the blank tensor is never written.
func.func @slices_do_not_cover(%x: !x, %a: !half, %b: !half) -> !x {
  %out = torch.aten.empty_like(%x) : !x
  %even = torch.aten.slice.Tensor(%out, 1, 0, 8, 2) : !half
  %0 = torch.aten.copy_(%even, %a) : !half
  %odd = torch.aten.slice.Tensor(%out, 1, 4, 8) : !half
  %1 = torch.aten.copy_(%odd, %b) : !half
  func.return %out : !x
}

// The tensor is read when it is half filled.
func.func @read_between_the_slices(%x: !x, %a: !half, %b: !half) -> (!x, !x) {
  %out = torch.aten.empty_like(%x) : !x
  %even = torch.aten.slice.Tensor(%out, 1, 0, 8, 2) : !half
  %0 = torch.aten.copy_(%even, %a) : !half
  %early = torch.aten.neg(%out) : !x
  %odd = torch.aten.slice.Tensor(%out, 1, 1, 8, 2) : !half
  %1 = torch.aten.copy_(%odd, %b) : !half
  func.return %out, %early : !x, !x
}
