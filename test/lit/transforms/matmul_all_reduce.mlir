// RUN: ascir-opt %s --fuse-matmul-all-reduce --verify-diagnostics | filecheck %s
// RUN: ascir-opt %s --fuse-matmul-all-reduce | ascir-opt --target=cpu --lower-to-kernels | filecheck %s --check-prefix=APART
// RUN: ascir-opt %s --fuse-matmul-all-reduce --target=ascend910_93 --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=A3

// A3: missed matmul_all_reduce: {{.*}}ascend910_93 has no fused matmul and all-reduce

#sum = #torch.literal<"_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor">
#sum_ = #torch.literal<"_c10d_functional::all_reduce_(Tensor(a!) input, str reduce_op, Any group_name) -> Tensor(a!)">
#wait = #torch.literal<"_c10d_functional::wait_tensor(Tensor tensor) -> Tensor">
!t = !torch.tensor<[8, 8], f16>

// The matmul, the all-reduce and its wait are one operation, which another target takes apart.
// CHECK-LABEL: func.func @fused(
// CHECK-NEXT:  %[[R:.*]] = npu.matmul_all_reduce(%x, %w, group_name="0")
// CHECK-NEXT:  func.return %[[R]]
// APART-LABEL: func.func @fused(
// APART:       torch.aten.linear
// APART-NEXT:  all_reduce_({{.*}}, "sum", "0")
// APART-NEXT:  wait_tensor
// APART-NEXT:  func.return
func.func @fused(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{applied matmul_all_reduce: npu_mm_all_reduce_base}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// A rank's bias and residual are added before the sum, as they were.
// CHECK-LABEL: func.func @bias_and_residual(
// CHECK-NEXT:  %[[R:.*]] = npu.matmul_all_reduce(%x, %w, bias=%b, addend=%residual, group_name="0")
// CHECK-NEXT:  func.return %[[R]]
func.func @bias_and_residual(%x: !t, %w: !t, %residual: !t, %b: !torch.tensor<[8], f16>) -> !t {
  %product = torch.aten.addmm(%b, %x, %w) : !t
  %p = torch.aten.add.Tensor(%residual, %product) : !t
  // expected-remark @below {{applied matmul_all_reduce: npu_mm_all_reduce_base}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "0") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}

// The vendor allows one group in a model, and the first function has taken it.
// CHECK-LABEL: func.func @second_group(
// CHECK-NOT:   npu.
// CHECK:       func.return
func.func @second_group(%x: !t, %w: !t) -> !t {
  %p = torch.aten.mm(%x, %w) : !t
  // expected-remark @below {{missed matmul_all_reduce: a model's fused collectives must share one group, which is '0'}}
  %s = torch._c10d_functional.all_reduce(%p, "sum", "1") attributes {torch.schema = #sum} : !t
  %r = torch._c10d_functional.wait_tensor(%s) attributes {torch.schema = #wait} : !t
  func.return %r : !t
}
