// RUN: ascir-opt %s --fuse-latent-attention | filecheck %s
// RUN: ascir-opt %s --fuse-latent-attention --target=cpu | filecheck %s

// `latent_attention_refusals.mlir` changes these programs, one line at a time.

!q = !torch.tensor<[2, 8, 1, 96], f16>
!latent = !torch.tensor<[2, 4096, 512], f16>
!rope = !torch.tensor<[2, 1, 4096, 64], f16>
!weight = !torch.tensor<[512, 512], f16>
!heads = !torch.tensor<[2, 8, 4096, 64], f16>
!half = !torch.tensor<[2, 8, 4096, 32], f16>
!mask = !torch.tensor<[2, 1, 1, 4096], bool>
!r = !torch.tensor<[2, 8, 1, 32], f16>

// The keys' columns of the weight go to the query, and the values' to the result.
// CHECK-LABEL: func.func @step(
// CHECK-NOT:     torch.aten.linear
// CHECK:         torch.aten.slice.Tensor({{.*}}, dim=2, start=0, end=32) : !torch.tensor<[512, 8, 32], f16>
// CHECK:         npu.head_matmul({{.*}}) : !torch.tensor<[2, 8, 512], f16>
// CHECK:         npu.latent_attention(%{{.*}}, %latent, %{{.*}}, %{{.*}}, %mask, scale=0.125)
// CHECK:         torch.aten.slice.Tensor({{.*}}, dim=2, start=32, end=64) : !torch.tensor<[512, 8, 32], f16>
// CHECK:         npu.head_matmul({{.*}}) : !torch.tensor<[2, 8, 32], f16>
// CHECK:         torch.aten.where.self(
func.func @step(
    %q: !q, %latent: !latent, %rope: !rope, %mask: !mask,
    %by_head: !torch.tensor<[2, 8, 1, 4096], bool>, %bias: !torch.tensor<[512], f16>,
    %w: !weight {torch.weight = #torch.literal<"w">}
) -> !r {
  %wide = torch.aten.linear(%latent, %w) : !latent
  %split = torch.aten.reshape(%wide, [2, 4096, 8, 64]) : !torch.tensor<[2, 4096, 8, 64], f16>
  %heads = torch.aten.permute(%split, [0, 2, 1, 3]) : !heads
  %own = torch.aten.slice.Tensor(%heads, dim=3, start=0, end=32) : !half
  %v = torch.aten.slice.Tensor(%heads, dim=3, start=32, end=64) : !half
  %shared = torch.aten.expand(%rope, [2, 8, 4096, 64]) : !heads
  %k = torch.aten.cat([%own, %shared], 3) : !torch.tensor<[2, 8, 4096, 96], f16>
  %fill = torch.aten.full([], -inf, dtype=f16, device=device) : !torch.tensor<[], f16>
  %zero = torch.aten.full([], 0.0, dtype=f16, device=device) : !torch.tensor<[], f16>
  %added = torch.aten.where.self(%mask, %zero, %fill) : !torch.tensor<[2, 1, 1, 4096], f16>
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%added, scale=0.125) : !r
  %used = torch.aten.neg(%r) : !r
  func.return %used : !r
}

// A cached latent needs no rotary part, and may have a weight for keys and one for values.
// The sinks stay.
// CHECK-LABEL: func.func @two_weights(
// CHECK:         npu.latent_attention(%{{.*}}, %written, none, none, {{.*}}, sinks=%sinks)
// CHECK-NOT:     torch.aten.where.self(
// CHECK:         func.return
func.func @two_weights(
    %q: !torch.tensor<[2, 8, 1, 64], f16>, %cache: !latent {torch.weight = #torch.literal<"cache">},
    %sinks: !torch.tensor<[8], f32>, %bias: !torch.tensor<[4096], f16>,
    %wk: !weight {torch.weight = #torch.literal<"wk">}, %wv: !weight {torch.weight = #torch.literal<"wv">}
) -> !torch.tensor<[2, 8, 1, 64], f16> {
  %written = torch.aten.add_.Tensor(%cache, 1) : !latent
  %keys = torch.aten.linear(%written, %wk) : !latent
  %values = torch.aten.linear(%written, %wv) : !latent
  %split_k = torch.aten.reshape(%keys, [2, 4096, 8, 64]) : !torch.tensor<[2, 4096, 8, 64], f16>
  %split_v = torch.aten.reshape(%values, [2, 4096, 8, 64]) : !torch.tensor<[2, 4096, 8, 64], f16>
  %k = torch.aten.permute(%split_k, [0, 2, 1, 3]) : !heads
  %v = torch.aten.permute(%split_v, [0, 2, 1, 3]) : !heads
  %r = npu.attention(%q, %k, %v, scale=0.125, sinks=%sinks) : !torch.tensor<[2, 8, 1, 64], f16>
  %used = torch.aten.neg(%r) : !torch.tensor<[2, 8, 1, 64], f16>
  func.return %used : !torch.tensor<[2, 8, 1, 64], f16>
}
