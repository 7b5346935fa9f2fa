// RUN: ascir-opt %s --hoist-projections | filecheck %s

!x = !torch.tensor<[8, 8], f16>

// The second projection moves above the write, to the first.
// CHECK-LABEL: func.func @across_a_write(
// CHECK-NEXT:    torch.aten.linear(%x, %b)
// CHECK-NEXT:    torch.aten.linear(%x, %a)
// CHECK-NEXT:    torch.aten.add_.Tensor(%cache,
func.func @across_a_write(
    %x: !x, %cache: !x {torch.weight = #torch.literal<"cache">},
    %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}
) -> !x {
  %first = torch.aten.linear(%x, %a) : !x
  %written = torch.aten.add_.Tensor(%cache, %first) : !x
  %second = torch.aten.linear(%x, %b) : !x
  func.return %second : !x
}

// The write changes the input.
// CHECK-LABEL: func.func @input_is_written(
// CHECK-NEXT:    torch.aten.linear(%x, %a)
// CHECK-NEXT:    torch.aten.add_.Tensor(%x,
// CHECK-NEXT:    torch.aten.linear(%x, %b)
func.func @input_is_written(
    %x: !x, %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}
) -> !x {
  %first = torch.aten.linear(%x, %a) : !x
  %written = torch.aten.add_.Tensor(%x, %first) : !x
  %second = torch.aten.linear(%x, %b) : !x
  func.return %second : !x
}

// Without a write between them, the two can be merged where they are.
// CHECK-LABEL: func.func @no_write(
// CHECK-NEXT:    torch.aten.linear(%x, %a)
// CHECK-NEXT:    torch.aten.neg(
// CHECK-NEXT:    torch.aten.linear(%x, %b)
func.func @no_write(
    %x: !x, %a: !x {torch.weight = #torch.literal<"a">}, %b: !x {torch.weight = #torch.literal<"b">}
) -> (!x, !x) {
  %first = torch.aten.linear(%x, %a) : !x
  %negated = torch.aten.neg(%first) : !x
  %second = torch.aten.linear(%x, %b) : !x
  func.return %negated, %second : !x, !x
}

// The second weight is not there yet.
// CHECK-LABEL: func.func @later_weight(
// CHECK-NEXT:    torch.aten.linear(%x, %a)
func.func @later_weight(
    %x: !x, %cache: !x {torch.weight = #torch.literal<"cache">}, %a: !x {torch.weight = #torch.literal<"a">}
) -> !x {
  %first = torch.aten.linear(%x, %a) : !x
  %written = torch.aten.add_.Tensor(%cache, %first) : !x
  %second = torch.aten.linear(%x, %first) : !x
  func.return %second : !x
}
