// RUN: ascir-opt %s --fuse-quantized | filecheck %s
// RUN: ascir-opt %s --fuse-quantized --target=cpu | filecheck %s --check-prefix=CPU

!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
!xq = !torch.tensor<[4, 64], i8>
!wq = !torch.tensor<[64, 32], i8>
!w = !torch.tensor<[64, 32], f16>
!sums = !torch.tensor<[4, 32], i32>
!wide = !torch.tensor<[4, 32], f32>
!columns = !torch.tensor<[32], f32>

// Dynamic W8A8: a scale for each row and for each column, and the cast, join the matmul.
// CHECK-LABEL: func.func @dynamic(
// CHECK:       %[[R:.*]] = npu.int8_matmul(%x, %w, scale=%{{.*}}, row_scale=%rows, dtype=bf16)
// CHECK-NEXT:  func.return %[[R]]
// CPU-LABEL: func.func @dynamic(
// CPU:       npu.int8_matmul(%x, %w, scale=%{{.*}}, row_scale=%rows, dtype=bf16)
func.func @dynamic(
    %x: !xq, %w: !wq, %rows: !torch.tensor<[4, 1], f32>, %columns: !columns
) -> !torch.tensor<[4, 32], bf16> {
  %sums = torch.aten._int_mm(%x, %w) : !sums
  %by_row = torch.aten.mul.Tensor(%sums, %rows) : !wide
  %scaled = torch.aten.mul.Tensor(%columns, %by_row) : !wide
  %r = torch.aten._to_copy(%scaled, dtype=bf16) : !torch.tensor<[4, 32], bf16>
  func.return %r : !torch.tensor<[4, 32], bf16>
}

// Static W8A8: the input's zero point is an integer offset on the sums, and the bias comes last.
// CHECK-LABEL: func.func @static(
// CHECK:       %[[R:.*]] = npu.int8_matmul(%x, %w, offset=%{{.*}}, scale=%{{.*}}, bias=%{{.*}}, dtype=bf16)
// CHECK-NEXT:  func.return %[[R]]
func.func @static(
    %x: !xq, %w: !wq, %offset: !torch.tensor<[32], i32>, %scale: !columns, %bias: !columns
) -> !torch.tensor<[4, 32], bf16> {
  %sums = torch.aten._int_mm(%x, %w) : !sums
  %shifted = torch.aten.sub.Tensor(%sums, %offset) : !sums
  %scaled = torch.aten.mul.Tensor(%shifted, %scale) : !wide
  %biased = torch.aten.add.Tensor(%scaled, %bias) : !wide
  %r = torch.aten._to_copy(%biased, dtype=bf16) : !torch.tensor<[4, 32], bf16>
  func.return %r : !torch.tensor<[4, 32], bf16>
}

// On Ascend even a bare `_int_mm` goes to the vendor. On the CPU there is nothing to gain.
// CHECK-LABEL: func.func @bare_sums(
// CHECK-NEXT:  %[[R:.*]] = npu.int8_matmul(%x, %w, dtype=i32)
// CHECK-NEXT:  func.return %[[R]]
// CPU-LABEL: func.func @bare_sums(
// CPU-NEXT:  %[[R:.*]] = torch.aten._int_mm(%x, %w)
// CPU-NEXT:  func.return %[[R]]
func.func @bare_sums(%x: !xq, %w: !wq) -> !sums {
  %r = torch.aten._int_mm(%x, %w) : !sums
  func.return %r : !sums
}

// PT2E's form: a float matmul of two dequantised tensors runs on their integers.
// CHECK-LABEL: func.func @both_dequantized(
// CHECK-NOT:   torch.aten.mm
// CHECK:       %[[R:.*]] = npu.int8_matmul(%x, %w, scale=%{{.*}}, row_scale=%{{.*}}, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @both_dequantized(
    %x: !xq, %w: !wq, %rows: !torch.tensor<[4, 1], f16>, %columns: !torch.tensor<[32], f16>
) -> !y {
  %input = torch.aten.mul.Tensor(%x, %rows) : !x
  %weight = torch.aten.mul.Tensor(%w, %columns) : !w
  %r = torch.aten.mm(%input, %weight) : !y
  func.return %r : !y
}

