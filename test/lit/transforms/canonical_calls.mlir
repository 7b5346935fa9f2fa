// RUN: ascir-opt %s --canonicalize-ops | filecheck %s
// RUN: ascir-opt %s --canonicalize --canonicalize | filecheck %s

!x = !torch.tensor<[batch, 8], f32>
!w = !torch.tensor<[8, 8], f32>
!deep = !torch.tensor<[2, 4, 8], f32>
!half = !torch.tensor<[batch, 4], f32>

// Matmuls of matrices are `mm` or `addmm`. One of higher rank stays as it is.
// CHECK-LABEL: func.func @products(
// CHECK-NEXT:  %[[P:.*]] = torch.aten.mm(%x, %w)
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT:  %[[Q:.*]] = torch.aten.addmm(%b, %[[P]], %[[PERMUTE]])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.linear(%deep, %w)
// CHECK-NEXT:  func.return %[[Q]], %[[R]]
func.func @products(%x: !x, %w: !w, %b: !torch.tensor<[8], f32>, %deep: !torch.tensor<[2, batch, 8], f32>) -> (!x, !torch.tensor<[2, batch, 8], f32>) {
  %p = torch.aten.matmul(%x, %w) : !x
  %q = torch.aten.linear(%p, %w, %b) : !x
  %r = torch.aten.linear(%deep, %w) : !torch.tensor<[2, batch, 8], f32>
  func.return %q, %r : !x, !torch.tensor<[2, batch, 8], f32>
}

// Every fill is `full`, and every selection is `where.self`.
// CHECK-LABEL: func.func @fills_and_selections(
// CHECK-NEXT:  %[[Z:.*]] = torch.aten.full([batch, 8], 0.0, dtype=f32,
// CHECK-NEXT:  %[[FILL:.*]] = torch.aten.full([], -0.0, dtype=f32,
// CHECK-NEXT:  %[[R:.*]] = torch.aten.where.self(%m, %[[FILL]], %x)
// CHECK-NEXT:  func.return %[[Z]], %[[R]]
func.func @fills_and_selections(%x: !x, %m: !torch.tensor<[batch, 1], bool>) -> (!x, !x) {
  %z = torch.aten.zeros_like(%x) : !x
  %r = torch.aten.masked_fill.Scalar(%x, %m, -0.0) : !x
  func.return %z, %r : !x, !x
}

// Every cast is `_to_copy`, and one that changes nothing goes.
// CHECK-LABEL: func.func @casts_and_identities(
// CHECK-NEXT:  %[[R:.*]] = torch.aten._to_copy(%x, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @casts_and_identities(%x: !x) -> !torch.tensor<[batch, 8], f16> {
  %same = torch.aten.to.dtype(%x, f32) : !x
  %off = torch.aten.dropout(%same, 0.5, false) : !x
  %r = torch.aten.to.dtype(%off, f16) : !torch.tensor<[batch, 8], f16>
  func.return %r : !torch.tensor<[batch, 8], f16>
}

// Axes count from the start, and are sorted.
// CHECK-LABEL: func.func @negative_axes(
// CHECK-NEXT:  %[[C:.*]] = torch.aten.cat([%x, %x], dim=1)
// CHECK-NEXT:  %[[S:.*]] = torch.aten.softmax.int(%[[C]], 1)
// CHECK-NEXT:  %[[R:.*]] = torch.aten.sum.dim_IntList(%[[S]], [0, 1])
// CHECK-NEXT:  func.return %[[R]]
func.func @negative_axes(%x: !x) -> !torch.tensor<[], f32> {
  %c = torch.aten.concat([%x, %x], dim=-1) : !torch.tensor<[batch, 16], f32>
  %s = torch.aten.softmax.int(%c, -1) : !torch.tensor<[batch, 16], f32>
  %r = torch.aten.sum.dim_IntList(%s, [-1, 0]) : !torch.tensor<[], f32>
  func.return %r : !torch.tensor<[], f32>
}

