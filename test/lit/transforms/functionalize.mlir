// RUN: ascir-opt %s --functionalize | filecheck %s

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
#wait = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">
!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>

// Nothing else can see these writes.
// CHECK-LABEL: func.func @write_to_a_private_temporary(
// CHECK-NEXT:  %[[T:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  %[[U:.*]] = torch.aten.add.Tensor(%[[T]], %x)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[U]])
// CHECK-NEXT:  func.return %[[R]]
func.func @write_to_a_private_temporary(%x: !x) -> !x {
  %t = torch.aten.neg(%x) : !x
  %u = torch.aten.add_.Tensor(%t, %x) : !x
  %r = torch.aten.relu_(%u) : !x
  func.return %r : !x
}

// A reshape that is the tensor's only user hides nothing.
// CHECK-LABEL: func.func @write_through_a_reshape(
// CHECK-NEXT:  %[[T:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  %[[FLAT:.*]] = torch.aten.reshape(%[[T]], [8*batch])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[FLAT]])
// CHECK-NEXT:  func.return %[[R]]
func.func @write_through_a_reshape(%x: !x) -> !torch.tensor<[8*batch], f32> {
  %t = torch.aten.neg(%x) : !x
  %flat = torch.aten.reshape(%t, [8*batch]) : !torch.tensor<[8*batch], f32>
  %r = torch.aten.relu_(%flat) : !torch.tensor<[8*batch], f32>
  func.return %r : !torch.tensor<[8*batch], f32>
}

// A read before the write sees the old value either way.
// CHECK-LABEL: func.func @read_before_the_write(
// CHECK-NEXT:  %[[T:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  %[[EARLY:.*]] = torch.aten.exp(%[[T]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.relu(%[[T]])
// CHECK-NEXT:  func.return %[[R]], %[[EARLY]]
func.func @read_before_the_write(%x: !x) -> (!x, !x) {
  %t = torch.aten.neg(%x) : !x
  %early = torch.aten.exp(%t) : !x
  %r = torch.aten.relu_(%t) : !x
  func.return %r, %early : !x, !x
}

// The pure form of an indexed write copies its target, which costs nothing if that is blank.
// CHECK-LABEL: func.func @indexed_write_to_a_blank(
// CHECK-NEXT:  %[[BLANK:.*]] = torch.aten.empty_like(%x)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.index_copy(%[[BLANK]], 0, %order, %x)
// CHECK-NEXT:  func.return %[[R]]
func.func @indexed_write_to_a_blank(%x: !x, %order: !torch.tensor<[batch], i64>) -> !x {
  %blank = torch.aten.empty_like(%x) : !x
  %r = torch.aten.index_copy_(%blank, 0, %order, %x) : !x
  func.return %r : !x
}

// `dist.all_reduce(x)` exports as a copy of the sum back over `x`.
// CHECK-LABEL: func.func @all_reduce_in_place(
// CHECK:       %[[TOTAL:.*]] = torch._c10d_functional.wait_tensor(%{{.*}})
// CHECK-NEXT:  func.return %[[TOTAL]]
func.func @all_reduce_in_place(%x: !x) -> !x {
  %part = torch.aten.neg(%x) : !x
  %pending = torch._c10d_functional.all_reduce(%part, "sum", "0") attributes {torch.schema = #sum} : !x
  %total = torch._c10d_functional.wait_tensor(%pending) attributes {torch.schema = #wait} : !x
  %r = torch.aten.copy_(%part, %total) : !x
  func.return %r : !x
}

// A blank tensor that is filled slice by slice becomes a value.
// CHECK-LABEL: func.func @blank_filled_by_slices(
// CHECK-NEXT:  %[[OUT:.*]] = torch.aten.empty_like(%x)
// CHECK:       %[[EVEN:.*]] = torch.aten.copy(%{{.*}}, %a)
// CHECK-NEXT:  %[[HALF:.*]] = torch.aten.slice_scatter(%[[OUT]], %[[EVEN]], dim=1, start=0, end=8, step=2)
// CHECK:       %[[ODD:.*]] = torch.aten.copy(%{{.*}}, %b)
// CHECK-NEXT:  %[[FILLED:.*]] = torch.aten.slice_scatter(%[[HALF]], %[[ODD]], dim=1, start=1, end=8, step=2)
// CHECK-NEXT:  func.return %[[FILLED]]
func.func @blank_filled_by_slices(%x: !x, %a: !half, %b: !half) -> !x {
  %out = torch.aten.empty_like(%x) : !x
  %even = torch.aten.slice.Tensor(%out, 1, 0, 8, 2) : !half
  %0 = torch.aten.copy_(%even, %a) : !half
  %odd = torch.aten.slice.Tensor(%out, 1, 1, 8, 2) : !half
  %1 = torch.aten.copy_(%odd, %b) : !half
  func.return %out : !x
}
