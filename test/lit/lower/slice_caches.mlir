// RUN: ascir-opt %s --slice-caches --target=cpu | filecheck %s --check-prefix=ASKED
// RUN: ascir-opt %s --read-on-host --target=cpu | filecheck %s

// On Ascend, only the vendor's attention is given lengths.
// RUN: ascir-opt %s --slice-caches --verify-unchanged

!q = !torch.tensor<[2, 4, 1, 64], f16>
!cache = !torch.tensor<[2, 4, 32, 64], f16>
!mask = !torch.tensor<[2, 1, 1, 32], bool>

// The library's attention gets slices of the caches and the mask, as long as the longest sequence.
// ASKED-LABEL: func.func @lengths(
// ASKED:         %[[LENGTH:.*]] = npu.key_lengths(%mask) : !torch.int{{$}}
// ASKED-NEXT:    torch.aten.slice.Tensor(%cache, dim=2, start=0, end=%[[LENGTH]])
// CHECK-LABEL: func.func @lengths(
// CHECK:         %[[PLACES:.*]] = torch.aten.arange(32,
// CHECK:         torch.aten.where.self(%{{\w+}}, %[[PLACES]], %{{\w+}})
// CHECK:         %[[LENGTH:.*]] = npu.read_on_host({{.*}}, lengths={{\[}}[2, 32]]) : !torch.int{{$}}
// CHECK-NEXT:    %[[K:.*]] = torch.aten.slice.Tensor(%cache, dim=2, start=0, end=%[[LENGTH]])
// CHECK-NEXT:    %[[V:.*]] = torch.aten.slice.Tensor(%cache, dim=2, start=0, end=%[[LENGTH]])
// CHECK-NEXT:    %[[MASK:.*]] = torch.aten.slice.Tensor(%mask, dim=3, start=0, end=%[[LENGTH]])
// CHECK-NEXT:    torch.aten.scaled_dot_product_attention(%q, %[[K]], %[[V]], attn_mask=%[[MASK]])
func.func @lengths(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !mask) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
}

// In an additive mask, minus infinity drops a key. A key stays if any head keeps it.
// CHECK-LABEL: func.func @additive_mask(
// CHECK:         %[[DROPS:.*]] = torch.aten.eq.Scalar(%mask, -inf)
// CHECK-NEXT:    %[[BY_ALL:.*]] = torch.aten.all.dims(%[[DROPS]], dim=[1, 2])
// CHECK-NEXT:    %[[PLACES:.*]] = torch.aten.arange(32,
// CHECK:         torch.aten.where.self(%[[BY_ALL]], %{{\w+}}, %[[PLACES]])
// CHECK:         npu.read_on_host(
func.func @additive_mask(%q: !q, %cache: !cache {torch.weight = #torch.literal<"cache">}, %mask: !torch.tensor<[2, 4, 1, 32], f16>) -> !q {
  %written = torch.aten.add_.Tensor(%cache, 1) : !cache
  %r = torch.aten.scaled_dot_product_attention(%q, %cache, %cache, attn_mask=%mask) : !q
  func.return %r : !q
}
