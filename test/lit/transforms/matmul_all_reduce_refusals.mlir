// RUN: ascir-opt %s --fuse-matmul-all-reduce --verify-diagnostics --verify-unchanged

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
#sum_ = #torch.literal<"_c10d_functional::all_reduce_(Tensor(a!) input, str reduce_op, Any group_name) -> Tensor(a!)">
#wait = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">
!t = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!token = !torch.tensor<[1, 8], f16>

// The vendor's operator sums.
func.func @maximum(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: the reduction is max, not sum}}
  %s = torch._c10d_functional.all_reduce(%p, "max", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// The matmul's own result is overwritten.
func.func @in_place(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: the all-reduce is in place}}
  %s = torch._c10d_functional.all_reduce_(%p, "sum", "0") attributes {torch.schema = #sum_} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// The vendor's operator takes half precision.
func.func @fp32(%x: !wide, %w: !wide) -> !wide {
  %p = torch.aten.mm(%x, %w) : !wide
  // expected-remark @below {{missed matmul_all_reduce: npu_mm_all_reduce_base: it takes f16 or bf16, not f32}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !wide
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !wide
  func.return %r : !wide
}

// With one row, there is no communication to overlap.
func.func @decode(%x: !token, %w: !t) -> !token {
  %p = torch.aten.mm(%x, %w) : !token
  // expected-remark @below {{missed matmul_all_reduce: npu_mm_all_reduce_base: it is meant for prefill, not for a single token}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !token
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !token
  func.return %r : !token
}

// A rank that fell back alone would leave the others waiting.
func.func @open_inner_size(%x: !torch.tensor<[8, k], f16>, %w: !torch.tensor<[k, 8], f16>) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: npu_mm_all_reduce_base: the inner size may be 0 on some ranks only}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// The fused operator never holds this rank's part.
func.func @partial_sum_is_used(%x: !t, %w: !t) -> (!t, !t) {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: aten.mm has another user, func.return}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r, %p : !t, !t
}

// The fused operator has no result before the wait.
func.func @pending_is_used(%x: !t, %w: !t) -> (!t, !t) {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: the all-reduce's only user is not its wait}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r, %s : !t, !t
}

// The fused operator would run after the write.
func.func @input_is_overwritten(%x: !t, %w: !t) -> !t {
  // expected-remark @below {{missed matmul_all_reduce: a write comes between aten.mm and torch._c10d_functional.all_reduce}}
  %p = torch.aten.mm(%x, %w) : !t
  %z = torch.aten.zero_(%x) : !t
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// The vendor's operator has no alpha.
func.func @scaled_product(%x: !t, %w: !t, %b: !torch.tensor<[8], f16>) -> !t {
  %p = torch.aten.addmm(%b, %x, %w, alpha=2) : !t
  // expected-remark @below {{missed matmul_all_reduce: the matmul is not `x @ matrix + bias`}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}
