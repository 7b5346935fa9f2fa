// RUN: ascir-opt %s --target=cpu --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!q = !torch.tensor<[2, 4, 16, 64], f16>

// A bias would have to be merged into the mask.
func.func @bias(%q: !q, %bias: !torch.tensor<[16, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: library_attention: chosen
  %taken = npu.attention(%q, %q, %q, scale=0.5) : !q
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: library_attention: refused: a bias is left as the model has it
  %refused = npu.attention(%q, %q, %q, scale=0.5, bias=%bias) : !q
  func.return
}

// A band would have to be written out as a mask.
func.func @band(%q: !q) {
  // CHECK: :[[# @LINE + 2]]:3: npu.attention
  // CHECK: library_attention: refused: it takes no band
  %refused = npu.attention(%q, %q, %q, scale=0.5, before=3, after=0, zeroes_empty=false) : !q
  func.return
}
