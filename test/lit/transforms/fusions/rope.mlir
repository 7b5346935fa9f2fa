// RUN: ascir-opt %s --fuse-rope | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!half = !torch.tensor<[8, 4], f16>
!pairs = !torch.tensor<[8, 4, 2], f16>
!single = !torch.tensor<[8, 4, 1], f16>

// Llama's spelling: `x * cos + cat(-b, a) * sin`, where a and b are the halves of x.
// CHECK-LABEL: func.func @rotate_half(
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %cos, %sin, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @rotate_half(%x: !x, %cos: !x, %sin: !x) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// GPT-J's spelling pairs neighbours, and stacks them again.
// CHECK-LABEL: func.func @rotate_every_two(
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %cos, %sin, interleaved=true, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @rotate_every_two(%x: !x, %cos: !w, %sin: !w) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 8, 2) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 1, 8, 2) : !half
  %negated = torch.aten.neg(%b) : !half
  %pairs = torch.aten.stack([%negated, %a], 2) : !pairs
  %turned = torch.aten.reshape(%pairs, [8, 8]) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// The neighbours may be unbound from an axis of two, and the stack decomposed into a cat.
// CHECK-LABEL: func.func @unbound_neighbours(
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %cos, %sin, interleaved=true, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @unbound_neighbours(%x: !x, %cos: !x, %sin: !x) -> !x {
  %split = torch.aten.reshape(%x, [8, 4, 2]) : !pairs
  %a = torch.aten.select.int(%split, 2, 0) : !half
  %b = torch.aten.select.int(%split, 2, 1) : !half
  %negated = torch.aten.neg(%b) : !half
  %first = torch.aten.reshape(%negated, [8, 4, 1]) : !single
  %second = torch.aten.reshape(%a, [8, 4, 1]) : !single
  %pairs = torch.aten.cat([%first, %second], 2) : !pairs
  %turned = torch.aten.reshape(%pairs, [8, 8]) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// A partial rotation. After canonicalization its halves are slices of the whole head.
// CHECK-LABEL: func.func @partial(
// CHECK-NEXT:  %[[X:.*]] = torch.aten.slice.Tensor(%head,
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%[[X]], %cos, %sin, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @partial(%head: !torch.tensor<[8, 32], f16>, %cos: !x, %sin: !x) -> !x {
  %x = torch.aten.slice.Tensor(%head, 1, 0, 8) : !x
  %a = torch.aten.slice.Tensor(%head, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%head, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// Tables that are a cosine and a sine lie in [-1, 1], which the vendor's operator needs.
// CHECK-LABEL: func.func @unit_tables(
// CHECK:       %[[R:.*]] = npu.rotary(%x, %cos, %sin, unit_tables=true, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @unit_tables(%x: !x, %angle: !x) -> !x {
  %cos = torch.aten.cos(%angle) : !x
  %sin = torch.aten.sin(%angle) : !x
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %negated = torch.aten.neg(%b) : !half
  %turned = torch.aten.cat([%negated, %a], 1) : !x
  %along = torch.aten.mul.Tensor(%x, %cos) : !x
  %across = torch.aten.mul.Tensor(%turned, %sin) : !x
  %r = torch.aten.add.Tensor(%along, %across) : !x
  func.return %r : !x
}

// `cat(a * cos - b * sin, a * sin + b * cos)` has one table entry for each pair.
// CHECK-LABEL: func.func @pairwise(
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %cos, %sin, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @pairwise(%x: !x, %cos: !half, %sin: !half) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 4) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 4, 8) : !half
  %a_cos = torch.aten.mul.Tensor(%a, %cos) : !half
  %b_sin = torch.aten.mul.Tensor(%b, %sin) : !half
  %first = torch.aten.sub.Tensor(%a_cos, %b_sin) : !half
  %a_sin = torch.aten.mul.Tensor(%a, %sin) : !half
  %b_cos = torch.aten.mul.Tensor(%b, %cos) : !half
  %second = torch.aten.add.Tensor(%a_sin, %b_cos) : !half
  %r = torch.aten.cat([%first, %second], 1) : !x
  func.return %r : !x
}

