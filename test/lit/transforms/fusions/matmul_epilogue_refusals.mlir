// RUN: ascir-opt %s --fuse-matmul-bias --fuse-batch-norm --verify-diagnostics --verify-unchanged

!x = !torch.tensor<[8, 8], f16>
!wide = !torch.tensor<[8, 8], f32>
!w = !torch.tensor<[8], f16>
!m = !torch.tensor<[8, 8], bf16>
!v = !torch.tensor<[8], bf16>
!signal = !torch.tensor<[2, 8, 4], bf16>
!filter = !torch.tensor<[8, 8, 1], bf16>
!batch = !torch.tensor<[8, 8, 8], bf16>

// Twice the bias is added.
func.func @alpha(%x: !m, %w: !m, %b: !v) -> !m {
  %product = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed matmul_bias: the add has an alpha}}
  %r = torch.aten.add.Tensor(%product, %b, alpha=2) : !m
  func.return %r : !m
}

// The add promotes the product to f32.
func.func @wider_bias(%x: !m, %w: !m, %b: !torch.tensor<[8], f32>) -> !wide {
  %product = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed matmul_bias: the bias has another dtype}}
  %r = torch.aten.add.Tensor(%product, %b) : !wide
  func.return %r : !wide
}

// The product is needed without its bias too.
func.func @product_is_returned(%x: !m, %w: !m, %b: !v) -> (!m, !m) {
  %product = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed matmul_bias: aten.mm has another user, func.return}}
  %r = torch.aten.add.Tensor(%product, %b) : !m
  func.return %r, %product : !m, !m
}

// One value for each row is no bias. Such a mismatch gets no remark.
func.func @column(%x: !m, %w: !m, %b: !torch.tensor<[8, 1], bf16>) -> !m {
  %product = torch.aten.mm(%x, %w) : !m
  %r = torch.aten.add.Tensor(%product, %b) : !m
  func.return %r : !m
}

// Nor is one value for each element.
func.func @residual(%x: !m, %w: !m, %b: !m) -> !m {
  %product = torch.aten.mm(%x, %w) : !m
  %r = torch.aten.add.Tensor(%product, %b) : !m
  func.return %r : !m
}

// The product is of a batch of weights.
func.func @batched_weight(%x: !batch, %w: !batch, %b: !v) -> !batch {
  %product = torch.aten.matmul(%x, %w) : !batch
  %r = torch.aten.add.Tensor(%product, %b) : !batch
  func.return %r : !batch
}

// The product has a bias already.
func.func @second_bias(%x: !m, %w: !m, %b: !v) -> !m {
  %product = torch.aten.addmm(%b, %x, %w) : !m
  %r = torch.aten.add.Tensor(%product, %b) : !m
  func.return %r : !m
}

// In training, BatchNorm uses the statistics of the batch.
func.func @training(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: it is in training mode}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, true, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// The saved mean is returned, and a folded norm has none.
func.func @statistics_are_returned(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> (!m, !torch.tensor<[0], bf16>) {
  %y = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: its statistics are used}}
  %r, %saved, %rstd = torch.aten._native_batch_norm_legit_no_training(%y, none, none, %mean, %var, 0.1, 0.1) : !m, !torch.tensor<[0], bf16>, !torch.tensor<[0], bf16>
  func.return %r, %saved : !m, !torch.tensor<[0], bf16>
}

// At rank 3, the norm's channels are the matmul's rows.
func.func @channels_are_rows(
    %x: !batch,
    %w: !m {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !batch {
  %y = torch.aten.matmul(%x, %w) : !batch
  // expected-remark @below {{missed batch_norm: its channels are not the matmul's columns}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !batch
  func.return %r : !batch
}

// The layer scales its product, so it is no plain matmul.
func.func @scaled_product(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %b: !v {torch.weight = #torch.literal<"b">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.addmm(%b, %x, %w, alpha=2) : !m
  // expected-remark @below {{missed batch_norm: alpha or beta is not 1}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// A transposed convolution has its output channels on the weight's second axis.
func.func @transposed_convolution(
    %x: !signal,
    %w: !filter {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !signal {
  %y = torch.aten.convolution(%x, %w, none, [1], [0], [1], true, [0], 1) : !signal
  // expected-remark @below {{missed batch_norm: the convolution is transposed}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !signal
  func.return %r : !signal
}

// Without a batch axis, the norm's channels are the convolution's positions.
func.func @unbatched_convolution(
    %x: !m,
    %w: !filter {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.conv1d(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: the convolution has no batch axis}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// The mean is an input, so the folding would run at each call.
func.func @mean_is_an_input(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %mean: !v,
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: a weight is no constant}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// Eager takes a mean of any shape with eight elements. In the folding it would broadcast.
func.func @mean_is_a_column(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %mean: !torch.tensor<[8, 1], bf16> {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.mm(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: a weight is no vector}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// A channel with little variance has a large factor, which f16 may not hold.
func.func @f16(
    %x: !x,
    %w: !x {torch.weight = #torch.literal<"w">},
    %mean: !w {torch.weight = #torch.literal<"mean">},
    %var: !w {torch.weight = #torch.literal<"var">}
) -> !x {
  %y = torch.aten.mm(%x, %w) : !x
  // expected-remark @below {{missed batch_norm: folded f16 weights could overflow; it needs fast_math}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !x
  func.return %r : !x
}

// The layer adds a whole matrix, which the folded bias could not hold.
func.func @bias_for_each_element(
    %x: !m,
    %w: !m {torch.weight = #torch.literal<"w">},
    %b: !m {torch.weight = #torch.literal<"b">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.addmm(%b, %x, %w) : !m
  // expected-remark @below {{missed batch_norm: the matmul's bias is not one value a column}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}

// The layer's weight is a vector.
func.func @vector_weight(
    %x: !batch,
    %w: !v {torch.weight = #torch.literal<"w">},
    %mean: !v {torch.weight = #torch.literal<"mean">},
    %var: !v {torch.weight = #torch.literal<"var">}
) -> !m {
  %y = torch.aten.matmul(%x, %w) : !m
  // expected-remark @below {{missed batch_norm: it is no matmul with a matrix}}
  %r = torch.aten.batch_norm(%y, none, none, %mean, %var, false, 0.1, 0.1, false) : !m
  func.return %r : !m
}
