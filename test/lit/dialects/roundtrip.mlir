// The custom form prints as it is written here, also by way of the generic form.
// RUN: ascir-opt %s -o %t.custom
// RUN: filecheck %s < %t.custom
// RUN: ascir-opt %t.custom | diff %t.custom -
// RUN: ascir-opt %s --emit=generic -o %t.generic
// RUN: filecheck %s --check-prefix=GENERIC < %t.generic
// RUN: ascir-opt %t.generic | diff %t.custom -
// RUN: ascir-opt %s --print-debuginfo | ascir-opt | diff %t.custom -

// GENERIC: "torch.aten.cat"(%x, %x) <{tensors = #torch.literal<[_, _]>, dim = #torch.literal<1>}>
// GENERIC: "npu.attention"(
// GENERIC: "kernel.launch"(

!x = !torch.tensor<[batch, 8], f32>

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

// CHECK-LABEL: @sizes(
// CHECK-SAME: %x: !torch.tensor<[15*batch, size("批"), size("none")], f16> {torch.input = #torch.literal<"dense[\22é\22]">}
// CHECK-SAME: %w: !torch.tensor<[], i64, "cpu"> {torch.weight = #torch.literal<"层.0.weight">}
// CHECK-SAME: torch.ranges = #torch.literal<{{.+}}"batch", 2, inf]]>
func.func @sizes(%x: !torch.tensor<[15*batch, size("批"), size("none")], f16> {torch.input = #torch.literal<"dense[\"é\"]">}, %w: !torch.tensor<[], i64, "cpu"> {torch.weight = #torch.literal<"层.0.weight">}) attributes {torch.ranges = #torch.literal<[["batch", 2, inf]]>} {
  // CHECK-NEXT: torch.constant([2*batch + 1, batch*batch, floordiv(batch, 2), mod(batch, 3), max(4, batch)])
  %s = torch.constant([batch + 1 + batch, batch*batch, floordiv(batch, 2), mod(batch, 3), max(batch, 4)]) : !torch.object
  func.return
}

// CHECK-LABEL: @custom_operator(
// CHECK-NEXT: %r = torch.demo.scale.out(%x, 2.0, mode="fast") attributes {torch.schema = #torch.literal<"demo::scale.out(Tensor x, float by, *, str mode=\22exact\22) -> Tensor">} : !torch.tensor<[batch, 8], f32>
func.func @custom_operator(%x: !x) -> !x {
  %r = torch.demo.scale.out(%x, 2.0, mode="fast") attributes {torch.schema = #torch.literal<"demo::scale.out(Tensor x, float by, *, str mode=\22exact\22) -> Tensor">} : !x
  func.return %r : !x
}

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

// CHECK-LABEL: @npu(
// CHECK-NEXT: %u, %v = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !torch.tensor<[batch, 8], f32>, !torch.tensor<[batch, 8], f32>
// CHECK-NEXT: %c = npu.multi_slice_concat([%u, %v], [%m], source_indices=[1, 0], offsets=[2, 0], widths=[3, 5], mask_indices=[0, -1]) : !torch.tensor<[batch, 8], f32>
// CHECK-NEXT: %r = npu.attention(%q, %q, %q, scale=0.25, causal=true) : !torch.tensor<[batch, 2, 4, 8], f16>
func.func @npu(%x: !x, %w: !torch.tensor<[8, 8], f32>, %b: !torch.tensor<[8], f32>, %m: !torch.tensor<[batch, 1], bool>, %q: !torch.tensor<[batch, 2, 4, 8], f16>) -> (!x, !torch.tensor<[batch, 2, 4, 8], f16>) {
  %u, %v = npu.grouped_matmul([%x, %x], [%w, %w], biases=[%b, %b]) : !x, !x
  %c = npu.multi_slice_concat([%u, %v], [%m], source_indices=[1, 0], offsets=[2, 0], widths=[3, 5], mask_indices=[0, -1]) : !x
  %r = npu.attention(%q, %q, %q, scale=0.25, causal=true) : !torch.tensor<[batch, 2, 4, 8], f16>
  func.return %c, %r : !x, !torch.tensor<[batch, 2, 4, 8], f16>
}

// CHECK-LABEL: @kernel(
// CHECK-NEXT{LITERAL}: %r = kernel.launch([%x], strides=[[pitch, 1], [8, 1]]) {
// CHECK-NEXT: {{.bb[0-9]+}}(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
// CHECK-NEXT{LITERAL}: kernel.segment(rows=[batch], width=4, variables=["to"], table=[[0], [4]], tile=[16, 4]) {
// CHECK-NEXT: %zero = kernel.constant(-0.0) : !kernel.row<1, f32>
// CHECK-NEXT: %first = kernel.load(%in, strides=[pitch, 1]) : !kernel.row<4, f16>
// CHECK-NEXT: %start = kernel.cast(%first) : !kernel.row<4, f32>
// CHECK-NEXT{LITERAL}: %sum = kernel.accumulate(%start, variables=["at"], table=[[8], [24]]) {
// CHECK-NEXT: %half = kernel.load(%in, offset=at, strides=[pitch, 1]) : !kernel.row<4, f16>
// CHECK-NEXT: %term = kernel.cast(%half) : !kernel.row<4, f32>
// CHECK-NEXT: kernel.yield(%term)
// CHECK-NEXT: } : !kernel.row<4, f32>
// CHECK-NEXT: %low = kernel.lt(%sum, %zero) : !kernel.row<4, bool>
// CHECK-NEXT: %kept = kernel.select(%low, %zero, %sum) : !kernel.row<4, f32>
// CHECK-NEXT: kernel.store(%kept, %out, offset=to, strides=[8, 1])
// CHECK-NEXT: }
// CHECK-NEXT: } : !torch.tensor<[batch, 8], f32>
func.func @kernel(%x: !torch.tensor<[batch, 64], f16>) -> !x {
  %r = kernel.launch([%x], strides=[[pitch, 1], [8, 1]]) {
  ^bb0(%in: !kernel.buffer<f16>, %out: !kernel.buffer<f32>):
    kernel.segment(rows=[batch], width=4, variables=["to"], table=[[0], [4]], tile=[16, 4]) {
      %zero = kernel.constant(-0.0) : !kernel.row<1, f32>
      %first = kernel.load(%in, strides=[pitch, 1]) : !kernel.row<4, f16>
      %start = kernel.cast(%first) : !kernel.row<4, f32>
      %sum = kernel.accumulate(%start, variables=["at"], table=[[8], [24]]) {
        %half = kernel.load(%in, offset=at, strides=[pitch, 1]) : !kernel.row<4, f16>
        %term = kernel.cast(%half) : !kernel.row<4, f32>
        kernel.yield(%term)
      } : !kernel.row<4, f32>
      %low = kernel.lt(%sum, %zero) : !kernel.row<4, bool>
      %kept = kernel.select(%low, %zero, %sum) : !kernel.row<4, f32>
      kernel.store(%kept, %out, offset=to, strides=[8, 1])
    }
  } : !x
  func.return %r : !x
}
