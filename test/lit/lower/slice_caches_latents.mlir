// RUN: ascir-opt %s --slice-latents --target=cpu | filecheck %s

// On Ascend, the vendor's operators take the lengths from the device.
// RUN: ascir-opt %s --slice-latents --verify-unchanged

!q = !torch.tensor<[2, 1, 4, 16], f32>
!cache = !torch.tensor<[2, 32, 16], f32>
!mask = !torch.tensor<[2, 1, 1, 32], bool>
!picks = !torch.tensor<[2, 1, 8], i32>

// Layers with one mask share the length.
// CHECK-LABEL: func.func @dense(
// CHECK:         %[[LENGTH:.*]] = npu.key_lengths(%mask)
// CHECK-NEXT:    torch.bind(%[[LENGTH]], latents0, lowest=1)
// CHECK-NEXT:    %[[KEYS:.*]] = torch.aten.slice.Tensor(%cache, dim=1, start=0, end=latents0)
// CHECK-NEXT:    %[[MASK:.*]] = torch.aten.slice.Tensor(%mask, dim=3, start=0, end=latents0)
// CHECK-NEXT:    npu.latent_attention(%q, %[[KEYS]], none, none, %[[MASK]],
// CHECK-NEXT:    torch.aten.slice.Tensor(%cache, dim=1, start=0, end=latents0)
func.func @dense(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %first = npu.latent_attention(%q, %cache, none, none, %mask, scale=0.25) : !q
  %second = npu.latent_attention(%first, %cache, none, none, %mask, scale=0.25) : !q
  func.return %second : !q
}

// The indexer scores the keys in use, and attention takes no more picks than that.
// CHECK-LABEL: func.func @sparse(
// CHECK:         %[[KEYS:.*]] = torch.aten.slice.Tensor(%cache, dim=1, start=0, end=latents0)
// CHECK-NEXT:    %[[ALL:.*]] = npu.pick_keys(%q, %[[KEYS]],
// CHECK-NEXT:    %[[PICKS:.*]] = torch.aten.slice.Tensor(%[[ALL]], dim=2, start=0, end=min(8, latents0))
// CHECK-NEXT:    npu.sparse_attention(%q, %cache, none, none, %[[PICKS]],
func.func @sparse(
    %q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %w: !torch.tensor<[2, 1, 4], f32>,
    %ends: !torch.tensor<[2, 1], i32>, %slots: !torch.tensor<[2, 33], i32>
) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %picks = npu.pick_keys(%q, %cache, %w, %ends, %slots, count=8) : !picks
  %r = npu.sparse_attention(%q, %cache, none, none, %picks, scale=0.25) : !q
  func.return %r : !q
}

// Keys that are no cache are likely to be all in use.
// CHECK-LABEL: func.func @no_cache(
// CHECK-NEXT:    npu.latent_attention(%q, %latent,
func.func @no_cache(%q: !q, %latent: !cache, %mask: !mask) -> !q {
  %r = npu.latent_attention(%q, %latent, none, none, %mask, scale=0.25) : !q
  func.return %r : !q
}
