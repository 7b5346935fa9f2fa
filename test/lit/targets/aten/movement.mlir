// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

!floats = !torch.tensor<[8], f32>
!x = !torch.tensor<[4, 8], f32>

// A view only changes the index that a kernel reads.
func.func @views(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.slice.Tensor
  // CHECK-NEXT: slice_kernel: chosen (kernel)
  %slice = torch.aten.slice.Tensor(%x, 1, 2, 6) : !torch.tensor<[4, 4], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.select.int
  // CHECK-NEXT: select_kernel: chosen (kernel)
  %select = torch.aten.select.int(%x, 0, -1) : !floats
  // CHECK: :[[# @LINE + 2]]:3: aten.permute
  // CHECK-NEXT: permute_kernel: chosen (kernel)
  %permute = torch.aten.permute(%x, [1, 0]) : !torch.tensor<[8, 4], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.expand
  // CHECK-NEXT: expand_kernel: chosen (kernel)
  %expand = torch.aten.expand(%x, [2, 4, 8]) : !torch.tensor<[2, 4, 8], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.reshape
  // CHECK-NEXT: reshape_kernel: chosen (kernel)
  %reshape = torch.aten.reshape(%x, [32]) : !torch.tensor<[32], f32>
  func.return
}

// A copy, a cast or a fill costs nothing inside a kernel.
func.func @copies(%x: !x, %src: !floats) {
  // CHECK: :[[# @LINE + 2]]:3: aten.clone
  // CHECK-NEXT: duplicate_kernel: chosen (kernel)
  %clone = torch.aten.clone(%x) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten.copy
  // CHECK-NEXT: overwrite_kernel: chosen (kernel)
  %copy = torch.aten.copy(%x, %src) : !x
  // CHECK: :[[# @LINE + 2]]:3: aten._to_copy
  // CHECK-NEXT: cast_kernel: chosen (kernel)
  %to_copy = torch.aten._to_copy(%x, dtype=f16) : !torch.tensor<[4, 8], f16>
  // CHECK: :[[# @LINE + 2]]:3: aten.full
  // CHECK-NEXT: fill_kernel: chosen (kernel)
  %full = torch.aten.full([8], 1.0, dtype=f32, device=device) : !floats
  func.return
}

// Ascend's kernels move no i64, but an index is read as a scalar.
func.func @lookup(%weight: !torch.tensor<[9, 8], f32>, %indices: !torch.tensor<[4], i64>) {
  // CHECK: :[[# @LINE + 2]]:3: aten.embedding
  // CHECK-NEXT: embedding_kernel: chosen (kernel)
  %embedding = torch.aten.embedding(%weight, %indices) : !x
  func.return
}

// Each part becomes a segment of the launch.
func.func @joins(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: aten.cat
  // CHECK-NEXT: cat_kernel: chosen (kernel)
  %cat = torch.aten.cat([%x, %x], 1) : !torch.tensor<[4, 16], f32>
  // CHECK: :[[# @LINE + 2]]:3: aten.stack
  // CHECK-NEXT: stack_kernel: chosen (kernel)
  %stack = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  func.return
}
