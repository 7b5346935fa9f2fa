// RUN: ascir-opt %s --read-on-host --target=cpu --verify-unchanged

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>
!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[2, 4, 32, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 32], bool>

// A C kernel raises for a bad id by itself.
func.func @lookup(%table: !table, %ids: !ids) -> !rows {
  %r = kernel.launch([%ids, %table], strides=[[1], [16, 1], [16, 1]]) {
  ^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=16, tile=[1, 16]) {
      %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
      %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
      kernel.store(%row, %to, strides=[16, 1])
    }
  } : !rows
  func.return %r : !rows
}

// A call that is causal as well is left as it is.
func.func @causal(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask, is_causal=true) : !q
  func.return %r : !q
}

// Fewer keys would draw other random numbers.
func.func @dropout(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask, dropout_p=0.5) : !q
  func.return %r : !q
}
