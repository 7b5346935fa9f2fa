// RUN: ascir-opt %s --fuse-rope --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!row = !torch.tensor<[8, 1], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!half = !torch.tensor<[8, 4], f16>
!pairs = !torch.tensor<[8, 4, 2], f16>
!single = !torch.tensor<[8, 4, 1], f16>

// The pairs are taken as neighbours, but joined as halves.
func.func @mixed_orders(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 8, 2) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 1, 8, 2) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  // expected-remark @below {{missed rope: the pairs are joined in another order than they were taken}}
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// The tables hold one value for each row.
func.func @tables_by_row(%x: !x, %cos: !row, %sin: !row) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  // expected-remark @below {{missed rope: the tables are not one value a channel}}
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// Only one of the tables broadcasts.
func.func @unlike_tables(%x: !x, %cos: !x, %sin: !w) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  // expected-remark @below {{missed rope: the tables differ in shape}}
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// The tables have a batch axis, which x lacks.
func.func @batched_tables(
    %x: !x, %cos: !torch.tensor<[2, 8, 8], f16>, %sin: !torch.tensor<[2, 8, 8], f16>
) -> !torch.tensor<[2, 8, 8], f16> {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 8, 2) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 1, 8, 2) : !half
  %negated = torch.aten.neg(%b) : !half
  %pairs = torch.aten.stack([%negated, %a], 2) : !pairs
  %turned = torch.aten.reshape(%pairs, [8, 8]) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !torch.tensor<[2, 8, 8], f16>
  %across = torch.aten.mul.Tensor(%turned, %sin) : !torch.tensor<[2, 8, 8], f16>
  // expected-remark @below {{missed rope: the tables enlarge the result}}
  %r = torch.aten.add.Tensor(%along, %across) : !torch.tensor<[2, 8, 8], f16>
  func.return %r : !torch.tensor<[2, 8, 8], f16>
}

// The turned copy has another shape, so each of its rows meets every row of x.
func.func @crossed_rows(%x: !x, %cos: !w, %sin: !w) -> !torch.tensor<[8, 8, 8], f16> {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 8, 2) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 1, 8, 2) : !half
  %negated = torch.aten.neg(%b) : !half
  %pairs = torch.aten.stack([%negated, %a], 2) : !pairs
  %turned = torch.aten.reshape(%pairs, [8, 1, 8]) : !torch.tensor<[8, 1, 8], f16>
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !torch.tensor<[8, 1, 8], f16>
  // expected-remark @below {{missed rope: the tables enlarge the result}}
  %r = torch.aten.add.Tensor(%along, %across) : !torch.tensor<[8, 8, 8], f16>
  func.return %r : !torch.tensor<[8, 8, 8], f16>
}

// The turned copy is returned too, so it would still be made.
func.func @turned_copy_is_returned(%x: !x, %cos: !x, %sin: !x) -> (!x, !x) {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  // expected-remark @below {{missed rope: aten.cat has another user, func.return}}
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r, %turned : !x, !x
}

// The rest are other functions, so there is no remark.

// `cat(b, -a)` turns the other way.
func.func @opposite_rotation(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%a) : !half
  %turned = torch.aten.cat([%b, %negated], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// The turned copy is of another tensor.
func.func @another_tensor(%x: !x, %y: !x, %cos: !x, %sin: !x) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%y, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// The halves are of the first axis.
func.func @first_axis(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = torch.aten.slice.Tensor(%x, 0, 0, 4) : !torch.tensor<[4, 8], f16>
  %b = torch.aten.slice.Tensor(%x, 0, 4, 8) : !torch.tensor<[4, 8], f16>
  %negated = torch.aten.neg(%b) : !torch.tensor<[4, 8], f16>
  %turned = torch.aten.cat([%negated, %a], 0) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// Both results are sums, which is no rotation.
func.func @no_difference(%x: !x, %cos: !half, %sin: !half) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %a_cos = torch.aten.mul.Tensor(%a, %cos) : !half
  %b_sin = torch.aten.mul.Tensor(%b, %sin) : !half
  %first = torch.aten.add.Tensor(%a_cos, %b_sin) : !half
  %a_sin = torch.aten.mul.Tensor(%a, %sin) : !half
  %b_cos = torch.aten.mul.Tensor(%b, %cos) : !half
  %second = torch.aten.add.Tensor(%a_sin, %b_cos) : !half
  %r = torch.aten.cat([%first, %second], 1) : !x
  func.return %r : !x
}

// One complex number turns all the pairs of a row.
func.func @one_turn_for_each_row(%x: !wide, %turns: !torch.tensor<[8, 1], c64>) -> !wide {
  %pairs = torch.aten.reshape(%x, [8, 4, 2]) : !torch.tensor<[8, 4, 2], f32>
  %complex = torch.aten.view_as_complex(%pairs) : !torch.tensor<[8, 4], c64>
  %product = torch.aten.mul.Tensor(%complex, %turns) : !torch.tensor<[8, 4], c64>
  %real = torch.aten.view_as_real(%product) : !torch.tensor<[8, 4, 2], f32>
  %r = torch.aten.reshape(%real, [8, 8]) : !wide
  func.return %r : !wide
}

// Each matrix's columns are taken in the other order.
func.func @swapped_columns(%x: !x, %table: !torch.tensor<[8, 4, 2, 2], f16>) -> !x {
  %pairs = torch.aten.reshape(%x, [8, 4, 1, 2]) : !torch.tensor<[8, 4, 1, 2], f16>
  %a = torch.aten.select.int(%pairs, 3, 0) : !single
  %b = torch.aten.select.int(%pairs, 3, 1) : !single
  %left = torch.aten.select.int(%table, 3, 1) : !pairs
  %right = torch.aten.select.int(%table, 3, 0) : !pairs
  %by_a = torch.aten.mul.Tensor(%left, %a) : !pairs
  %by_b = torch.aten.mul.Tensor(%right, %b) : !pairs
  %sum = torch.aten.add.Tensor(%by_a, %by_b) : !pairs
  %r = torch.aten.reshape(%sum, [8, 8]) : !x
  func.return %r : !x
}
