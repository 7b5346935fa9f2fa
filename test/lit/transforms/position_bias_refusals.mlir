// RUN: ascir-opt %s --fuse-written-out-attention --verify-diagnostics --verify-unchanged

!t = !torch.tensor<[8, 16, 16], bf16>
!regrouped = !torch.tensor<[4, 32, 16], bf16>
!repeated = !torch.tensor<[2, 8, 16, 16], bf16>
!bias = !torch.tensor<[16], bf16>

// A bias of unknown size could overflow if it took the scale.
func.func @unknown_bias(%q: !t, %kt: !t, %v: !t, %bias: !bias) -> !t {
  %scores = torch.aten.baddbmm(%bias, %q, %kt, alpha=0.3) : !t
  %weights = torch.aten.softmax.int(%scores, 2) : !t
  // expected-remark @below {{the scale of 0.3 must go into the query or key}}
  %r = torch.aten.bmm(%weights, %v) : !t
  func.return %r : !t
}

// The bias is halved.
func.func @beta(%q: !t, %kt: !t, %v: !t, %bias: !bias) -> !t {
  %scores = torch.aten.baddbmm(%bias, %q, %kt, beta=0.5) : !t
  %weights = torch.aten.softmax.int(%scores, 2) : !t
  // expected-remark @below {{missed written_out_attention: its bias has a factor}}
  %r = torch.aten.bmm(%weights, %v) : !t
  func.return %r : !t
}

// The queries of two heads share values.
func.func @regrouped(%q: !t, %kt: !t, %v: !torch.tensor<[4, 16, 16], bf16>, %bias: !bias) -> !regrouped {
  %flat = torch.aten.baddbmm(%bias, %q, %kt) : !t
  %scores = torch.aten.reshape(%flat, [4, 32, 16]) : !regrouped
  %weights = torch.aten.softmax.int(%scores, 2) : !regrouped
  // expected-remark @below {{missed written_out_attention: the scores are reshaped across queries}}
  %r = torch.aten.bmm(%weights, %v) : !regrouped
  func.return %r : !regrouped
}

// Each score is used under two masks.
func.func @repeated(%q: !t, %kt: !t, %v: !repeated, %bias: !bias, %mask: !repeated) -> !repeated {
  %scores = torch.aten.baddbmm(%bias, %q, %kt) : !t
  %masked = torch.aten.add.Tensor(%scores, %mask) : !repeated
  %weights = torch.aten.softmax.int(%masked, 3) : !repeated
  // expected-remark @below {{missed written_out_attention: the mask adds axes}}
  %r = torch.aten.matmul(%weights, %v) : !repeated
  func.return %r : !repeated
}

// The fill would become -inf in a bias of f16.
func.func @narrow_bias(
    %q: !torch.tensor<[16, 16], f32>, %bias: !torch.tensor<[16], f16>, %keep: !torch.tensor<[16], bool>
) -> !torch.tensor<[16, 16], f32> {
  %fill = torch.aten.full([], -3.0e+38, dtype=f32, device=device) : !torch.tensor<[], f32>
  %scores = torch.aten.mm(%q, %q) : !torch.tensor<[16, 16], f32>
  %biased = torch.aten.add.Tensor(%scores, %bias) : !torch.tensor<[16, 16], f32>
  %masked = torch.aten.where.self(%keep, %biased, %fill) : !torch.tensor<[16, 16], f32>
  %weights = torch.aten.softmax.int(%masked, 1) : !torch.tensor<[16, 16], f32>
  // expected-remark @below {{missed written_out_attention: the bias cannot hold the mask's fill}}
  %r = torch.aten.mm(%weights, %q) : !torch.tensor<[16, 16], f32>
  func.return %r : !torch.tensor<[16, 16], f32>
}
