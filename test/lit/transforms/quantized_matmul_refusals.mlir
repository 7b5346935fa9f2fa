// RUN: ascir-opt %s --fuse-quantized --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
!xq = !torch.tensor<[4, 64], i8>
!wq = !torch.tensor<[64, 32], i8>
!w = !torch.tensor<[64, 32], f16>
!wide = !torch.tensor<[4, 32], f32>
!columns = !torch.tensor<[32], f32>

// An offset after the scale is no zero point.
func.func @offset_after_the_scale(
    %x: !x, %w: !wq {torch.weight = #torch.literal<"w">},
    %scale: !torch.tensor<[32], f16> {torch.weight = #torch.literal<"scale">},
    %offset: !torch.tensor<[32], f16> {torch.weight = #torch.literal<"offset">}
) -> !y {
  %scaled = torch.aten.mul.Tensor(%w, %scale) : !w
  %weight = torch.aten.add.Tensor(%scaled, %offset) : !w
  // expected-remark @below {{missed weight_only_matmul: its weight is not (integers - zero) * scale, so it runs as written}}
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// The levels index a codebook.
func.func @codebook(
    %x: !x, %codes: !torch.tensor<[64, 32], i32> {torch.weight = #torch.literal<"codes">},
    %book: !torch.tensor<[16], f16> {torch.weight = #torch.literal<"book">}
) -> !y {
  %weight = torch.aten.index.Tensor(%book, [%codes]) : !w
  // expected-remark @below {{missed weight_only_matmul: its weight is not (integers - zero) * scale, so it runs as written}}
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// Unsigned bytes do not fit the vendor's int8.
func.func @unsigned_levels(
    %x: !x, %w: !torch.tensor<[64, 32], u8>, %scale: !torch.tensor<[32], f16>
) -> !y {
  %weight = torch.aten.mul.Tensor(%w, %scale) : !w
  // expected-remark @below {{missed weight_only_matmul: its weights are u8, and not i8 or int4}}
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// One scale serves 16 columns.
func.func @scales_in_blocks_of_columns(
    %x: !x, %w: !torch.tensor<[64, 2, 16], i8>, %scales: !torch.tensor<[1, 2, 1], f16>
) -> !y {
  %blocks = torch.aten.mul.Tensor(%w, %scales) : !torch.tensor<[64, 2, 16], f16>
  %weight = torch.aten.reshape(%blocks, [64, 32]) : !w
  // expected-remark @below {{missed weight_only_matmul: its scales are not one for each column, or for each group in a column}}
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// The vendor's groups are multiples of 32 rows.
func.func @small_groups(
    %x: !x, %w: !torch.tensor<[4, 16, 32], i8>, %scales: !torch.tensor<[4, 1, 32], f16>
) -> !y {
  %grouped = torch.aten.mul.Tensor(%w, %scales) : !torch.tensor<[4, 16, 32], f16>
  %weight = torch.aten.reshape(%grouped, [64, 32]) : !w
  // expected-remark @below {{missed weight_only_matmul: npu_weight_quant_batchmatmul: a group holds 16 weights, not a multiple of 32}}
  %r = torch.aten.mm(%x, %weight) : !y
  func.return %r : !y
}

// The vendor's weight-only matmul takes half precision.
func.func @input_of_f32(%x: !torch.tensor<[4, 64], f32>, %w: !wq, %scale: !columns) -> !wide {
  %weight = torch.aten.mul.Tensor(%w, %scale) : !torch.tensor<[64, 32], f32>
  // expected-remark @below {{missed weight_only_matmul: npu_weight_quant_batchmatmul: it takes f16 or bf16, not f32}}
  %r = torch.aten.mm(%x, %weight) : !wide
  func.return %r : !wide
}

// One column more than the vendor takes.
func.func @too_many_columns(
    %x: !x, %w: !torch.tensor<[64, 65536], i8>
) -> !torch.tensor<[4, 65536], f16> {
  %weight = torch.aten._to_copy(%w, dtype=f16) : !torch.tensor<[64, 65536], f16>
  // expected-remark @below {{missed weight_only_matmul: npu_weight_quant_batchmatmul: a size of the weight is not a constant from 1 to 65535}}
  %r = torch.aten.mm(%x, %weight) : !torch.tensor<[4, 65536], f16>
  func.return %r : !torch.tensor<[4, 65536], f16>
}

// The input's scales cannot be taken out of the sum. In f32, neither operator is left.
func.func @input_scale_for_each_element(
    %x: !xq, %w: !wq, %scales: !torch.tensor<[4, 64], f32>
) -> !wide {
  %input = torch.aten.mul.Tensor(%x, %scales) : !torch.tensor<[4, 64], f32>
  %weight = torch.aten._to_copy(%w, dtype=f32) : !torch.tensor<[64, 32], f32>
  // expected-remark @below {{missed int8_matmul: the input's scale is not one for each row}}
  // expected-remark @below {{missed weight_only_matmul: npu_weight_quant_batchmatmul: it takes f16 or bf16, not f32}}
  %r = torch.aten.mm(%input, %weight) : !wide
  func.return %r : !wide
}

// Nor can the weight's, if they change along the inner axis.
func.func @weight_scales_in_groups(
    %x: !xq, %w: !wq, %scales: !torch.tensor<[64, 32], f32>
) -> !wide {
  %input = torch.aten._to_copy(%x, dtype=f32) : !torch.tensor<[4, 64], f32>
  %weight = torch.aten.mul.Tensor(%w, %scales) : !torch.tensor<[64, 32], f32>
  // expected-remark @below {{missed int8_matmul: the weight's scales are in groups}}
  // expected-remark @below {{missed weight_only_matmul: npu_weight_quant_batchmatmul: it takes f16 or bf16, not f32}}
  %r = torch.aten.mm(%input, %weight) : !wide
  func.return %r : !wide
}

// Sums of i16 wrap, and the operator's sums of i32 would not.
func.func @narrow_sums(%x: !xq, %w: !wq, %scale: !columns) -> !wide {
  %input = torch.aten._to_copy(%x, dtype=i16) : !torch.tensor<[4, 64], i16>
  %weight = torch.aten._to_copy(%w, dtype=i16) : !torch.tensor<[64, 32], i16>
  %sums = torch.aten.mm(%input, %weight) : !torch.tensor<[4, 32], i16>
  %r = torch.aten.mul.Tensor(%sums, %scale) : !wide
  func.return %r : !wide
}

// A matmul of constants is computed once, at load.
func.func @constant(
    %x: !x {torch.weight = #torch.literal<"x">}, %w: !wq {torch.weight = #torch.literal<"w">},
    %y: !y
) -> !y {
  %weight = torch.aten._to_copy(%w, dtype=f16) : !w
  %product = torch.aten.mm(%x, %weight) : !y
  %r = torch.aten.maximum(%product, %y) : !y
  func.return %r : !y
}

// A matmul that is scaled by alpha is not matched.
func.func @alpha(%x: !x, %w: !wq, %bias: !torch.tensor<[32], f16>) -> !y {
  %weight = torch.aten._to_copy(%w, dtype=f16) : !w
  %r = torch.aten.addmm(%bias, %x, %weight, alpha=2) : !y
  func.return %r : !y
}
