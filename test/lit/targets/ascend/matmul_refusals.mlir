// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!t = !torch.tensor<[4, 4], f16>

// The fused all-reduce takes half precision only.
func.func @all_reduce_f32(%x: !t, %x_f32: !torch.tensor<[4, 4], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: chosen
  %taken = npu.matmul_all_reduce(%x, %x, group_name="0") : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: refused: it takes f16 or bf16, not f32
  %refused = npu.matmul_all_reduce(%x_f32, %x_f32, group_name="0") : !torch.tensor<[4, 4], f32>
  func.return
}

// The rows do not fit in 32 bits.
func.func @all_reduce_many_rows(%x: !torch.tensor<[2147483647, 4], f16>, %weight: !t,
    %x_2147483648: !torch.tensor<[2147483648, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: chosen
  %taken = npu.matmul_all_reduce(%x, %weight, group_name="0") : !torch.tensor<[2147483647, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: refused: the number of rows, 2147483648, is above 2147483647
  %refused = npu.matmul_all_reduce(%x_2147483648, %weight, group_name="0")
      : !torch.tensor<[2147483648, 4], f16>
  func.return
}

// The columns do not fit in 32 bits.
func.func @all_reduce_wide_output(%x: !t, %weight: !torch.tensor<[4, 2147483647], f16>,
    %weight_2147483648: !torch.tensor<[4, 2147483648], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: chosen
  %taken = npu.matmul_all_reduce(%x, %weight, group_name="0") : !torch.tensor<[4, 2147483647], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: refused: the output width, 2147483648, is above 2147483647
  %refused = npu.matmul_all_reduce(%x, %weight_2147483648, group_name="0")
      : !torch.tensor<[4, 2147483648], f16>
  func.return
}

// One row leaves no work to overlap with the transfer.
func.func @all_reduce_single_token(%x: !torch.tensor<[2, 4], f16>, %weight: !t,
    %x_1: !torch.tensor<[1, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: chosen
  %taken = npu.matmul_all_reduce(%x, %weight, group_name="0") : !torch.tensor<[2, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: refused: it is meant for prefill, not for a single token
  %refused = npu.matmul_all_reduce(%x_1, %weight, group_name="0") : !torch.tensor<[1, 4], f16>
  func.return
}

// A guard on the inner size could send the ranks different ways.
func.func @all_reduce_empty_shard(%x: !torch.tensor<[4, n + 1], f16>,
    %weight: !torch.tensor<[n + 1, 4], f16>, %x_n: !torch.tensor<[4, n], f16>,
    %weight_n: !torch.tensor<[n, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: chosen
  %taken = npu.matmul_all_reduce(%x, %weight, group_name="0") : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.matmul_all_reduce
  // CHECK: npu_mm_all_reduce_base: refused: the inner size may be 0 on some ranks only
  %refused = npu.matmul_all_reduce(%x_n, %weight_n, group_name="0") : !t
  func.return
}

// With several tensors it takes half precision only.
func.func @grouped_f32(%x: !t, %x_f32: !torch.tensor<[4, 4], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.grouped_matmul([%x], [%x]) : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: it takes f16 or bf16, not f32
  %refused = npu.grouped_matmul([%x_f32], [%x_f32]) : !torch.tensor<[4, 4], f32>
  func.return
}

// A group is empty.
func.func @no_rows(%x: !torch.tensor<[1, 4], f16>, %weights: !t, %x_0: !torch.tensor<[0, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.grouped_matmul([%x], [%weights]) : !torch.tensor<[1, 4], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: the number of rows is 0
  %refused = npu.grouped_matmul([%x_0], [%weights]) : !torch.tensor<[0, 4], f16>
  func.return
}

// The inner size is one above the limit.
func.func @long_inner_axis(%x: !torch.tensor<[4, 65535], f16>,
    %weights: !torch.tensor<[65535, 4], f16>, %x_65536: !torch.tensor<[4, 65536], f16>,
    %weights_65536: !torch.tensor<[65536, 4], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.grouped_matmul([%x], [%weights]) : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: the inner size, 65536, is above 65535
  %refused = npu.grouped_matmul([%x_65536], [%weights_65536]) : !t
  func.return
}

// The output width is one above the limit.
func.func @wide_output(%x: !t, %weights: !torch.tensor<[4, 65535], f16>,
    %weights_65536: !torch.tensor<[4, 65536], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.grouped_matmul([%x], [%weights]) : !torch.tensor<[4, 65535], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: the output width, 65536, is above 65535
  %refused = npu.grouped_matmul([%x], [%weights_65536]) : !torch.tensor<[4, 65536], f16>
  func.return
}

// A weight may be a transposed view, and an input may not.
func.func @transposed_input(%x: !t) {
  %t = torch.aten.permute(%x, [1, 0]) : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken = npu.grouped_matmul([%x], [%t]) : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: an input is a transposed view
  %refused = npu.grouped_matmul([%t], [%t]) : !t
  func.return
}

// One flag says how all the weights are stored.
func.func @mixed_weights(%x: !t) {
  %t = torch.aten.permute(%x, [1, 0]) : !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken:2 = npu.grouped_matmul([%x, %x], [%t, %t]) : !t, !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: only some weights are transposed
  %refused:2 = npu.grouped_matmul([%x, %x], [%t, %x]) : !t, !t
  func.return
}

// There are 128 groups, and then 129.
func.func @many_groups(%x: !t) {
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: chosen
  %taken:128 = npu.grouped_matmul(
      [%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x],
      [%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x])
     : !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t
  // CHECK: :[[# @LINE + 2]]:3: npu.grouped_matmul
  // CHECK: npu_grouped_matmul: refused: there are more than 128 groups
  %refused:129 = npu.grouped_matmul(
      [%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x],
      [%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
       %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x])
     : !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t,
       !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t, !t
  func.return
}