// A cast that must copy is a clone, and so is a copy of a literal.
// CHECK-LABEL: func.func @copies(
// CHECK-NEXT:  %[[NEGATED:.*]] = torch.aten.neg(%x)
// CHECK-NEXT:  %[[COPY:.*]] = torch.aten.clone(%[[NEGATED]])
// CHECK-NEXT:  %[[FRESH:.*]] = torch.aten.clone(%[[COPY]])
// CHECK-NEXT:  func.return %[[FRESH]]
func.func @copies(%x: !x) -> !x {
  %negated = torch.aten.neg(%x) : !x
  %copy = torch.aten._to_copy(%negated, dtype=f32) : !x
  %fresh = torch.aten.lift_fresh_copy(%copy) : !x
  func.return %fresh : !x
}

// Zeros are made in the integer dtype that they are cast to.
// CHECK-LABEL: func.func @cast_of_zeros(
// CHECK-NEXT:  %[[CAST:.*]] = torch.aten.full([8], 0, dtype=i32,
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%x, %[[CAST]])
// CHECK-NEXT:  func.return %[[R]]
func.func @cast_of_zeros(%x: !torch.tensor<[8], i32>) -> !torch.tensor<[8], i32> {
  %zeros = torch.aten.zeros([8], dtype=f32) : !torch.tensor<[8], f32>
  %cast = torch.aten._to_copy(%zeros, dtype=i32) : !torch.tensor<[8], i32>
  %r = torch.aten.add.Tensor(%x, %cast) : !torch.tensor<[8], i32>
  func.return %r : !torch.tensor<[8], i32>
}

// A square is a power, and a factor of one goes.
// CHECK-LABEL: func.func @arithmetic(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.pow.Tensor_Scalar(%x, 2)
// CHECK-NEXT:  func.return %[[R]]
func.func @arithmetic(%x: !x) -> !x {
  %same = torch.aten.mul.Tensor(%x, 1.0) : !x
  %r = torch.aten.square(%same) : !x
  func.return %r : !x
}

// Decomposition repeats a weight for `bmm`.
// CHECK-LABEL: func.func @bmm_with_one_matrix(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.matmul(%x, %w)
// CHECK-NEXT:  func.return %[[R]]
func.func @bmm_with_one_matrix(%x: !deep, %w: !w) -> !deep {
  %repeated = torch.aten.expand(%w, [2, 8, 8]) : !torch.tensor<[2, 8, 8], f32>
  %r = torch.aten.bmm(%x, %repeated) : !deep
  func.return %r : !deep
}

// Decomposition flattens the input of a linear layer.
// CHECK-LABEL: func.func @flattened_linear(
// CHECK-NEXT:  %[[PERMUTE:.*]] = torch.aten.permute(%w, [1, 0])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.linear(%x, %[[PERMUTE]], bias=%b)
// CHECK-NEXT:  func.return %[[R]]
func.func @flattened_linear(%x: !deep, %w: !w, %b: !torch.tensor<[8], f32>) -> !deep {
  %flat = torch.aten.reshape(%x, [8, 8]) : !w
  %product = torch.aten.addmm(%b, %flat, %w) : !w
  %r = torch.aten.reshape(%product, [2, 4, 8]) : !deep
  func.return %r : !deep
}

// It flattens the batch axes of a matmul too.
// CHECK-LABEL: func.func @flattened_matmul(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.matmul(%x, %y)
// CHECK-NEXT:  func.return %[[R]]
func.func @flattened_matmul(
    %x: !torch.tensor<[2, 3, 8, 8], f32>, %y: !torch.tensor<[2, 3, 8, 8], f32>
) -> !torch.tensor<[2, 3, 8, 8], f32> {
  %left = torch.aten.reshape(%x, [6, 8, 8]) : !torch.tensor<[6, 8, 8], f32>
  %right = torch.aten.reshape(%y, [6, 8, 8]) : !torch.tensor<[6, 8, 8], f32>
  %product = torch.aten.bmm(%left, %right) : !torch.tensor<[6, 8, 8], f32>
  %r = torch.aten.reshape(%product, [2, 3, 8, 8]) : !torch.tensor<[2, 3, 8, 8], f32>
  func.return %r : !torch.tensor<[2, 3, 8, 8], f32>
}

// A norm whose statistics are unused is the plain one.
// CHECK-LABEL: func.func @norm_without_statistics(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.layer_norm(%x, [8], eps=0.1)
// CHECK-NEXT:  func.return %[[R]]
func.func @norm_without_statistics(%x: !x) -> !x {
  %r, %mean, %rstd = torch.aten.native_layer_norm(%x, [8], none, none, 0.1) : !x, !torch.tensor<[batch, 1], f32>, !torch.tensor<[batch, 1], f32>
  func.return %r : !x
}

