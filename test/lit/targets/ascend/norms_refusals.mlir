// RUN: ascir-opt %s --explain-selection 2>&1 | filecheck %s

// `%taken` is just inside a precondition, and `%refused` is just outside it.

!x = !torch.tensor<[4, 16], f16>

// RMSNorm needs an axis of rows.
func.func @rms_norm_of_a_vector(%x: !torch.tensor<[1, 16], f16>,
    %x_rank_1: !torch.tensor<[16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm
  // CHECK: npu_rms_norm: chosen
  %taken = npu.rms_norm(%x, eps=0.1, dtype=f16) : !torch.tensor<[1, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm
  // CHECK: npu_rms_norm: refused: it takes ranks 2 to 8
  %refused = npu.rms_norm(%x_rank_1, eps=0.1, dtype=f16) : !torch.tensor<[16], f16>
  func.return
}

// So does its gradient.
func.func @rms_norm_backward_of_a_vector(%gradient: !torch.tensor<[1, 16], f16>,
    %rstd: !torch.tensor<[1, 1], f32>, %gradient_rank_1: !torch.tensor<[16], f16>,
    %rstd_rank_1: !torch.tensor<[1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm_backward
  // CHECK: npu_rms_norm_backward: chosen
  %taken:2 = npu.rms_norm_backward(%gradient, %gradient, %rstd)
      : !torch.tensor<[1, 16], f16>, !torch.tensor<[16], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.rms_norm_backward
  // CHECK: npu_rms_norm_backward: refused: it takes ranks 2 to 8
  %refused:2 = npu.rms_norm_backward(%gradient_rank_1, %gradient_rank_1, %rstd_rank_1)
      : !torch.tensor<[16], f16>, !torch.tensor<[16], f32>
  func.return
}

// So does LayerNorm's gradient.
func.func @layer_norm_backward_of_a_vector(%gradient: !torch.tensor<[1, 16], f16>,
    %mean: !torch.tensor<[1, 1], f32>, %gradient_rank_1: !torch.tensor<[16], f16>,
    %mean_rank_1: !torch.tensor<[1], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.layer_norm_backward
  // CHECK: npu_add_layer_norm_backward: chosen
  %taken:3 = npu.layer_norm_backward(%gradient, %gradient, %mean, %mean)
      : !torch.tensor<[1, 16], f16>, !torch.tensor<[16], f32>, !torch.tensor<[16], f32>
  // CHECK: :[[# @LINE + 2]]:3: npu.layer_norm_backward
  // CHECK: npu_add_layer_norm_backward: refused: it takes ranks 2 to 8
  %refused:3 = npu.layer_norm_backward(
      %gradient_rank_1, %gradient_rank_1, %mean_rank_1, %mean_rank_1)
      : !torch.tensor<[16], f16>, !torch.tensor<[16], f32>, !torch.tensor<[16], f32>
  func.return
}

// There is one axis too many.
func.func @add_norm_rank_9(%x: !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>,
    %x_rank_9: !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: chosen
  %taken:2 = npu.add_rms_norm(%x, %x, eps=0.1)
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>, !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: refused: it takes ranks 1 to 8
  %refused:2 = npu.add_rms_norm(%x_rank_9, %x_rank_9, eps=0.1)
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>, !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>
  func.return
}

// An f32 weight would have to be rounded to the input's dtype.
func.func @wide_weight(%x: !x, %weight: !torch.tensor<[16], f16>,
    %weight_f32: !torch.tensor<[16], f32>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: chosen
  %taken:2 = npu.add_rms_norm(%x, %x, %weight, eps=0.1) : !x, !x
  // CHECK: :[[# @LINE + 2]]:3: npu.add_rms_norm
  // CHECK: npu_add_norm: refused: the weight is f32, not f16
  %refused:2 = npu.add_rms_norm(%x, %x, %weight_f32, eps=0.1) : !x, !x
  func.return
}

// There is one axis too many.
func.func @group_norm_rank_9(%x: !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>,
    %x_rank_9: !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>) {
  // CHECK: :[[# @LINE + 2]]:3: npu.group_norm_silu
  // CHECK: npu_group_norm_silu: chosen
  %taken = npu.group_norm_silu(%x, groups=1, eps=0.1)
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 2, 16], f16>
  // CHECK: :[[# @LINE + 2]]:3: npu.group_norm_silu
  // CHECK: npu_group_norm_silu: refused: it takes ranks 2 to 8
  %refused = npu.group_norm_silu(%x_rank_9, groups=1, eps=0.1)
      : !torch.tensor<[1, 1, 1, 1, 1, 1, 1, 2, 16], f16>
  func.return
}

// The vendor wants an eps above zero.
func.func @zero_eps(%x: !x) {
  // CHECK: :[[# @LINE + 2]]:3: npu.group_norm_silu
  // CHECK: npu_group_norm_silu: chosen
  %taken = npu.group_norm_silu(%x, groups=1, eps=0.1) : !x
  // CHECK: :[[# @LINE + 2]]:3: npu.group_norm_silu
  // CHECK: npu_group_norm_silu: refused: eps is not positive
  %refused = npu.group_norm_silu(%x, groups=1, eps=0.0) : !x
  func.return
}
