// RUN: ascir-opt %s --shard=sequence-parallel=2 --verify-diagnostics | filecheck %s

!x = !torch.tensor<[1, 4, 6, 8], f16>
!text = !torch.tensor<[1, 4, 3, 8], f16>
!w = !torch.tensor<[8, 8], f16>

// One all-to-all brings q, k and v to their heads, and one takes the result back to its tokens.
// CHECK-LABEL: func.func @ulysses(
// CHECK:       %[[OWN:.*]] = torch.aten.index_select(%x, 2, %{{\w+}}) : !torch.tensor<[1, 4, 3, 8], f16>
// CHECK-NEXT:  torch.aten.linear(%[[OWN]], %w)
// CHECK:       all_to_all_single
// CHECK:       scaled_dot_product_attention{{.*}} : !torch.tensor<[1, 2, 6, 8], f16>
// CHECK:       all_to_all_single
// CHECK-NEXT:  wait_tensor
// CHECK-NOT:   torch._c10d_functional.all
// CHECK:       scaled_dot_product_attention(%a, %text, %text) : !torch.tensor<[1, 4, 3, 8], f16>
// CHECK:       all_gather_into_tensor
// CHECK:       torch.aten.cumsum
func.func @ulysses(%x: !x, %text: !text, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %h = torch.aten.linear(%x, %w) : !x
  // expected-remark @below {{applied sequence_parallel: attention is split by heads}}
  %a = torch.aten.scaled_dot_product_attention(%h, %h, %h) : !x
  // expected-remark @below {{applied sequence_parallel: attention is split by queries}}
  %c = torch.aten.scaled_dot_product_attention(%a, %text, %text) : !x
  // expected-remark @below {{missed sequence_parallel: aten.cumsum takes all tokens: it needs the whole axis}}
  %s = torch.aten.cumsum(%c, 2) : !x
  %y = torch.aten.neg(%s) : !x
  func.return %y : !x
}

// Three heads are padded to four, and any number of tokens to an even one.
// CHECK-LABEL: func.func @padded(
// CHECK:       torch.aten.index_select(%x, 2, %{{\w+}}) : !torch.tensor<[1, 3, floordiv(n + 1, 2), 8], f16>
// CHECK:       scaled_dot_product_attention{{.*}} : !torch.tensor<[1, 2, n, 8], f16>
!any = !torch.tensor<[1, 3, n, 8], f16>
func.func @padded(%x: !any) -> !any {
  // expected-remark @below {{applied sequence_parallel: attention is split by heads}}
  %a = torch.aten.scaled_dot_product_attention(%x, %x, %x) : !any
  func.return %a : !any
}