// A constant zero point of the input becomes an offset, from the weight's column sums.
// CHECK-LABEL: func.func @input_zero_point(
// CHECK:       torch.aten.sum.dim_IntList(%w, [0], dtype=i32)
// CHECK:       npu.int8_matmul(%x, %w, offset=%{{.*}}, scale=%{{.*}}, dtype=f16)
func.func @input_zero_point(
    %x: !xq, %w: !wq {torch.weight = #torch.literal<"w">},
    %columns: !torch.tensor<[32], f16> {torch.weight = #torch.literal<"columns">}
) -> !y {
  %levels = torch.aten._to_copy(%x, dtype=f16) : !x
  %input = torch.aten.sub.Tensor(%levels, 3) : !x
  %weight = torch.aten.mul.Tensor(%w, %columns) : !w
  %r = torch.aten.mm(%input, %weight) : !y
  func.return %r : !y
}

// The weight's zero points are taken off the integer sums afterwards.
// CHECK-LABEL: func.func @weight_zero_points(
// CHECK:       torch.aten.sum.dim_IntList(%{{.*}}, [1], keepdim=true, dtype=f32)
// CHECK-NEXT:  npu.int8_matmul(%x, %w, dtype=i32)
// CHECK:       torch.aten.sub.Tensor(%{{.*}}, %{{.*}})
func.func @weight_zero_points(%x: !xq, %w: !wq, %zeros: !torch.tensor<[32], f16>) -> !y {
  %input = torch.aten._to_copy(%x, dtype=f16) : !x
  %weight = torch.aten.sub.Tensor(%w, %zeros) : !w
  %r = torch.aten.mm(%input, %weight) : !y
  func.return %r : !y
}

// On x86, torchao shifts the input by 128 and takes that off the sums. Both steps go.
// CHECK-LABEL: func.func @unsigned_detour(
// CHECK-NEXT:  %[[R:.*]] = npu.int8_matmul(%x, %w, dtype=i32)
// CHECK-NEXT:  func.return %[[R]]
func.func @unsigned_detour(%x: !xq, %w: !wq) -> !sums {
  %wide = torch.aten._to_copy(%x, dtype=i32) : !torch.tensor<[4, 64], i32>
  %shifted = torch.aten.add.Tensor(%wide, 128) : !torch.tensor<[4, 64], i32>
  %unsigned = torch.aten._to_copy(%shifted, dtype=u8) : !torch.tensor<[4, 64], u8>
  %sums = torch.aten._int_mm(%unsigned, %w) : !sums
  %totals = torch.aten.sum.dim_IntList(%w, [0], dtype=i32) : !torch.tensor<[32], i32>
  %surplus = torch.aten.mul.Tensor(%totals, 128) : !torch.tensor<[32], i32>
  %r = torch.aten.sub.Tensor(%sums, %surplus) : !sums
  func.return %r : !sums
}

// Weight-only int8, scaled before the matmul.
// CHECK-LABEL: func.func @weight_only(
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%scale, [1, 32])
// CHECK-NEXT:  %[[R:.*]] = npu.weight_only_matmul(%x, %w, %[[RESHAPE]])
// CHECK-NEXT:  func.return %[[R]]
// CPU-LABEL: func.func @weight_only(
// CPU:       npu.weight_only_matmul(%x, %w, %{{.*}})
func.func @weight_only(%x: !x, %w: !wq, %scale: !torch.tensor<[32], f16>) -> !y {
  %weight = torch.aten.mul.Tensor(%w, %scale) : !w
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// The same, scaled after the matmul and with a bias.
// CHECK-LABEL: func.func @weight_only_scaled_after(
// CHECK:       %[[R:.*]] = npu.weight_only_matmul(%x, %w, %{{.*}}, bias=%{{.*}})
// CHECK-NEXT:  func.return %[[R]]
func.func @weight_only_scaled_after(
    %x: !x, %w: !wq, %scale: !torch.tensor<[32], f16>, %bias: !torch.tensor<[32], f16>
) -> !y {
  %weight = torch.aten._to_copy(%w, dtype=f16) : !w
  %product = torch.aten.mm(%x, %weight) : !y
  %scaled = torch.aten.mul.Tensor(%product, %scale) : !y
  %r = torch.aten.add.Tensor(%scaled, %bias) : !y
  func.return %r : !y
}

// A residual is no bias, so it stays outside.
// CHECK-LABEL: func.func @residual_stays(
// CHECK:       %[[PRODUCT:.*]] = npu.weight_only_matmul(%x, %w, %{{.*}})
// CHECK-NEXT:  torch.aten.add.Tensor(%[[PRODUCT]], %residual)
func.func @residual_stays(%x: !x, %w: !wq, %scale: !torch.tensor<[32], f16>, %residual: !y) -> !y {
  %weight = torch.aten.mul.Tensor(%w, %scale) : !w
  %product = torch.aten.mm(%x, %weight) : !y
  %r = torch.aten.add.Tensor(%product, %residual) : !y
  func.return %r : !y
}

// The sums are needed as they are, so their scale stays outside.
// CHECK-LABEL: func.func @sums_have_another_user(
// CHECK-NEXT:  %[[SUMS:.*]] = npu.int8_matmul(%x, %w, dtype=i32)
// CHECK-NEXT:  torch.aten.mul.Tensor(%[[SUMS]], %scale)
func.func @sums_have_another_user(%x: !xq, %w: !wq, %scale: !columns) -> (!wide, !sums) {
  %sums = torch.aten._int_mm(%x, %w) : !sums
  %r = torch.aten.mul.Tensor(%sums, %scale) : !wide
  func.return %r, %sums : !wide, !sums
}

// The integer matmul has one scale for each row of the input, so only the weight stays narrow.
// CHECK-LABEL: func.func @input_scale_for_each_element(
// CHECK-NEXT:  %[[INPUT:.*]] = torch.aten.mul.Tensor(%x, %scales)
// CHECK:       npu.weight_only_matmul(%[[INPUT]], %w, %{{.*}})
func.func @input_scale_for_each_element(
    %x: !xq, %w: !wq, %scales: !x, %columns: !torch.tensor<[32], f16>
) -> !y {
  %input = torch.aten.mul.Tensor(%x, %scales) : !x
  %weight = torch.aten.mul.Tensor(%w, %columns) : !w
  %r = torch.aten.mm(%input, %weight) : !y
  func.return %r : !y
}

// The match ends where the model rounds to half precision, which is what the vendor's call gives.
// CHECK-LABEL: @rounded_and_widened(
// CHECK: %[[R:.*]] = npu.int8_matmul({{.*}}, dtype=bf16)
// CHECK-NEXT: torch.aten._to_copy(%[[R]], dtype=f32)
func.func @rounded_and_widened(%x: !torch.tensor<[4, 64], i8>, %w: !torch.tensor<[64, 8], i8>,
    %scale: !torch.tensor<[8], f32>) -> !torch.tensor<[4, 8], f32> {
  %sums = torch.aten._int_mm(%x, %w) : !torch.tensor<[4, 8], i32>
  %scaled = torch.aten.mul.Tensor(%sums, %scale) : !torch.tensor<[4, 8], f32>
  %half = torch.aten._to_copy(%scaled, dtype=bf16) : !torch.tensor<[4, 8], bf16>
  %r = torch.aten._to_copy(%half, dtype=f32) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}
