// Each operation prints as it is written here, also by way of the generic form.
// RUN: ascir-opt %s | filecheck %s
// RUN: ascir-opt %s --emit=generic --print-debuginfo -o %t
// RUN: filecheck %s --check-prefix=GENERIC < %t
// RUN: ascir-opt %t | filecheck %s
// RUN: ascir-opt %s --print-debuginfo | ascir-opt | filecheck %s

// GENERIC: "torch.aten.cat"(%x, %x) <{tensors = #torch.literal<[_, _]>, dim = #torch.literal<1>}>
// GENERIC: "torch.higher_order.cond"(%p, %x) <{arguments = #torch.literal<[_, region, region, [_]]>}>

!x = !torch.tensor<[batch, 8], f32>

// Tensors are operands, and other arguments are literals. A call may give several results, or none.
// CHECK-LABEL: @calls(
// CHECK-NEXT: %c = torch.aten.cat([%x, %x], dim=1) : !torch.tensor<[batch, 16], f32>
// CHECK-NEXT: %i = torch.aten.index.Tensor(%x, [none, %c]) : !torch.tensor<[batch, batch, 16], f32>
// CHECK-NEXT: %values, %indices = torch.aten.sort(%x, descending=true) : !torch.tensor<[batch, 8], f32>, !torch.tensor<[batch, 8], i64>
// CHECK-NEXT: %n = torch.aten.sym_size.int(%x, 0) : !torch.int
// CHECK-NEXT: %f = torch.scalar("truediv", [%n, 2]) : !torch.float
// CHECK-NEXT: %b = torch.scalar("lt", [%f, 1.5]) : !torch.bool
// CHECK-NEXT: torch.aten._assert_scalar(%b, "too many rows")
func.func @calls(%x: !x) -> !torch.tensor<[batch, 16], f32> {
  %c = torch.aten.cat([%x, %x], dim=1) : !torch.tensor<[batch, 16], f32>
  %i = torch.aten.index.Tensor(%x, [none, %c]) : !torch.tensor<[batch, batch, 16], f32>
  %values, %indices = torch.aten.sort(%x, descending=true) : !x, !torch.tensor<[batch, 8], i64>
  %n = torch.aten.sym_size.int(%x, 0) : !torch.int
  %f = torch.scalar("truediv", [%n, 2]) : !torch.float
  %b = torch.scalar("lt", [%f, 1.5]) : !torch.bool
  torch.aten._assert_scalar(%b, "too many rows")
  func.return %c : !torch.tensor<[batch, 16], f32>
}

// Every kind of literal keeps its type and its bits.
// CHECK-LABEL: @literals(
// CHECK-NEXT{LITERAL}: %words = torch.constant([none, true, false, [], [[1], [2, 3]]]) : !torch.object
// CHECK-NEXT: %integers = torch.constant([0, -1, 9223372036854775807, -9223372036854775808]) : !torch.object
// CHECK-NEXT: %floats = torch.constant([1.0, 0.1, 1.0e-05, 1.0e+100, 5.0e-324]) : !torch.object
// CHECK-NEXT: %special = torch.constant([inf, -inf, nan, -0.0, complex(1.0, -0.0)]) : !torch.object
// CHECK-NEXT: %dtypes = torch.constant([bool, u8, i8, i16, i32, i64, f16, bf16, f32, f64, c64]) : !torch.object
// CHECK-NEXT: %names = torch.constant([torch.strided, torch.channels_last, torch.ops.aten.add.Tensor]) : !torch.object
// CHECK-NEXT: %devices = torch.constant([device, device("npu:0")]) : !torch.object
// CHECK-NEXT: %strings = torch.constant(["", "权重 é 🙂", "\22quoted\22 'too' \5C", "line\0Abreak\00", "// %x"]) : !torch.object
func.func @literals() -> !torch.object {
  %words = torch.constant([none, true, false, [], [[1], [2, 3]]]) : !torch.object
  %integers = torch.constant([0, -1, 9223372036854775807, -9223372036854775808]) : !torch.object
  %floats = torch.constant([1.0, 0.1, 1.0e-05, 1.0e+100, 5.0e-324]) : !torch.object
  %special = torch.constant([inf, -inf, nan, -0.0, complex(1.0, -0.0)]) : !torch.object
  %dtypes = torch.constant([bool, u8, i8, i16, i32, i64, f16, bf16, f32, f64, c64]) : !torch.object
  %names = torch.constant([torch.strided, torch.channels_last, torch.ops.aten.add.Tensor]) : !torch.object
  %devices = torch.constant([device, device("npu:0")]) : !torch.object
  %strings = torch.constant(["", "权重 é 🙂", "\22quoted\22 'too' \5C", "line\0Abreak\00", "// %x"]) : !torch.object
  func.return %words : !torch.object
}

