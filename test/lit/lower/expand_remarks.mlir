// RUN: ascir-opt %s --fuse-gelu --expand-npu="keep-kernels=false" --target=cpu --verify-diagnostics | filecheck %s

!x = !torch.tensor<[4, 64], f32>

// A fusion that ends as several ATen calls is reported as missed, not as applied.
// CHECK-LABEL: func.func @taken_back(
// CHECK-NOT:     npu.gelu
// CHECK:         torch.aten.exp(
func.func @taken_back(%x: !x) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, 1.702) : !x
  %gate = torch.aten.sigmoid(%scaled) : !x
  // expected-remark @below {{missed gelu: it was matched, but runs as 4 ATen calls: no kernel took it}}
  %r = torch.aten.mul.Tensor(%x, %gate) : !x
  func.return %r : !x
}
