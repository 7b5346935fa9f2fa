// RUN: ascir-opt %s -o %t.before
// RUN: ascir-opt %s --decompose=legal-ops=aten.matmul --remarks -o %t.after 2>&1 | filecheck %s
// RUN: diff %t.before %t.after

!q = !torch.tensor<[4, 16], f32>

func.func @dropout(%q: !q, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: it has dropout
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, dropout_p=0.1) : !q
  func.return %r : !q
}

func.func @negative_scale(%q: !q, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: it is causal, and the scale is not positive
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=-0.5) : !q
  func.return %r : !q
}

func.func @mixed_dtypes(%q: !q, %k: !torch.tensor<[4, 16], f16>, %v: !torch.tensor<[4, 16], f16>) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: the dtypes differ
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

func.func @unproved_depth(%q: !q, %k: !torch.tensor<[4, depth], f32>, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: query and key are not proved equal in depth
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

func.func @unproved_length(%q: !q, %k: !torch.tensor<[keys, 16], f32>, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: key and value are not proved equal in length
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

func.func @unproved_mask(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[4, keys], bool>) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: the mask is not proved to fit
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

func.func @unproved_batch(%q: !torch.tensor<[m, 4, 16], f32>, %k: !torch.tensor<[n, 4, 16], f32>, %v: !torch.tensor<[n, 4, 16], f32>) -> !torch.tensor<[m, 4, 16], f32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: the shape of aten.matmul cannot be proved
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[m, 4, 16], f32>
  func.return %r : !torch.tensor<[m, 4, 16], f32>
}

func.func @grouped_without_heads(%q: !q, %k: !q, %v: !q) -> !q {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: enable_gqa needs a head axis
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !q
  func.return %r : !q
}

func.func @unproved_groups(%q: !torch.tensor<[heads, 4, 16], f32>, %k: !torch.tensor<[2, 4, 16], f32>, %v: !torch.tensor<[2, 4, 16], f32>) -> !torch.tensor<[heads, 4, 16], f32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: the query heads are not proved to be a multiple of the key heads
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !torch.tensor<[heads, 4, 16], f32>
  func.return %r : !torch.tensor<[heads, 4, 16], f32>
}

func.func @observed_strides(%q: !q) -> !torch.tensor<[4], f32> {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: missed decompose: the program can observe the strides of the result
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f32>
  func.return %v : !torch.tensor<[4], f32>
}
