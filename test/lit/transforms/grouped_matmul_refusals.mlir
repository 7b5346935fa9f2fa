// RUN: ascir-opt %s --fuse-grouped-matmul="min-groups=2 max-rows=64" --verify-diagnostics --verify-unchanged
// RUN: ascir-opt %s --fuse-grouped-matmul=min-groups=2 --target=ascend310p --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=310P

// 310P: missed grouped_matmul: npu_grouped_matmul: {{.*}}no multi-tensor grouped matmul

!x = !torch.tensor<[batch, 8], f16>
!w = !torch.tensor<[8, 8], f16>
!b = !torch.tensor<[8], f16>
!r = !torch.tensor<[batch, 16], f16>

// The results are joined along rows.
func.func @row_cat(%x: !x, %w: !w) -> !torch.tensor<[2*batch, 8], f16> {
  %p = torch.aten.mm(%x, %w) : !x
  %q = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: the cat is not along columns}}
  %r = torch.aten.cat([%p, %q]) : !torch.tensor<[2*batch, 8], f16>
  func.return %r : !torch.tensor<[2*batch, 8], f16>
}

// One row more than the option allows.
func.func @too_many_rows(%x: !torch.tensor<[65, 8], f16>, %w: !torch.tensor<[8, 8], f16>) -> !torch.tensor<[65, 16], f16> {
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[65, 8], f16>
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[65, 8], f16>
  // expected-remark @below {{missed grouped_matmul: 65 rows are more than max-rows=64}}
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[65, 16], f16>
  func.return %r : !torch.tensor<[65, 16], f16>
}

// The vendor's operator scales neither the matmul nor the bias.
func.func @alpha_and_beta(%x: !x, %w: !w, %b: !b) -> !r {
  // expected-remark @below {{missed grouped_matmul: alpha or beta is not 1}}
  %p = torch.aten.addmm(%b, %x, %w, alpha=2) : !x
  // expected-remark @below {{missed grouped_matmul: alpha or beta is not 1}}
  %q = torch.aten.addmm(%b, %x, %w, beta=0) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r : !r
}

// Nor does it scale a bias that an add brings.
func.func @scaled_add(%x: !x, %w: !w, %b: !b) -> !r {
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %p = torch.aten.mm(%x, %w) : !x
  %m = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: alpha or beta is not 1}}
  %q = torch.aten.add.Tensor(%m, %b, alpha=2) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r : !r
}

// The vendor's bias is a vector.
func.func @bias_is_a_matrix_or_a_number(%x: !x, %w: !w) -> !r {
  // expected-remark @below {{missed grouped_matmul: the bias is not one value a column}}
  %p = torch.aten.addmm(%x, %x, %w) : !x
  %m = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: the bias is not one value a column}}
  %q = torch.aten.add.Tensor(%m, 1.0) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r : !r
}

// The second matmul reads the first.
func.func @dependent_member(%x: !x, %w: !w) -> !r {
  // expected-remark @below {{missed grouped_matmul: another member depends on this one}}
  %p = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %q = torch.aten.mm(%p, %w) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r : !r
}

// Another user may need its matmul long before the cat.
func.func @members_have_other_users(%x: !x, %w: !w, %b: !b) -> (!r, !x, !x) {
  // expected-remark @below {{missed grouped_matmul: the matmul has another user}}
  %p = torch.aten.mm(%x, %w) : !x
  %m = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: the matmul has another user}}
  %q = torch.aten.add.Tensor(%m, %b) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r, %p, %m : !r, !x, !x
}

// A matmul of constants costs nothing at run time.
func.func @product_of_weights(%c: !w {torch.weight = #torch.literal<"c">}, %w: !w) -> !torch.tensor<[8, 16], f16> {
  // expected-remark @below {{missed grouped_matmul: the matmul is computed once, at load}}
  %p = torch.aten.mm(%c, %c) : !w
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %q = torch.aten.mm(%c, %w) : !w
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[8, 16], f16>
  func.return %r : !torch.tensor<[8, 16], f16>
}

// The vendor's operator takes half precision.
func.func @f32_operands(%x: !torch.tensor<[batch, 8], f32>, %w: !torch.tensor<[8, 8], f32>) -> !torch.tensor<[batch, 16], f32> {
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: it takes f16 or bf16, not f32}}
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[batch, 8], f32>
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: it takes f16 or bf16, not f32}}
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[batch, 8], f32>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 16], f32>
  func.return %r : !torch.tensor<[batch, 16], f32>
}

