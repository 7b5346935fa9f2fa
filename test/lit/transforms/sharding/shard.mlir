// RUN: ascir-opt %s --split-input-file --shard=tensor-parallel=2 --verify-diagnostics | filecheck %s

// A feed-forward layer is split by columns and then by rows. Only the first rank adds the bias.
// CHECK-LABEL: func.func @feed_forward(
// CHECK-SAME:  %up: !torch.tensor<[8, 8], f16> {torch.weight = #torch.literal<"up">, torch.part = #torch.literal<[0, 16, {{\[\[\[}}0, 8]], {{\[\[}}8, 16]]]]>}
// CHECK-SAME:  %down: !torch.tensor<[8, 8], f16> {torch.weight = #torch.literal<"down">, torch.part = #torch.literal<[1, 16,
// CHECK:       %h = torch.aten.linear(%x, %up) : !torch.tensor<[n, 8], f16>
// CHECK:       %[[BIAS:.*]] = torch.aten.where.self(%{{\w+}}, %b,
// CHECK-NEXT:  %[[TERM:.*]] = torch.aten.linear(%a, %down, bias=%[[BIAS]])
// CHECK-NEXT:  all_reduce(%[[TERM]], "sum", "0")
// CHECK-NEXT:  %y = torch._c10d_functional.wait_tensor
// CHECK-NEXT:  func.return %y
!x = !torch.tensor<[n, 8], f16>
!h = !torch.tensor<[n, 16], f16>
func.func @feed_forward(
    %x: !x,
    %up: !torch.tensor<[16, 8], f16> {torch.weight = #torch.literal<"up">},
    %down: !torch.tensor<[8, 16], f16> {torch.weight = #torch.literal<"down">},
    %b: !torch.tensor<[8], f16> {torch.weight = #torch.literal<"b">}
) -> !x {
  %h = torch.aten.linear(%x, %up) : !h
  %a = torch.aten.relu(%h) : !h
  // expected-remark @below {{applied tensor_parallel: a rank is spared 256 B of weights}}
  %y = torch.aten.linear(%a, %down, bias=%b) : !x
  func.return %y : !x
}

// -----

// A packed projection gives each rank its heads of each slice. Both hold the one key head.
// CHECK-LABEL: func.func @packed(
// CHECK-SAME:  torch.part = #torch.literal<[0, 24, {{\[\[\[}}0, 8], [16, 24]], {{\[\[}}8, 24]]]]>
// CHECK:       %q = torch.aten.slice.Tensor(%both, dim=2, start=0, end=8)
// CHECK:       %k = torch.aten.slice.Tensor(%both, dim=2, start=8, end=16)
// CHECK:       scaled_dot_product_attention{{.*}} : !torch.tensor<[1, 1, n, 8], f16>
// CHECK:       all_reduce
!x = !torch.tensor<[1, n, 8], f16>
!q = !torch.tensor<[1, 2, n, 8], f16>
func.func @packed(
    %x: !x,
    %w: !torch.tensor<[24, 8], f16> {torch.weight = #torch.literal<"w">},
    %out: !torch.tensor<[8, 16], f16> {torch.weight = #torch.literal<"out">}
) -> !x {
  %both = torch.aten.linear(%x, %w) : !torch.tensor<[1, n, 24], f16>
  %q = torch.aten.slice.Tensor(%both, dim=2, start=0, end=16) : !torch.tensor<[1, n, 16], f16>
  %k = torch.aten.slice.Tensor(%both, dim=2, start=16, end=24) : !x
  %heads = torch.aten.reshape(%q, [1, n, 2, 8]) : !torch.tensor<[1, n, 2, 8], f16>
  %query = torch.aten.permute(%heads, [0, 2, 1, 3]) : !q
  %key = torch.aten.reshape(%k, [1, 1, n, 8]) : !torch.tensor<[1, 1, n, 8], f16>
  %a = torch.aten.scaled_dot_product_attention(%query, %key, %key, enable_gqa=true) : !q
  %tokens = torch.aten.permute(%a, [0, 2, 1, 3]) : !torch.tensor<[1, n, 2, 8], f16>
  %merged = torch.aten.reshape(%tokens, [1, n, 16]) : !torch.tensor<[1, n, 16], f16>
  // expected-remark @below {{applied tensor_parallel}}
  %y = torch.aten.linear(%merged, %out) : !x
  func.return %y : !x
}

// -----

// Two blocks whose results are added have one all-reduce. The residual is added after it.
// CHECK-LABEL: func.func @one_sum(
// CHECK-NOT:   all_reduce
// CHECK:       %[[BOTH:.*]] = torch.aten.add.Tensor(%y, %scaled)
// CHECK-NEXT:  all_reduce(%[[BOTH]],
// CHECK-NEXT:  %s = torch._c10d_functional.wait_tensor
// CHECK-NEXT:  torch.aten.add.Tensor(%x, %s)
!x = !torch.tensor<[8, 8], f16>
func.func @one_sum(
    %x: !x,
    %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">},
    %c: !x {torch.weight = #torch.literal<"c">}, %d: !x {torch.weight = #torch.literal<"d">}
) -> !x {
  %h = torch.aten.mm(%x, %a) : !x
  // expected-remark @below {{applied tensor_parallel}}
  %y = torch.aten.mm(%h, %b) : !x
  %g = torch.aten.mm(%x, %c) : !x
  // expected-remark @below {{applied tensor_parallel}}
  %z = torch.aten.mm(%g, %d) : !x
  %scaled = torch.aten.mul.Tensor(%z, %x) : !x
  %s = torch.aten.add.Tensor(%y, %scaled) : !x
  %r = torch.aten.add.Tensor(%x, %s) : !x
  func.return %r : !x
}

// -----

// A large head is split alone, and so is what the model's plan names. A small one is not worth it.
// CHECK-LABEL: func.func @alone(
// CHECK:       torch.aten.linear(%x, %planned) : !torch.tensor<[1, 32768], f16>
// CHECK:       all_gather_into_tensor
// CHECK:       torch.aten.linear(%x, %large) : !torch.tensor<[1, 32768], f16>
// CHECK:       %z = torch.aten.linear(%{{\w+}}, %small) : !torch.tensor<[1, 2], f16>
!x = !torch.tensor<[1, 4096], f16>
!w = !torch.tensor<[65536, 4096], f16>
!y = !torch.tensor<[1, 65536], f16>
!z = !torch.tensor<[1, 2], f16>
func.func @alone(
    %x: !x,
    %planned: !w {torch.weight = #torch.literal<"planned">, torch.seed = #torch.literal<"columns">},
    %large: !w {torch.weight = #torch.literal<"large">},
    %small: !torch.tensor<[2, 65536], f16> {torch.weight = #torch.literal<"small">}
) -> (!y, !z) {
  // expected-remark @below {{applied tensor_parallel: a rank is spared 268 MB of weights}}
  %h = torch.aten.linear(%x, %planned) : !y
  %p = torch.aten.softmax.int(%h, 1) : !y
  // expected-remark @below {{applied tensor_parallel: a rank is spared 268 MB of weights}}
  %y = torch.aten.linear(%x, %large) : !y
  // expected-remark @below {{missed tensor_parallel: the weight stays replicated: it would save an estimated}}
  %z = torch.aten.linear(%p, %small) : !z
  func.return %y, %z : !y, !z
}

// -----

// The ranks agree on a row's largest element, unless it only scales a rounding of half precision.
// CHECK-LABEL: func.func @largest(
// CHECK:       all_gather_into_tensor
// CHECK:       torch.aten.amax(%{{\w+}}, dim=[0])
// CHECK-LABEL: func.func @rounded(
// CHECK-NOT:   all_gather
// CHECK:       all_reduce(%{{\w+}}, "sum", "0")
!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!row = !torch.tensor<[8, 1], f32>
func.func @largest(%x: !wide, %a: !wide {torch.weight = #torch.literal<"a">}, %b: !wide {torch.weight = #torch.literal<"b">}) -> !wide {
  %h = torch.aten.mm(%x, %a) : !wide
  %size = torch.aten.abs(%h) : !wide
  %most = torch.aten.amax(%size, dim=[1], keepdim=true) : !row
  %step = torch.aten.div.Tensor(%most, 127.0) : !row
  %steps = torch.aten.div.Tensor(%h, %step) : !wide
  %levels = torch.aten.round(%steps) : !wide
  %rounded = torch.aten.mul.Tensor(%levels, %step) : !wide
  // expected-remark @below {{applied tensor_parallel}}
  %y = torch.aten.mm(%rounded, %b) : !wide
  func.return %y : !wide
}
func.func @rounded(%x: !x, %c: !x {torch.weight = #torch.literal<"c">}, %d: !wide {torch.weight = #torch.literal<"d">}) -> !wide {
  %narrow = torch.aten.mm(%x, %c) : !x
  %h = torch.aten._to_copy(%narrow, dtype=f32) : !wide
  %size = torch.aten.abs(%h) : !wide
  %most = torch.aten.amax(%size, dim=[1], keepdim=true) : !row
  %step = torch.aten.div.Tensor(%most, 127.0) : !row
  %steps = torch.aten.div.Tensor(%h, %step) : !wide
  %levels = torch.aten.round(%steps) : !wide
  %rounded = torch.aten.mul.Tensor(%levels, %step) : !wide
  // expected-remark @below {{applied tensor_parallel}}
  %y = torch.aten.mm(%rounded, %d) : !wide
  func.return %y : !wide
}
