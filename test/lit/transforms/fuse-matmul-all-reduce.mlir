// RUN: ascir-opt %s --fuse-matmul-all-reduce --remarks -o %t 2>&1 | filecheck %s
// RUN: filecheck %s --check-prefix=IR < %t
// RUN: ascir-opt %t --target=cpu --lower | filecheck %s --check-prefix=APART
// RUN: ascir-opt %s --target=ascend910_93 --fuse-matmul-all-reduce --remarks -o %t 2>&1 | filecheck %s --check-prefix=A3

// A3: missed matmul_all_reduce: {{.*}}ascend910_93 has no fused matmul and all-reduce

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
#sum_ = #torch.literal<"_c10d_functional::all_reduce_(Tensor(a!) input, str reduce_op, Any group_name) -> Tensor(a!)">
#wait = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">
!t = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!token = !torch.tensor<[1, 8], f16>

// IR-LABEL: @fused
// IR-NEXT: = npu.matmul_all_reduce(%x, %w, group_name="0")
// IR-NEXT: func.return
// APART-LABEL: @fused
// APART: torch.aten.linear
// APART-NEXT: all_reduce({{.*}}, "sum", "0")
// APART-NEXT: wait_tensor
// APART-NEXT: func.return
// IR-NOT: npu.matmul_all_reduce
func.func @fused(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: applied matmul_all_reduce: npu_mm_all_reduce_base
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @second_group(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: a model's fused collectives must share one group, which is '0'
  %s = torch._c10d_functional.all_reduce(%p, "sum", "1") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @maximum(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: the reduction is max, not sum
  %s = torch._c10d_functional.all_reduce(%p, "max", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @in_place(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: the all-reduce is in place
  %s = torch._c10d_functional.all_reduce_(%p, "sum", "0") attributes {torch.schema = #sum_} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @fp32(%x: !wide, %w: !wide) -> !wide {
  %p = torch.aten.mm(%x, %w) : !wide
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: {{.*}}it takes f16 or bf16, not f32
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !wide
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !wide
  func.return %r : !wide
}

func.func @decode(%x: !token, %w: !t) -> !token {
  %p = torch.aten.mm(%x, %w) : !token
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: {{.*}}meant for prefill
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !token
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !token
  func.return %r : !token
}

func.func @open_inner_size(%x: !torch.tensor<[8, k], f16>, %w: !torch.tensor<[k, 8], f16>) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: {{.*}}may be 0 on some ranks only
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @partial_sum_is_used(%x: !t, %w: !t) -> (!t, !t) {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: aten.mm has another user
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r, %p : !t, !t
}

func.func @pending_is_used(%x: !t, %w: !t) -> (!t, !t) {
  %p = torch.aten.mm(%x, %w) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: the all-reduce's only user is not its wait
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r, %s : !t, !t
}

func.func @input_is_overwritten(%x: !t, %w: !t) -> !t {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: a write comes between aten.mm
  %p = torch.aten.mm(%x, %w) : !t
  %z = torch.aten.zero_(%x) : !t
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

func.func @scaled_product(%x: !t, %w: !t, %b: !torch.tensor<[8], f16>) -> !t {
  %p = torch.aten.addmm(%b, %x, %w, alpha=2) : !t
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed matmul_all_reduce: the matmul is not `x @ matrix + bias`
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}
