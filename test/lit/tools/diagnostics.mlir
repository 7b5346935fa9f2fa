// RUN: ascir-opt %s --split-input-file --fuse-stack-sum --verify-diagnostics

// Each way to say which line a diagnostic belongs to.
!x = !torch.tensor<[4, 8], f32>
func.func @places(%x: !x) -> (!x, !x, !x, !x, !x) {
  %s0 = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  %same = torch.aten.sum.dim_IntList(%s0, [0]) : !x  // expected-remark {{applied stack_sum}}
  %s1 = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  // expected-remark @below {{applied stack_sum}}
  %below = torch.aten.sum.dim_IntList(%s1, [0]) : !x
  %s2 = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  %above = torch.aten.sum.dim_IntList(%s2, [0]) : !x
  // expected-remark @above {{applied stack_sum}}
  // expected-remark@+2 {{applied stack_sum}}
  %s3 = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  %later = torch.aten.sum.dim_IntList(%s3, [0]) : !x
  %s4 = torch.aten.stack([%x, %x]) : !torch.tensor<[2, 4, 8], f32>
  %earlier = torch.aten.sum.dim_IntList(%s4, [0]) : !x
  // expected-remark@-1 {{applied stack_sum}}
  func.return %same, %below, %above, %later, %earlier : !x, !x, !x, !x, !x
}

// -----

// An error of the parser.
func.func @undefined() {
  // expected-error @+1 {{%x is used before it is defined}}
  %r = torch.aten.relu(%x) : !torch.tensor<[4], f32>
  func.return
}

// -----

// An error of the verifier, with a regular expression in its text.
func.func @wrong_shape(%x: !torch.tensor<[4], f32>) {
  // expected-error-re @below {{the result has shape [{{[0-9]{1}}}], not [5]}}
  %r = torch.aten.relu(%x) : !torch.tensor<[5], f32>
  func.return
}

// -----

// An error that has no line.
// expected-error @unknown {{there is no IR in it}}