// A repeat of each element is an expand between reshapes, as `repeat_kv` writes it.
// CHECK-LABEL: func.func @repeat_interleave(
// CHECK-NEXT:  %[[RESHAPE:.*]] = torch.aten.reshape(%x, [4, 1])
// CHECK-NEXT:  %[[EXPAND:.*]] = torch.aten.expand(%[[RESHAPE]], [4, 2])
// CHECK-NEXT:  %[[REPEATED:.*]] = torch.aten.reshape(%[[EXPAND]], [8])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.neg(%[[REPEATED]])
// CHECK-NEXT:  func.return %[[R]]
func.func @repeat_interleave(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[8], f32> {
  %repeated = torch.aten.repeat_interleave.self_int(%x, 2, 0) : !torch.tensor<[8], f32>
  %r = torch.aten.neg(%repeated) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// Indices that walk the whole tensor in order only copy it.
// CHECK-LABEL: func.func @index_of_everything(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.clone(%x)
// CHECK-NEXT:  func.return %[[R]]
func.func @index_of_everything(%x: !torch.tensor<[4, 8], f32>) -> !torch.tensor<[4, 8], f32> {
  %range = torch.aten.arange(4, dtype=i64) : !torch.tensor<[4], i64>
  %rows = torch.aten.reshape(%range, [4, 1]) : !torch.tensor<[4, 1], i64>
  %columns = torch.aten.arange(8, dtype=i64) : !torch.tensor<[8], i64>
  %r = torch.aten.index.Tensor(%x, [%rows, %columns]) : !torch.tensor<[4, 8], f32>
  func.return %r : !torch.tensor<[4, 8], f32>
}

// BERT's constant token types are looked up once, not for each row of the batch.
// CHECK-LABEL: func.func @repeated_lookup(
// CHECK-NEXT:  %[[EMBEDDING:.*]] = torch.aten.embedding(%table, %types)
// CHECK-NEXT:  %[[ROWS:.*]] = torch.aten.expand(%[[EMBEDDING]], [2, 4, 8])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.add.Tensor(%x, %[[ROWS]])
// CHECK-NEXT:  func.return %[[R]]
func.func @repeated_lookup(
    %x: !deep, %table: !w {torch.weight = #torch.literal<"table">},
    %types: !torch.tensor<[1, 4], i64> {torch.weight = #torch.literal<"types">}
) -> !deep {
  %ids = torch.aten.expand(%types, [2, 4]) : !torch.tensor<[2, 4], i64>
  %rows = torch.aten.embedding(%table, %ids) : !deep
  %r = torch.aten.add.Tensor(%x, %rows) : !deep
  func.return %r : !deep
}

// Writes that cover a tensor side by side are a cat.
// CHECK-LABEL: func.func @writes_in_a_row(
// CHECK-NEXT:  %[[R:.*]] = torch.aten.cat([%a, %b], dim=1)
// CHECK-NEXT:  func.return %[[R]]
func.func @writes_in_a_row(%x: !x, %a: !half, %b: !half) -> !x {
  %first = torch.aten.slice_scatter(%x, %a, 1, 0, 4) : !x
  %r = torch.aten.slice_scatter(%first, %b, 1, 4, 8) : !x
  func.return %r : !x
}

// Writes to the even and the odd columns are a stack.
// CHECK-LABEL: func.func @writes_in_turn(
// CHECK-NEXT:  %[[STACK:.*]] = torch.aten.stack([%a, %b], dim=2)
// CHECK-NEXT:  %[[BOTH:.*]] = torch.aten.reshape(%[[STACK]], [batch, 8])
// CHECK-NEXT:  %[[R:.*]] = torch.aten.neg(%[[BOTH]])
// CHECK-NEXT:  func.return %[[R]]
func.func @writes_in_turn(%x: !x, %a: !half, %b: !half) -> !x {
  %first = torch.aten.slice_scatter(%x, %a, 1, 0, 8, 2) : !x
  %both = torch.aten.slice_scatter(%first, %b, 1, 1, 8, 2) : !x
  %r = torch.aten.neg(%both) : !x
  func.return %r : !x
}
