// RUN: ascir-opt %s --decompose=legal-ops=aten.matmul --verify-diagnostics --verify-unchanged

// A misspelt name would otherwise leave its operation illegal.
// RUN: not ascir-opt %s --decompose=legal-ops=aten.matmull 2>&1 | filecheck %s
// CHECK: decompose: unknown operation 'aten.matmull'{{.*}}aten.matmul

!q = !torch.tensor<[4, 16], f32>

// The expansion would draw other random numbers than eager does.
func.func @dropout(%q: !q, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed decompose: it has dropout}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, dropout_p=0.1) : !q
  func.return %r : !q
}

// Eager's causal kernel masks before it scales, and the expansion after.
func.func @negative_scale(%q: !q, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed decompose: it is causal, and the scale is not positive}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, is_causal=true, scale=-0.5) : !q
  func.return %r : !q
}

// Eager raises, and the expansion's casts would hide that.
func.func @mixed_dtypes(%q: !q, %k: !torch.tensor<[4, 16], f16>, %v: !torch.tensor<[4, 16], f16>) -> !q {
  // expected-remark @below {{missed decompose: the dtypes differ}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// The keys' depth may not be the queries'.
func.func @unproved_depth(%q: !q, %k: !torch.tensor<[4, depth], f32>, %v: !q) -> !q {
  // expected-remark @below {{missed decompose: query and key are not proved equal in depth}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// There may be more keys than values.
func.func @unproved_length(%q: !q, %k: !torch.tensor<[keys, 16], f32>, %v: !q) -> !q {
  // expected-remark @below {{missed decompose: key and value are not proved equal in length}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !q
  func.return %r : !q
}

// The mask may not broadcast to the scores.
func.func @unproved_mask(%q: !q, %k: !q, %v: !q, %m: !torch.tensor<[4, keys], bool>) -> !q {
  // expected-remark @below {{missed decompose: the mask is not proved to fit}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, attn_mask=%m) : !q
  func.return %r : !q
}

// The two batch sizes may not broadcast.
func.func @unproved_batch(%q: !torch.tensor<[m, 4, 16], f32>, %k: !torch.tensor<[n, 4, 16], f32>, %v: !torch.tensor<[n, 4, 16], f32>) -> !torch.tensor<[m, 4, 16], f32> {
  // expected-remark @below {{missed decompose: the shape of aten.matmul cannot be proved}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v) : !torch.tensor<[m, 4, 16], f32>
  func.return %r : !torch.tensor<[m, 4, 16], f32>
}

// Matrices have no heads to group.
func.func @grouped_without_heads(%q: !q, %k: !q, %v: !q) -> !q {
  // expected-remark @below {{missed decompose: enable_gqa needs a head axis}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !q
  func.return %r : !q
}

// The number of query heads may be odd.
func.func @unproved_groups(%q: !torch.tensor<[heads, 4, 16], f32>, %k: !torch.tensor<[2, 4, 16], f32>, %v: !torch.tensor<[2, 4, 16], f32>) -> !torch.tensor<[heads, 4, 16], f32> {
  // expected-remark @below {{missed decompose: the query heads are not proved to be a multiple of the key heads}}
  %r = torch.aten.scaled_dot_product_attention(%q, %k, %v, enable_gqa=true) : !torch.tensor<[heads, 4, 16], f32>
  func.return %r : !torch.tensor<[heads, 4, 16], f32>
}

// `as_strided` depends on the layout of eager's result.
func.func @observed_strides(%q: !q) -> !torch.tensor<[4], f32> {
  // expected-remark @below {{missed decompose: the program can observe the strides of the result}}
  %r = torch.aten.scaled_dot_product_attention(%q, %q, %q) : !q
  %v = torch.aten.as_strided(%r, [4], [2]) : !torch.tensor<[4], f32>
  func.return %v : !torch.tensor<[4], f32>
}
