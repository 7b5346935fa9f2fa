// RUN: ascir-opt %s --fuse-attention-sinks --verify-diagnostics --verify-unchanged

!t = !torch.tensor<[2, 4, 16, 16], bf16>
!joint = !torch.tensor<[2, 4, 16, 17], bf16>
!column = !torch.tensor<[2, 4, 16, 1], bf16>
!sinks = !torch.tensor<[1, 4, 1, 1], bf16>
!shallow = !torch.tensor<[2, 4, 16, 8], bf16>

// Each query has a sink of its own.
func.func @by_query(%q: !t, %k: !t, %v: !t, %sinks: !torch.tensor<[1, 4, 16, 1], bf16>) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %column = torch.aten.expand(%sinks, [2, 4, 16, 1]) : !column
  %joint = torch.aten.cat([%scores, %column], dim=3) : !joint
  %all = torch.aten.softmax.int(%joint, 3) : !joint
  %weights = torch.aten.slice.Tensor(%all, dim=3, start=0, end=16) : !t
  // expected-remark @below {{missed attention_sinks: the sinks are not one for each head}}
  %r = torch.aten.matmul(%weights, %v) : !t
  func.return %r : !t
}

// The share comes from other scores than the weights do.
func.func @other_scores(%q: !t, %k: !t, %v: !t, %sinks: !sinks, %other: !t) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %total = torch.aten.logsumexp(%other, [3], true) : !column
  %margin = torch.aten.sub.Tensor(%total, %sinks) : !column
  %share = torch.aten.sigmoid(%margin) : !column
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  %plain = torch.aten.matmul(%weights, %v) : !t
  // expected-remark @below {{missed attention_sinks: the share is of other scores}}
  %r = torch.aten.mul.Tensor(%plain, %share) : !t
  func.return %r : !t
}

// The log-sum-exp runs over the queries.
func.func @over_the_queries(%q: !t, %k: !t, %v: !t, %sinks: !sinks) -> !t {
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %total = torch.aten.logsumexp(%scores, [2], true) : !torch.tensor<[2, 4, 1, 16], bf16>
  %margin = torch.aten.sub.Tensor(%total, %sinks) : !torch.tensor<[2, 4, 1, 16], bf16>
  %share = torch.aten.sigmoid(%margin) : !torch.tensor<[2, 4, 1, 16], bf16>
  %weights = torch.aten.softmax.int(%scores, 3) : !t
  %plain = torch.aten.matmul(%weights, %v) : !t
  // expected-remark @below {{missed attention_sinks: the share is not over the keys}}
  %r = torch.aten.mul.Tensor(%plain, %share) : !t
  func.return %r : !t
}

// The vendor's operator takes values as deep as the keys, and these are a cache.
func.func @shallow_cache(%q: !t, %k: !t, %v: !shallow, %new: !shallow, %sinks: !sinks) -> !shallow {
  %cache = torch.aten.copy_(%v, %new) : !shallow
  %kt = torch.aten.permute(%k, [0, 1, 3, 2]) : !t
  %scores = torch.aten.matmul(%q, %kt) : !t
  %column = torch.aten.expand(%sinks, [2, 4, 16, 1]) : !column
  %joint = torch.aten.cat([%scores, %column], dim=3) : !joint
  %all = torch.aten.softmax.int(%joint, 3) : !joint
  %weights = torch.aten.slice.Tensor(%all, dim=3, start=0, end=16) : !t
  // expected-remark @below {{missed attention_sinks: all the cached values would be copied, to pad them}}
  %r = torch.aten.matmul(%weights, %cache) : !shallow
  func.return %r : !shallow
}
