// RUN: ascir-opt %s --pack-weights --target=cpu | filecheck %s
// RUN: ascir-opt %s --pack-weights --target=cpu --disable=packed_linear | filecheck %s --check-prefix=UNPACKED
// RUN: ascir-opt %s --pack-weights --verify-unchanged

!x = !torch.tensor<[4, 128], f32>
!w = !torch.tensor<[128, 128], f32>
!b = !torch.tensor<[128], f32>
!row = !torch.tensor<[1, 512], f32>
!large = !torch.tensor<[512, 512], f32>

// The smallest weight that is packed has 128 * 128 elements.
// CHECK-LABEL: func.func @linear(
// CHECK-NEXT:    %[[R:.*]] = npu.packed_linear(%x, %w, bias=%b) :
// CHECK-NEXT:    func.return %[[R]]
// UNPACKED-LABEL: func.func @linear(
// UNPACKED-NEXT:    torch.aten.linear(
func.func @linear(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.aten.linear(%x, %w, %b) : !x
  func.return %r : !x
}

// The library wants a weight as Linear stores it, and takes the activation in.
// CHECK-LABEL: func.func @addmm_and_relu(
// CHECK-NEXT:    %[[W:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT:    %[[R:.*]] = npu.packed_linear(%x, %[[W]], bias=%b, activation="relu") :
// CHECK-NEXT:    func.return %[[R]]
func.func @addmm_and_relu(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !b {torch.weight = #torch.literal<"b">}) -> !x {
  %product = torch.aten.addmm(%b, %x, %w) : !x
  %r = torch.aten.relu(%product) : !x
  func.return %r : !x
}

// Each form of GELU is an activation of its own.
// CHECK-LABEL: func.func @other_activations(
// CHECK-NEXT:    npu.packed_linear(%x, %w, activation="silu") :
// CHECK-NEXT:    npu.packed_linear({{.*}}, activation="gelu") :
// CHECK-NEXT:    npu.packed_linear({{.*}}, activation="gelu_tanh") :
// CHECK-NEXT:    func.return
func.func @other_activations(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> !x {
  %first = torch.aten.linear(%x, %w) : !x
  %silu = torch.aten.silu(%first) : !x
  %second = torch.aten.linear(%silu, %w) : !x
  %gelu = torch.aten.gelu(%second) : !x
  %third = torch.aten.linear(%gelu, %w) : !x
  %r = torch.aten.gelu(%third, approximate="tanh") : !x
  func.return %r : !x
}

// The activation stays outside if something else needs the value before it.
// CHECK-LABEL: func.func @second_user(
// CHECK-NEXT:    %[[PRODUCT:.*]] = npu.packed_linear(%x, %w) :
// CHECK-NEXT:    torch.aten.relu(%[[PRODUCT]])
func.func @second_user(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}) -> (!x, !x) {
  %product = torch.aten.linear(%x, %w) : !x
  %r = torch.aten.relu(%product) : !x
  func.return %r, %product : !x, !x
}

// One row reads each weight once, so a packed copy gains nothing.
// CHECK-LABEL: func.func @one_row(
// CHECK-NEXT:    npu.packed_linear(%x, %w, packs=false) :
func.func @one_row(%x: !row, %w: !large {torch.weight = #torch.literal<"w">}) -> !row {
  %r = torch.aten.linear(%x, %w) : !row
  func.return %r : !row
}

// With packing switched off, a large weight still goes to the library.
// CHECK-LABEL: func.func @large_weight(
// CHECK-NEXT:    npu.packed_linear(%x, %w) :
// UNPACKED-LABEL: func.func @large_weight(
// UNPACKED-NEXT:    npu.packed_linear(%x, %w, packs=false) :
func.func @large_weight(%x: !torch.tensor<[batch, 4, 512], f32>, %w: !large {torch.weight = #torch.literal<"w">}) -> !torch.tensor<[batch, 4, 512], f32> {
  %r = torch.aten.linear(%x, %w) : !torch.tensor<[batch, 4, 512], f32>
  func.return %r : !torch.tensor<[batch, 4, 512], f32>
}

// A weight that is an input cannot be packed. For one row it goes to the library all the same.
// CHECK-LABEL: func.func @one_row_times_an_input(
// CHECK-NEXT:    npu.library_linear(%x, %w, none) :
func.func @one_row_times_an_input(%x: !row, %w: !large) -> !row {
  %r = torch.aten.linear(%x, %w) : !row
  func.return %r : !row
}
