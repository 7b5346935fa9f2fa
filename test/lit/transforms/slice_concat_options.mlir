// RUN: ascir-opt %s --fuse-slice-concat | filecheck %s --check-prefix=DEFAULT
// RUN: ascir-opt %s --fuse-slice-concat=max-segments=4 | filecheck %s --check-prefix=SEGMENTS
// RUN: ascir-opt %s --fuse-slice-concat=max-sources=1 | filecheck %s --check-prefix=SOURCES
// RUN: ascir-opt %s --fuse-slice-concat=max-masks=1 | filecheck %s --check-prefix=MASKS
// RUN: ascir-opt %s --fuse-slice-concat=max-masks=0 --verify-diagnostics=only-expected | filecheck %s --check-prefix=UNMASKED

!x = !torch.tensor<[batch, 64], f16>
!s = !torch.tensor<[batch, 5], f16>
!m = !torch.tensor<[batch, 1], bool>

// A run ends when it is full of segments or of sources, and a cat joins the runs.
// DEFAULT-LABEL: @fifteen_segments(
// DEFAULT-NEXT: npu.multi_slice_concat([%x, %y], [], {{.*}} : !torch.tensor<[batch, 75], f16>
// DEFAULT-NEXT: func.return

// SEGMENTS-LABEL: @fifteen_segments(
// SEGMENTS-COUNT-3: npu.multi_slice_concat({{.*}} widths=[5, 5, 5, 5],
// SEGMENTS-NEXT: npu.multi_slice_concat({{.*}} widths=[5, 5, 5],
// SEGMENTS-NEXT: torch.aten.cat(

// SOURCES-LABEL: @fifteen_segments(
// SOURCES-NEXT: [[X:%\w+]] = npu.multi_slice_concat([%x], [], {{.*}} : !torch.tensor<[batch, 40], f16>
// SOURCES-NEXT: [[Y:%\w+]] = npu.multi_slice_concat([%y], [], {{.*}} : !torch.tensor<[batch, 35], f16>
// SOURCES-NEXT: torch.aten.cat({{.}}[[X]], [[Y]]{{.}}, dim=1)
func.func @fifteen_segments(%x: !x, %y: !x) -> !torch.tensor<[batch, 75], f16> {
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=5) : !s
  %q = torch.aten.slice.Tensor(%y, dim=1, start=9, end=14) : !s
  %r = torch.aten.cat([%p, %p, %p, %p, %p, %p, %p, %p, %q, %q, %q, %q, %q, %q, %q], dim=1) : !torch.tensor<[batch, 75], f16>
  func.return %r : !torch.tensor<[batch, 75], f16>
}

// A run ends when it is full of masks. With no masks allowed, masked segments stay as they are.
// DEFAULT-LABEL: @two_masks(
// DEFAULT-NEXT: npu.multi_slice_concat([%x], [%m, %n], {{.*}} mask_indices=[0, 0, 1, -1, -1])

// MASKS-LABEL: @two_masks(
// MASKS-NEXT: npu.multi_slice_concat([%x], [%m], {{.*}} mask_indices=[0, 0])
// MASKS-NEXT: npu.multi_slice_concat([%x], [%n], {{.*}} mask_indices=[0, -1, -1])
// MASKS-NEXT: torch.aten.cat(

// UNMASKED-LABEL: @two_masks(
// UNMASKED: npu.multi_slice_concat([%x], [], {{.*}} mask_indices=[-1, -1])
// UNMASKED-NEXT: torch.aten.cat([%u, %u, %v,
func.func @two_masks(%x: !x, %m: !m, %n: !m) -> !torch.tensor<[batch, 25], f16> {
  %zero = torch.aten.full([], 0.0, dtype=f16) : !torch.tensor<[], f16>
  %p = torch.aten.slice.Tensor(%x, dim=1, start=0, end=5) : !s
  // expected-remark @below {{missed slice_concat: max-masks=0 turns masked segments off}}
  %u = torch.aten.where.self(%m, %zero, %p) : !s
  %v = torch.aten.where.self(%n, %zero, %p) : !s
  %r = torch.aten.cat([%u, %u, %v, %p, %p], dim=1) : !torch.tensor<[batch, 25], f16>
  func.return %r : !torch.tensor<[batch, 25], f16>
}
