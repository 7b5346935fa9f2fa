// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// An operand is fitted to the strides that the kernel assumes: a weight at load, an input in each call.
// CHECK-LABEL: def load(
// CHECK:       [[W:\w+]] = fit(w, (8, 8), (8, 1), torch.float32)
// CHECK:       def forward(x):
// CHECK:       [[X:\w+]] = fit(x, (8, 8), (8, 1), torch.float32)
// CHECK-NEXT:  r = torch.empty((8, 8), dtype=torch.float32, device=device)
// CHECK-NEXT:  {{\w+}}[(1,)]([[X]], [[W]], r)
// CHECK-NEXT:  del [[X]]{{$}}
!x = !torch.tensor<[8, 8], f32>
func.func @main(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}) -> !x {
  %sum = torch.aten.add.Tensor(%x, %w) : !x
  %r = torch.aten.exp(%sum) : !x
  func.return %r : !x
}

// -----

// Long rows may have any pitch, so that is an argument of the kernel, as a run-time float is.
// CHECK-LABEL: def load(
// CHECK:       [[X:\w+]] = fit(x, (4, 64), (None, 1), torch.float32)
// CHECK:       {{\w+}}[(1,)]([[X]], r, [[X]].stride(0), float_bits(scale))
!x = !torch.tensor<[4, 64], f32>
func.func @main(%x: !x, %scale: !torch.float) -> !x {
  %scaled = torch.aten.mul.Tensor(%x, %scale) : !x
  %r = torch.aten.exp(%scaled) : !x
  func.return %r : !x
}

// -----

// The result has the strides that eager gives it.
// CHECK-LABEL: def load(
// CHECK:       r = torch.empty_strided((8, 8), (1, 8),
!x = !torch.tensor<[8, 8], f32>
func.func @main(%y: !x) -> !x {
  %x = torch.aten.permute(%y, [1, 0]) : !x
  %negated = torch.aten.neg(%x) : !x
  %r = torch.aten.exp(%negated) : !x
  func.return %r : !x
}

// -----

// A size that is not proved to be 0 or more is checked before the launch.
// CHECK-LABEL: def load(
// CHECK:       check_extents(8 * n - 16)
// CHECK:       torch.empty((n - 2, 8),
!x = !torch.tensor<[n, 8], f32>
func.func @main(%x: !x) -> !torch.tensor<[2*n - 2, 8], f32> {
  %negated = torch.aten.neg(%x) : !x
  %ones = torch.aten.full([n - 2, 8], 1, dtype=f32, device=device) : !torch.tensor<[n - 2, 8], f32>
  %r = torch.aten.cat([%negated, %ones]) : !torch.tensor<[2*n - 2, 8], f32>
  func.return %r : !torch.tensor<[2*n - 2, 8], f32>
}

// -----

// A size that only the run knows is read before it is allocated.
// CHECK-LABEL: def load(
// CHECK:       size = aten.sym_size.int(rows, 0)
// CHECK:       r = torch.empty((size, 8),
!rows = !torch.tensor<[u0, 8], f32>
func.func @main(%x: !torch.tensor<[8, 8], f32>, %mask: !torch.tensor<[8], bool>) -> !rows {
  %rows = torch.aten.index.Tensor(%x, [%mask]) : !rows
  %size = torch.aten.sym_size.int(%rows, 0) : !torch.int
  torch.bind(%size, u0, lowest=0)
  %negated = torch.aten.neg(%rows) : !rows
  %r = torch.aten.exp(%negated) : !rows
  func.return %r : !rows
}

// -----

// A kernel that writes in place runs in a block that copies a fitted operand back.
// CHECK-LABEL: def load(
// CHECK:       [[NEW:\w+]] = fit(new, (4, 3), (3, 1),
// CHECK-NEXT:  {{^ *}}[[CACHE:\w+]] = fit(cache, (4, 8), (8, 1),
// CHECK-NEXT:  with in_place(cache, [[CACHE]], [[NEW]]) as [[OUT:\w+]]:
// CHECK-NEXT:  {{\w+}}[(1,)]([[NEW]], [[OUT]])
// CHECK-NEXT:  del [[OUT]]
!cache = !torch.tensor<[4, 8], f16>
func.func @main(%cache: !cache, %new: !torch.tensor<[4, 3], f16>) {
  %written = kernel.launch(@main_kernel, [%new], into=[%cache], strides=[[3, 1], [8, 1]]) : !cache
  func.return
}
kernel.func(@main_kernel) {
^entry(%from: !kernel.buffer<f16>, %to: !kernel.buffer<f16>):
  kernel.segment(rows=[4], width=3) {
    %row = kernel.load(%from, strides=[3, 1]) : !kernel.row<3, f16>
    kernel.store(%row, %to, offset=2, strides=[8, 1])
  }
}
