// RUN: ascir-opt %s --slice-caches --target=cpu --verify-unchanged

!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[2, 4, 32, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 32], bool>

// Keys that nothing writes are no cache, and are likely all in use.
func.func @no_cache(%q: !q, %cache: !cache, %mask: !mask) -> !q {
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
}

// Without a mask, every key counts.
func.func @no_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache) : !q
  func.return %r : !q
}

// A constant mask is not worth a wait in each call.
func.func @constant_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask {torch.weight = #torch.literal<"mask">}) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
}

// This mask does not tell the keys apart.
func.func @broadcast_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !torch.tensor<[2, 1, 1, 1], bool>) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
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