// Here the pairs are neighbours but are joined as halves, so x is reordered first.
// CHECK-LABEL: func.func @neighbours_to_halves(
// CHECK-NEXT:  %[[PAIRS:.*]] = torch.aten.reshape(%x, [8, 4, 2])
// CHECK-NEXT:  %[[HALVES:.*]] = torch.aten.permute(%[[PAIRS]], [0, 2, 1])
// CHECK-NEXT:  %[[X:.*]] = torch.aten.reshape(%[[HALVES]], [8, 8])
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%[[X]], %cos, %sin, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @neighbours_to_halves(%x: !x, %cos: !half, %sin: !half) -> !x {
  %a = torch.aten.slice.Tensor(%x, 1, 0, 8, 2) : !half
  %b = torch.aten.slice.Tensor(%x, 1, 1, 8, 2) : !half
  %a_cos = torch.aten.mul.Tensor(%a, %cos) : !half
  %b_sin = torch.aten.mul.Tensor(%b, %sin) : !half
  %first = torch.aten.sub.Tensor(%a_cos, %b_sin) : !half
  %a_sin = torch.aten.mul.Tensor(%a, %sin) : !half
  %b_cos = torch.aten.mul.Tensor(%b, %cos) : !half
  %second = torch.aten.add.Tensor(%a_sin, %b_cos) : !half
  %r = torch.aten.cat([%first, %second], 1) : !x
  func.return %r : !x
}

// As a product of complex numbers, the tables are the real and imaginary parts.
// CHECK-LABEL: func.func @complex(
// CHECK-NEXT:  %[[TURNS:.*]] = torch.aten.resolve_conj(%turns)
// CHECK-NEXT:  %[[PARTS:.*]] = torch.aten.view_as_real(%[[TURNS]])
// CHECK-NEXT:  %[[COS:.*]] = torch.aten.select.int(%[[PARTS]], 2, 0)
// CHECK-NEXT:  %[[SIN:.*]] = torch.aten.select.int(%[[PARTS]], 2, 1)
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %[[COS]], %[[SIN]], interleaved=true, dtype=f32)
// CHECK-NEXT:  func.return %[[R]]
func.func @complex(%x: !wide, %turns: !torch.tensor<[8, 4], c64>) -> !wide {
  %pairs = torch.aten.reshape(%x, [8, 4, 2]) : !torch.tensor<[8, 4, 2], f32>
  %complex = torch.aten.view_as_complex(%pairs) : !torch.tensor<[8, 4], c64>
  %product = torch.aten.mul.Tensor(%complex, %turns) : !torch.tensor<[8, 4], c64>
  %real = torch.aten.view_as_real(%product) : !torch.tensor<[8, 4, 2], f32>
  %r = torch.aten.reshape(%real, [8, 8]) : !wide
  func.return %r : !wide
}

// The table may be the first factor, and casts around the product are looked through.
// CHECK-LABEL: func.func @complex_table_first(
// CHECK:       %[[R:.*]] = npu.rotary(%x, %{{\w+}}, %{{\w+}}, interleaved=true, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @complex_table_first(%x: !x, %turns: !torch.tensor<[8, 4], c64>) -> !x {
  %wide = torch.aten._to_copy(%x, dtype=f32) : !wide
  %pairs = torch.aten.reshape(%wide, [8, 4, 2]) : !torch.tensor<[8, 4, 2], f32>
  %complex = torch.aten.view_as_complex(%pairs) : !torch.tensor<[8, 4], c64>
  %product = torch.aten.mul.Tensor(%turns, %complex) : !torch.tensor<[8, 4], c64>
  %real = torch.aten.view_as_real(%product) : !torch.tensor<[8, 4, 2], f32>
  %rows = torch.aten.reshape(%real, [8, 8]) : !wide
  %r = torch.aten._to_copy(%rows, dtype=f16) : !x
  func.return %r : !x
}