// One more than the vendor's largest inner size.
func.func @inner_size_over_the_limit(%x: !torch.tensor<[4, 65536], f16>, %w: !torch.tensor<[65536, 8], f16>) -> !torch.tensor<[4, 16], f16> {
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the inner size, 65536, is above 65535}}
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[4, 8], f16>
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the inner size, 65536, is above 65535}}
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[4, 8], f16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[4, 16], f16>
  func.return %r : !torch.tensor<[4, 16], f16>
}

// One more than the vendor's largest width.
func.func @output_width_over_the_limit(%x: !torch.tensor<[4, 8], f16>, %w: !torch.tensor<[8, 65536], f16>) -> !torch.tensor<[4, 131072], f16> {
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the output width, 65536, is above 65535}}
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[4, 65536], f16>
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the output width, 65536, is above 65535}}
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[4, 65536], f16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[4, 131072], f16>
  func.return %r : !torch.tensor<[4, 131072], f16>
}

// The vendor's operator takes no empty tensor.
func.func @no_rows(%x: !torch.tensor<[0, 8], f16>, %w: !torch.tensor<[8, 8], f16>) -> !torch.tensor<[0, 16], f16> {
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the number of rows is 0}}
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[0, 8], f16>
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: the number of rows is 0}}
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[0, 8], f16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[0, 16], f16>
  func.return %r : !torch.tensor<[0, 16], f16>
}

// The vendor takes transposed weights, but no transposed input.
func.func @transposed_input(%t: !torch.tensor<[8, batch], f16>, %w: !w) -> !r {
  %x = torch.aten.permute(%t, [1, 0]) : !x
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: an input is a transposed view}}
  %p = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: npu_grouped_matmul: an input is a transposed view}}
  %q = torch.aten.mm(%x, %w) : !x
  %r = torch.aten.cat([%p, %q], dim=1) : !r
  func.return %r : !r
}

// The group would run at the cat, after the input is overwritten.
func.func @write_in_between(%x: !x, %w: !w, %z: !x) -> !torch.tensor<[batch, 32], f16> {
  %v = torch.aten.clone(%z) : !x
  // expected-remark @below {{missed grouped_matmul: a write comes between aten.mm and aten.cat}}
  %p = torch.aten.mm(%v, %w) : !x
  // expected-remark @below {{missed grouped_matmul: a write comes between aten.mm and aten.cat}}
  %q = torch.aten.mm(%v, %w) : !x
  %n = torch.aten.relu_(%v) : !x
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %s = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: the bias is not one value a column}}
  %t = torch.aten.addmm(%x, %x, %w) : !x
  %r = torch.aten.cat([%p, %q, %s, %t], dim=1) : !torch.tensor<[batch, 32], f16>
  func.return %r : !torch.tensor<[batch, 32], f16>
}

// A replacement must have the type that the program declares.
func.func @declared_dtype_is_not_the_operands(%x: !x, %w: !w) -> !torch.tensor<[batch, 16], f32> {
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[batch, 8], f32>
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[batch, 8], f32>
  // expected-remark @below {{missed grouped_matmul: the replacement has type !torch.tensor<[batch, 8], f16>, not !torch.tensor<[batch, 8], f32>}}
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 16], f32>
  func.return %r : !torch.tensor<[batch, 16], f32>
}

// Each width is a group of its own, with too few members.
func.func @different_widths(
    %x: !x, %w: !w, %v: !torch.tensor<[8, 4], f16>
) -> !torch.tensor<[batch, 12], f16> {
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %p = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed grouped_matmul: a lone matmul is fewer than min-groups=2}}
  %q = torch.aten.mm(%x, %v) : !torch.tensor<[batch, 4], f16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[batch, 12], f16>
  func.return %r : !torch.tensor<[batch, 12], f16>
}

// So large a matmul loses more in a group than its launch costs.
func.func @large_matmuls(
    %x: !torch.tensor<[64, 16384], f16>, %w: !torch.tensor<[16384, 16384], f16>
) -> !torch.tensor<[64, 32768], f16> {
  // expected-remark @below {{missed grouped_matmul: in a group it would lose an estimated 50 us}}
  %p = torch.aten.mm(%x, %w) : !torch.tensor<[64, 16384], f16>
  // expected-remark @below {{missed grouped_matmul: in a group it would lose an estimated 50 us}}
  %q = torch.aten.mm(%x, %w) : !torch.tensor<[64, 16384], f16>
  %r = torch.aten.cat([%p, %q], dim=1) : !torch.tensor<[64, 32768], f16>
  func.return %r : !torch.tensor<[64, 32768], f16>
}
