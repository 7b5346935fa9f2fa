// RUN: ascir-opt %s -p 'optimize,lower' | filecheck %s
// RUN: ascir-opt %s --emit=python | filecheck %s --check-prefix=HOST

// The launch has no user, and stays. The read after it is not merged with the one before.
// CHECK: torch.aten.cumsum(%cache, 1)
// CHECK-NEXT: kernel.launch([%new], into=[%cache],
// CHECK: torch.aten.cumsum(%cache, 1)

// HOST: with in_place(written, cache_fit, new_fit) as written_out:
// HOST-NEXT: kernel_0{{.*}}[{{.*}}](new_fit, written_out)

!cache = !torch.tensor<[4, 8], f16>

func.func @main(%cache: !cache, %new: !torch.tensor<[4, 3], f16>) -> !cache {
  %before = torch.aten.cumsum(%cache, 1) : !cache
  %written = kernel.launch([%new], into=[%cache], strides=[[3, 1], [8, 1]]) {
  ^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
    kernel.segment(rows=[4], width=3) {
      %row = kernel.load(%from, strides=[3, 1]) : !kernel.row<3, f16>
      kernel.store(%row, %to, offset=2, strides=[8, 1])
    }
  } : !cache
  %after = torch.aten.cumsum(%cache, 1) : !cache
  %change = torch.aten.sub.Tensor(%after, %before) : !cache
  func.return %change : !cache
}