// A cast from f16 to bf16 rounds, so it is the rounded tensor that is rotated.
// CHECK-LABEL: func.func @complex_after_rounding(
// CHECK-NEXT:  %[[ROUNDED:.*]] = torch.aten._to_copy(%x, dtype=bf16)
// CHECK:       %[[R:.*]] = npu.rotary(%[[ROUNDED]], %{{\w+}}, %{{\w+}}, interleaved=true, dtype=f32)
// CHECK-NEXT:  func.return %[[R]]
func.func @complex_after_rounding(%x: !x, %turns: !torch.tensor<[8, 4], c64>) -> !wide {
  %rounded = torch.aten._to_copy(%x, dtype=bf16) : !torch.tensor<[8, 8], bf16>
  %wide = torch.aten._to_copy(%rounded, dtype=f32) : !wide
  %pairs = torch.aten.reshape(%wide, [8, 4, 2]) : !torch.tensor<[8, 4, 2], f32>
  %complex = torch.aten.view_as_complex(%pairs) : !torch.tensor<[8, 4], c64>
  %product = torch.aten.mul.Tensor(%complex, %turns) : !torch.tensor<[8, 4], c64>
  %real = torch.aten.view_as_real(%product) : !torch.tensor<[8, 4, 2], f32>
  %r = torch.aten.reshape(%real, [8, 8]) : !wide
  func.return %r : !wide
}

// FLUX has a 2 x 2 matrix for each pair. Its diagonal is the cosines, and the rest are the sines.
// CHECK-LABEL: func.func @matrices(
// CHECK:       %[[TOP:.*]] = torch.aten.select.int(%table, 2, 0)
// CHECK-NEXT:  %[[BOTTOM:.*]] = torch.aten.select.int(%table, 2, 1)
// CHECK-NEXT:  %[[M00:.*]] = torch.aten.select.int(%[[TOP]], 2, 0)
// CHECK-NEXT:  %[[M01:.*]] = torch.aten.select.int(%[[TOP]], 2, 1)
// CHECK-NEXT:  %[[M10:.*]] = torch.aten.select.int(%[[BOTTOM]], 2, 0)
// CHECK-NEXT:  %[[M11:.*]] = torch.aten.select.int(%[[BOTTOM]], 2, 1)
// CHECK-NEXT:  %[[NEGATED:.*]] = torch.aten.neg(%[[M01]])
// CHECK-NEXT:  %[[DIAGONAL:.*]] = torch.aten.stack([%[[M00]], %[[M11]]], dim=2)
// CHECK-NEXT:  %[[COS:.*]] = torch.aten.reshape(%[[DIAGONAL]], [8, 8])
// CHECK-NEXT:  %[[REST:.*]] = torch.aten.stack([%[[NEGATED]], %[[M10]]], dim=2)
// CHECK-NEXT:  %[[SIN:.*]] = torch.aten.reshape(%[[REST]], [8, 8])
// CHECK-NEXT:  %[[R:.*]] = npu.rotary(%x, %[[COS]], %[[SIN]], interleaved=true, dtype=f16)
// CHECK-NEXT:  func.return %[[R]]
func.func @matrices(%x: !x, %table: !torch.tensor<[8, 4, 2, 2], f16>) -> !x {
  %pairs = torch.aten.reshape(%x, [8, 4, 1, 2]) : !torch.tensor<[8, 4, 1, 2], f16>
  %a = torch.aten.select.int(%pairs, 3, 0) : !single
  %b = torch.aten.select.int(%pairs, 3, 1) : !single
  %left = torch.aten.select.int(%table, 3, 0) : !pairs
  %right = torch.aten.select.int(%table, 3, 1) : !pairs
  %by_a = torch.aten.mul.Tensor(%left, %a) : !pairs
  %by_b = torch.aten.mul.Tensor(%right, %b) : !pairs
  %sum = torch.aten.add.Tensor(%by_a, %by_b) : !pairs
  %r = torch.aten.reshape(%sum, [8, 8]) : !x
  func.return %r : !x
}
