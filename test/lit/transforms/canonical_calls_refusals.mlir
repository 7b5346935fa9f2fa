// RUN: ascir-opt %s --canonicalize-ops --verify-unchanged

!x = !torch.tensor<[batch, 8], f32>
!half = !torch.tensor<[batch, 4], f32>
!image = !torch.tensor<[2, 2, 2, 2], f32>
!w = !torch.tensor<[8, 8], f32>
!deep = !torch.tensor<[2, 4, 8], f32>

// The caller must get a new tensor, not its own input.
func.func @copy_of_an_input_stays_a_copy(%x: !x) -> !x {
  %r = torch.aten.to.dtype(%x, f32, copy=true) : !x
  func.return %r : !x
}

// `full` would be strided.
func.func @sparse_layout(%x: !image) -> !image {
  %r = torch.aten.zeros_like(%x, layout=torch.sparse_coo) : !image
  func.return %r : !image
}

// `full` would be on the program's device.
func.func @another_device(%x: !image) -> !image {
  %r = torch.aten.zeros_like(%x, device=device("npu:1")) : !image
  func.return %r : !image
}

// `full` would be in ordinary memory.
func.func @pinned_memory(%x: !image) -> !image {
  %r = torch.aten.zeros_like(%x, pin_memory=true) : !image
  func.return %r : !image
}

// `full` would be contiguous.
func.func @memory_format(%x: !image) -> !image {
  %r = torch.aten.zeros_like(%x, memory_format=torch.channels_last) : !image
  func.return %r : !image
}

// 300 is no i8, so what happens is left to eager.
func.func @fill_does_not_fit(%x: !torch.tensor<[8], i8>) -> !torch.tensor<[8], i8> {
  %r = torch.aten.full_like(%x, 300) : !torch.tensor<[8], i8>
  func.return %r : !torch.tensor<[8], i8>
}

// The same for a side of a selection.
func.func @side_does_not_fit(
    %x: !torch.tensor<[8], i8>, %mask: !torch.tensor<[8], bool>
) -> !torch.tensor<[8], i8> {
  %r = torch.aten.masked_fill.Scalar(%x, %mask, 300) : !torch.tensor<[8], i8>
  func.return %r : !torch.tensor<[8], i8>
}

// With no axis, the repeat flattens its operand first.
func.func @repeat_that_flattens(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[8], f32> {
  %repeated = torch.aten.repeat_interleave.self_int(%x, 2, none) : !torch.tensor<[8], f32>
  %r = torch.aten.neg(%repeated) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// Autograd gives the operand zeros for a gradient. After a `full` it would get None.
func.func @fill_in_training(%x: !x {torch.trained = #torch.literal<true>}) -> !x {
  %r = torch.aten.fill.Scalar(%x, 2.0) : !x
  func.return %r : !x
}

// The same for a tensor that is wholly overwritten.
func.func @covering_writes_in_training(
    %x: !x {torch.trained = #torch.literal<true>}, %a: !half, %b: !half
) -> !x {
  %first = torch.aten.slice_scatter(%x, %a, 1, 0, 4) : !x
  %r = torch.aten.slice_scatter(%first, %b, 1, 4, 8) : !x
  func.return %r : !x
}

// The last column keeps its old value.
func.func @writes_leave_a_gap(
    %x: !torch.tensor<[batch, 9], f32>, %a: !half, %b: !half
) -> !torch.tensor<[batch, 9], f32> {
  %first = torch.aten.slice_scatter(%x, %a, 1, 0, 4) : !torch.tensor<[batch, 9], f32>
  %r = torch.aten.slice_scatter(%first, %b, 1, 4, 8) : !torch.tensor<[batch, 9], f32>
  func.return %r : !torch.tensor<[batch, 9], f32>
}

// Times 1.0, an integer becomes a float.
func.func @factor_of_one_promotes(%x: !torch.tensor<[8], i32>) -> !torch.tensor<[8], f32> {
  %same = torch.aten.mul.Tensor(%x, 1.0) : !torch.tensor<[8], f32>
  %r = torch.aten.neg(%same) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// The plain norm gives no mean.
func.func @statistics_are_used(%x: !x) -> (!x, !torch.tensor<[batch, 1], f32>) {
  %r, %mean, %rstd = torch.aten.native_layer_norm(%x, [8], none, none, 0.1) : !x, !torch.tensor<[batch, 1], f32>, !torch.tensor<[batch, 1], f32>
  func.return %r, %mean : !x, !torch.tensor<[batch, 1], f32>
}

// The flat product is needed too.
func.func @flat_matmul_has_another_user(%x: !deep, %w: !w) -> (!deep, !w) {
  %flat = torch.aten.reshape(%x, [8, 8]) : !w
  %product = torch.aten.mm(%flat, %w) : !w
  %r = torch.aten.reshape(%product, [2, 4, 8]) : !deep
  func.return %r, %product : !deep, !w
}

// These indices transpose.
func.func @indices_out_of_order(%x: !w) -> !w {
  %range = torch.aten.arange(8, dtype=i64) : !torch.tensor<[8], i64>
  %column = torch.aten.reshape(%range, [8, 1]) : !torch.tensor<[8, 1], i64>
  %r = torch.aten.index.Tensor(%x, [%range, %column]) : !w
  func.return %r : !w
}

// Ids that are an input are looked up at each call anyway.
func.func @lookup_is_no_constant(
    %x: !deep, %table: !w {torch.weight = #torch.literal<"table">},
    %types: !torch.tensor<[1, 4], i64>
) -> !deep {
  %ids = torch.aten.expand(%types, [2, 4]) : !torch.tensor<[2, 4], i64>
  %rows = torch.aten.embedding(%table, %ids) : !deep
  %r = torch.aten.add.Tensor(%x, %rows) : !deep
  func.return %r : !deep
}