// A size is a polynomial in normal form, and a name from the model may be in any script.
// CHECK-LABEL: @sizes(
// CHECK-SAME: %x: !torch.tensor<[15*batch, size("批"), size("none")], f16> {torch.input = #torch.literal<"dense[\22é\22]">}
// CHECK-SAME: %w: !torch.tensor<[], i64, "cpu"> {torch.weight = #torch.literal<"层.0.weight">}
// CHECK-SAME: torch.ranges = #torch.literal<{{.+}}"batch", 2, inf]]>
func.func @sizes(%x: !torch.tensor<[15*batch, size("批"), size("none")], f16> {torch.input = #torch.literal<"dense[\"é\"]">}, %w: !torch.tensor<[], i64, "cpu"> {torch.weight = #torch.literal<"层.0.weight">}) attributes {torch.ranges = #torch.literal<[["batch", 2, inf]]>} {
  // CHECK-NEXT: torch.constant([2*batch + 1, batch*batch, floordiv(batch, 2), mod(batch, 3), max(4, batch)])
  %s = torch.constant([batch + 1 + batch, batch*batch, floordiv(batch, 2), mod(batch, 3), max(batch, 4)]) : !torch.object
  func.return
}

// An operator from another library carries its schema.
// CHECK-LABEL: @custom_operator(
// CHECK-NEXT: %r = torch.demo.scale.out(%x, 2.0, mode="fast") attributes {torch.schema = #torch.literal<"demo::scale.out(Tensor x, float by, *, str mode=\22exact\22) -> Tensor">} : !torch.tensor<[batch, 8], f32>
func.func @custom_operator(%x: !x) -> !x {
  %r = torch.demo.scale.out(%x, 2.0, mode="fast") attributes {torch.schema = #torch.literal<"demo::scale.out(Tensor x, float by, *, str mode=\22exact\22) -> Tensor">} : !x
  func.return %r : !x
}

// A function argument of a higher-order operator is a region.
// CHECK-LABEL: @regions(
// CHECK-NEXT: %r = torch.higher_order.cond([%p, region, region, [%x]]) {
// CHECK-NEXT: {{.bb[0-9]+}}(%y: !torch.tensor<[batch, 8], f32>):
// CHECK-NEXT: %n = torch.aten.neg(%y) : !torch.tensor<[batch, 8], f32>
// CHECK-NEXT: torch.yield([%n])
// CHECK-NEXT: } {
// CHECK-NEXT: {{.bb[0-9]+}}(%z: !torch.tensor<[batch, 8], f32>):
// CHECK-NEXT: torch.yield([%z])
// CHECK-NEXT: } : !torch.tensor<[batch, 8], f32>
func.func @regions(%p: !torch.tensor<[], bool>, %x: !x) -> !x {
  %r = torch.higher_order.cond([%p, region, region, [%x]]) {
  ^bb0(%y: !x):
    %n = torch.aten.neg(%y) : !x
    torch.yield([%n])
  } {
  ^bb0(%z: !x):
    torch.yield([%z])
  } : !x
  func.return %r : !x
}

// A number that depends on data gets a name, which later types may use.
// CHECK-LABEL: @bind(
// CHECK-NEXT: %count = torch.aten.item(%n) : !torch.int
// CHECK-NEXT: torch.bind(%count, rows, lowest=0)
// CHECK-NEXT: %r = torch.aten.zeros([rows], dtype=f32, device=device) : !torch.tensor<[rows], f32>
func.func @bind(%n: !torch.tensor<[], i64>) {
  %count = torch.aten.item(%n) : !torch.int
  torch.bind(%count, rows, lowest=0)
  %r = torch.aten.zeros([rows], dtype=f32, device=device) : !torch.tensor<[rows], f32>
  func.return
}

// torch_npu's schemas are known without the library. A call may carry guards and an order of axes.
// CHECK-LABEL: @vendor_operator(
// CHECK-NEXT: %r = torch.npu.npu_gelu(%x, approximate="tanh")
// CHECK-SAME: attributes {torch.guards = #torch.literal<[lt(0, batch)]>, torch.order = #torch.literal<[0, 1]>}
func.func @vendor_operator(%x: !x) -> !x {
  %r = torch.npu.npu_gelu(%x, approximate="tanh")
      attributes {torch.guards = #torch.literal<[lt(0, batch)]>, torch.order = #torch.literal<[0, 1]>} : !x
  func.return %r : !x
}

// A list of integers is the type of the lengths that the host reads.
// CHECK-LABEL: @lengths(
// CHECK-NEXT: %lengths = npu.read_on_host(%last_keys, {{.*}}) : !torch.ints
func.func @lengths(%last_keys: !torch.tensor<[batch], i64>) {
  %lengths = npu.read_on_host(%last_keys, lengths=[[batch, 32]]) : !torch.ints
  func.return
}

// In a joint function, a boundary ends the forward and gives the backward its tangents.
// CHECK-LABEL: @joint(
// CHECK-NEXT: %tangent = torch.boundary([%x], writable=[%x], eager_bytes=64) : !torch.tensor<[batch, 8], f32>
func.func @joint(%x: !x) -> !x {
  %tangent = torch.boundary([%x], writable=[%x], eager_bytes=64) : !x
  func.return %tangent : !x
}
