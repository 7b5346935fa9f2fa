// Each operation prints as it is written here, also by way of the generic form.
// RUN: ascir-opt %s | filecheck %s
// RUN: ascir-opt %s --emit=generic --print-debuginfo | ascir-opt | filecheck %s

!x = !torch.tensor<[batch, 64], f16>
!y = !torch.tensor<[batch, 32], f16>
!w = !torch.tensor<[64, 64], f16>
!half = !torch.tensor<[32, 64], f16>

func.func private @fallback(%x: !x) -> !y {
  %r = torch.aten.glu(%x) : !y
  func.return %r : !y
}

// CHECK-LABEL: func.func private @layer(
// CHECK-NEXT:    %nz = host.fractal_nz(%w)
// CHECK-NEXT:    %r = host.forward() {
// CHECK:           host.yield([%hidden])
func.func private @layer(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %nz = host.fractal_nz(%w) : !w
  %r = host.forward() {
    %hidden = torch.aten.mm(%x, %nz) : !x
    host.yield([%hidden])
  } : !x
  func.return %r : !x
}

// CHECK-LABEL: func.func @main(
// CHECK:           %batch = host.size_of(%x, "x", 0, 2) : !torch.int
// CHECK:           host.check_tensor(%x, "x", [batch, 64], f16, device)
// CHECK-NEXT:      %hidden = func.call @layer(%x, %w)
// CHECK-NEXT:      %fit = host.fit(%hidden, [batch, 64], [none, 1], f16)
// CHECK-NEXT:      %new = host.empty(strides=[1, batch])
// CHECK-NEXT:      host.release([%hidden, %new])
// CHECK-NEXT:      %half = host.guarded([%fit], fallback="fallback", sizes=[lt(0, batch)], contiguous=[%fit]) {
func.func @main(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> !y {
  %r = host.forward() {
    %batch = host.size_of(%x, "x", 0, 2) : !torch.int
    torch.bind(%batch, batch)
    host.check_tensor(%x, "x", [batch, 64], f16, device)
    %hidden = func.call @layer(%x, %w) : (!x, !w) -> !x
    %fit = host.fit(%hidden, [batch, 64], [none, 1], f16) : !x
    %new = host.empty(strides=[1, batch]) : !x
    host.release([%hidden, %new])
    %half = host.guarded([%fit], fallback="fallback", sizes=[lt(0, batch)], contiguous=[%fit]) {
      %gated = torch.npu.npu_swiglu(%fit) : !y
      host.yield([%gated])
    } : !y
    host.yield([%half])
  } : !y
  func.return %r : !y
}

// CHECK-LABEL: func.func @weights(
// CHECK-NEXT:    %both = host.concatenated([%a, %b], 0)
// CHECK-NEXT:    %base = host.base_format(%both)
// CHECK-NEXT:    %packed = host.packed_linear(%base, none, "relu", none, true) : !torch.object
// CHECK:           %hidden = host.apply(%packed, %x)
// CHECK-NEXT:      %cast = host.with_dtype(%hidden, f16)
func.func @weights(%x: !x, %a: !half {torch.weight = #torch.literal<"a">}, %b: !half {torch.weight = #torch.literal<"b">}) {
  %both = host.concatenated([%a, %b], 0) : !w
  %base = host.base_format(%both) : !w
  %packed = host.packed_linear(%base, none, "relu", none, true) : !torch.object
  host.forward() {
    %hidden = host.apply(%packed, %x) : !x
    %cast = host.with_dtype(%hidden, f16) : !x
    host.yield([])
  }
  func.return
}

// CHECK-LABEL: func.func @checks(
// CHECK:           %count = host.integer_of(%n, "n") : !torch.int
// CHECK:           host.check_value(%n, "n", n)
// CHECK-NEXT:      host.check_range(n, "n", "n", 2, inf)
// CHECK-NEXT:      host.check_guard(lt(4, n), ["n"])
// CHECK-NEXT:      host.check_extents(n - 2)
func.func @checks(%n: !torch.int {torch.value = #torch.literal<n>}) {
  host.forward() {
    %count = host.integer_of(%n, "n") : !torch.int
    torch.bind(%count, n)
    host.check_value(%n, "n", n)
    host.check_range(n, "n", "n", 2, inf)
    host.check_guard(lt(4, n), ["n"])
    host.check_extents(n - 2)
    host.yield([])
  }
  func.return
}

// CHECK-LABEL: func.func @launch(
// CHECK:           host.in_place([%x], [%x], {{\[\[\]\]}}) {
// CHECK:             host.launch(@kernel_idle, [%out], sizes=[pitch], programs=8, pitches={{\[\[}}"pitch", 0, 0]], watched=[0])
func.func @launch(%x: !x) {
  host.forward() {
    host.in_place([%x], [%x], [[]]) {
    ^entry(%out: !x):
      host.launch(@kernel_idle, [%out], sizes=[pitch], programs=8, pitches=[["pitch", 0, 0]], watched=[0])
    }
    host.yield([])
  }
  func.return
}
kernel.func(@kernel_idle) {
^entry(%buffer: !kernel.buffer<f16>, %pitch: !kernel.scalar<i64>):
  %program = kernel.program() : !kernel.scalar<i64>
}
