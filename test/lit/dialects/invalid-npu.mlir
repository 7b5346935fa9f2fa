// RUN: not ascir-opt %s --split-input-file 2>&1 | filecheck %s

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: segment 0: columns 1 to 9 are out of range
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[1], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: segment 0: columns -1 to 7 are out of range
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[-1], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: the segment lists differ in length
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[4, 4], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: segment 0: source 1 is out of range
  %r = npu.multi_slice_concat([%x], [], source_indices=[1], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %m: !torch.tensor<[4, 1], bool>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: segment 0: mask 1 is out of range
  %r = npu.multi_slice_concat([%x], [%m], source_indices=[0], offsets=[0], widths=[8], mask_indices=[1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %wide: !torch.tensor<[4, 8], bool>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: mask 0 is not bool [4, 1]
  %r = npu.multi_slice_concat([%x], [%wide], source_indices=[0], offsets=[0], widths=[8], mask_indices=[0]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %byte: !torch.tensor<[4, 1], u8>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: mask 0 is not bool [4, 1]
  %r = npu.multi_slice_concat([%x], [%byte], source_indices=[0], offsets=[0], widths=[8], mask_indices=[0]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%v: !torch.tensor<[8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: a source is not a matrix
  %r = npu.multi_slice_concat([%v], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: the sources differ in rows
  %r = npu.multi_slice_concat([%x, %w], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %h: !torch.tensor<[4, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: the sources differ in dtype
  %r = npu.multi_slice_concat([%x, %h], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%s: !torch.tensor<[4, n], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: source 0 has a symbolic width
  %r = npu.multi_slice_concat([%s], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: there is no segment
  %r = npu.multi_slice_concat([%x], [], source_indices=[], offsets=[], widths=[], mask_indices=[]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: a segment is not constant
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[n], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %n: !torch.int) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: 'offsets' is not a literal
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[%n], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: 'sources' is not a tensor
  %r = npu.multi_slice_concat([1], [], source_indices=[0], offsets=[0], widths=[8], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.multi_slice_concat: the result type is !torch.tensor<[4, 4], f32>
  %r = npu.multi_slice_concat([%x], [], source_indices=[0], offsets=[0], widths=[4], mask_indices=[-1]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f() {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: there is no group
  %r = npu.grouped_matmul([], []) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: inputs and weights differ in number
  %r = npu.grouped_matmul([%x, %x], [%w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>, %v: !torch.tensor<[8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: there is not one bias for each group, or none
  %r = npu.grouped_matmul([%x], [%w], biases=[%v, %v]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%w: !torch.tensor<[8, 8], f32>, %h: !torch.tensor<[4, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: the dtypes differ
  %r = npu.grouped_matmul([%h], [%w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%w: !torch.tensor<[8, 8], f32>, %v: !torch.tensor<[8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: group 0 is not two matrices
  %r = npu.grouped_matmul([%v], [%w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: the inner sizes of group 0 differ
  %r = npu.grouped_matmul([%x], [%x]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: bias 0 is not [columns]
  %r = npu.grouped_matmul([%x], [%w], biases=[%x]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %w: !torch.tensor<[8, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.grouped_matmul: the result type is !torch.tensor<[4, 8], f32>, !torch.tensor<[4, 8], f32>
  %r = npu.grouped_matmul([%x, %x], [%w, %w]) : !torch.tensor<[4, 8], f32>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: argument 'scale' is missing
  %r = npu.attention(%q, %q, %q) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the operands are not of rank 4
  %r = npu.attention(%x, %x, %x, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>, %qf: !torch.tensor<[2, 4, 6, 8], f32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the dtypes differ
  %r = npu.attention(%q, %qf, %q, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%qi: !torch.tensor<[2, 4, 6, 8], i32>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the operands are not floating point
  %r = npu.attention(%qi, %qi, %qi, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the scale is not a number
  %r = npu.attention(%q, %q, %q, scale=n) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>, %k1: !torch.tensor<[1, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the batch sizes differ
  %r = npu.attention(%q, %k1, %k1, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>, %d: !torch.tensor<[2, 4, 6, 4], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: query and key differ in depth
  %r = npu.attention(%q, %d, %q, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>, %k: !torch.tensor<[2, 3, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: key and value differ in shape
  %r = npu.attention(%q, %q, %k, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%q: !torch.tensor<[2, 4, 6, 8], f16>, %k: !torch.tensor<[2, 3, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the query heads are no multiple of the key heads
  %r = npu.attention(%q, %k, %k, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%m: !torch.tensor<[4, 1], bool>, %q: !torch.tensor<[2, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: it has a mask and is causal too
  %r = npu.attention(%q, %q, %q, mask=%m, scale=1.0, causal=true) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%x: !torch.tensor<[4, 8], f32>, %q: !torch.tensor<[2, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the mask is not bool
  %r = npu.attention(%q, %q, %q, mask=%x, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}

// -----

func.func @f(%m: !torch.tensor<[4, 1], bool>, %q: !torch.tensor<[2, 4, 6, 8], f16>) {
  // CHECK: :[[# @LINE + 1]]:{{[0-9]+}}: npu.attention: the mask does not fit the scores
  %r = npu.attention(%q, %q, %q, mask=%m, scale=1.0) : !torch.tensor<[2, 4, 6, 8], f16>
  func.return
}
