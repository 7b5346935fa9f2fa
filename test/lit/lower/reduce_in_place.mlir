// RUN: ascir-opt %s --reduce-in-place | filecheck %s

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
!t = !torch.tensor<[8, 8], f16>

// CHECK-LABEL: func.func @temporary(
// CHECK:       all_reduce_(%p,
func.func @temporary(%x: !t) -> !t {
  %p = torch.aten.mm(%x, %x) : !t
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  func.return %s : !t
}

// An input, a view of what is read later, a transposed tensor and a weight's square all stay.
// CHECK-LABEL: func.func @kept(
// CHECK-NOT:   all_reduce_(
func.func @kept(%x: !t, %y: !t, %w: !t {torch.weight = #torch.literal<"w">}) -> (!t, !t, !t, !t, !t) {
  %a = torch._c10d_functional.all_reduce(%y, "sum", "0") attributes {torch.schema = #sum} : !t
  %p = torch.aten.mm(%x, %x) : !t
  %v = torch.aten.reshape(%p, [8, 8]) : !t
  %b = torch._c10d_functional.all_reduce(%v, "sum", "0") attributes {torch.schema = #sum} : !t
  %q = torch.aten.mm(%x, %w) : !t
  %t = torch.aten.permute(%q, [1, 0]) : !t
  %c = torch._c10d_functional.all_reduce(%t, "sum", "0") attributes {torch.schema = #sum} : !t
  %square = torch.aten.mm(%w, %w) : !t
  %d = torch._c10d_functional.all_reduce(%square, "sum", "0") attributes {torch.schema = #sum} : !t
  func.return %a, %b, %c, %d, %p : !t, !t, !t, !t, !t
}
