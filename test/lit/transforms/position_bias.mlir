// RUN: ascir-opt %s --fuse-written-out-attention | filecheck %s

!t = !torch.tensor<[2, 4, 16, 16], bf16>
!wide = !torch.tensor<[2, 4, 16, 16], f32>
!flat = !torch.tensor<[8, 16, 16], bf16>
!one = !torch.tensor<[2, 4, 1, 16], bf16>
!mask = !torch.tensor<[16, 16], bool>
!positions = !torch.tensor<[16], i32>
!bias = !torch.tensor<[16], bf16>
!scalar = !torch.tensor<[], bf16>

// `baddbmm` on flattened heads. The bias stays one value a key, and takes the scale.
// CHECK-LABEL: func.func @accumulated(
// CHECK:       torch.aten.div.Tensor(%{{\w+}}, 0.3) : !torch.tensor<[16], f32>
// CHECK:       npu.attention(%q, %k, %v, mask=%{{\w+}}, scale=0.3, bias=%{{.*}}, scales_bias=true)
// CHECK:       torch.aten.mean.dim(%v,
func.func @accumulated(%q: !t, %k: !t, %v: !t, %positions: !positions, %keep: !mask) -> !t {
  %bias = torch.aten._to_copy(%positions, dtype=bf16) : !bias
  %zero = torch.aten.full([], 0.0, dtype=bf16, device=device) : !scalar
  %fill = torch.aten.full([], -3.0e+38, dtype=bf16, device=device) : !scalar
  %mask = torch.aten.where.self(%keep, %zero, %fill) : !torch.tensor<[16, 16], bf16>
  %flat_q = torch.aten.reshape(%q, [8, 16, 16]) : !flat
  %flat_k = torch.aten.reshape(%k, [8, 16, 16]) : !flat
  %kt = torch.aten.permute(%flat_k, [0, 2, 1]) : !flat
  %flat = torch.aten.baddbmm(%bias, %flat_q, %kt, alpha=0.3) : !flat
  %scores = torch.aten.reshape(%flat, [2, 4, 16, 16]) : !t
  %masked = torch.aten.add.Tensor(%scores, %mask) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// A bias in f32 loses each query's largest before it is rounded.
// CHECK-LABEL: func.func @wide_bias(
// CHECK:       %[[LARGEST:.*]] = torch.aten.amax(
// CHECK:       %[[SHIFT:.*]] = torch.aten.where{{.*}}%[[LARGEST]])
// CHECK:       torch.aten.sub.Tensor(%bias, %[[SHIFT]])
// CHECK:       npu.attention({{.*}}, scales_bias=true)
func.func @wide_bias(%q: !t, %kt: !t, %v: !t, %positions: !positions, %drop: !mask) -> !t {
  %bias = torch.aten._to_copy(%positions, dtype=f32) : !torch.tensor<[16], f32>
  %fill = torch.aten.full([], -inf, dtype=f32, device=device) : !torch.tensor<[], f32>
  %scores = torch.aten.matmul(%q, %kt) : !t
  %biased = torch.aten.add.Tensor(%scores, %bias) : !wide
  %masked = torch.aten.where.self(%drop, %fill, %biased) : !wide
  %weights = torch.aten.softmax.int(%masked, 3) : !wide
  %narrow = torch.aten._to_copy(%weights, dtype=bf16) : !t
  %r = torch.aten.matmul(%narrow, %v) : !t
  func.return %r : !t
}

// For one query a finite mask joins the bias, and no row is filled afterwards.
// CHECK-LABEL: func.func @one_query(
// CHECK:       %[[R:.*]] = npu.attention(%q, %{{\w+}}, %v, scale=1.0, bias=
// CHECK-NEXT:  func.return %[[R]]
func.func @one_query(
    %q: !one, %kt: !t, %v: !t, %positions: !positions, %drop: !torch.tensor<[16], bool>
) -> !one {
  %bias = torch.aten._to_copy(%positions, dtype=bf16) : !bias
  %fill = torch.aten.full([], -3.0e+38, dtype=bf16, device=device) : !scalar
  %scores = torch.aten.matmul(%q, %kt) : !one
  %biased = torch.aten.add.Tensor(%scores, %bias) : !one
  %masked = torch.aten.where.self(%drop, %fill, %biased) : !one
  %weights = torch.aten.softmax.int(%masked, 3) : !one
  %r = torch.aten.matmul(%weights, %v) : !one
  func.return %r : !one
}

// A bias of unknown size may hold a mask, so the fill goes into it.
// CHECK-LABEL: func.func @unknown_bias(
// CHECK:       %[[BIAS:.*]] = torch.aten.where.self(%keep, %bias,
// CHECK:       torch.aten.ne.Scalar(%[[BIAS]], -inf)
// CHECK:       npu.attention(
func.func @unknown_bias(%q: !t, %kt: !t, %v: !t, %bias: !bias, %keep: !mask) -> !t {
  %fill = torch.aten.full([], -3.0e+38, dtype=bf16, device=device) : !scalar
  %scores = torch.aten.matmul(%q, %kt) : !t
  %biased = torch.aten.add.Tensor(%scores, %bias) : !t
  %masked = torch.aten.where.self(%keep, %biased, %fill) : !t
  %weights = torch.aten.softmax.int(%masked, 3) : !t
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}
