// RUN: ascir-opt %s --fuse-shifted-softmax --verify-diagnostics --verify-unchanged

!t = !torch.tensor<[4, 8], f16>
!any = !torch.tensor<[4, n], f16>

// Each column is shifted by another number.
func.func @another_axis(%x: !t) -> !t {
  %top = torch.aten.amax(%x, [0], true) : !torch.tensor<[1, 8], f16>
  %shifted = torch.aten.sub.Tensor(%x, %top) : !t
  // expected-remark @below {{missed shifted_softmax: the maximum is over another axis}}
  %r = torch.aten.softmax.int(%shifted, 1) : !t
  func.return %r : !t
}

// The maximum of no elements is an error.
func.func @may_be_empty(%x: !any) -> !any {
  %top = torch.aten.amax(%x, [1], true) : !torch.tensor<[4, 1], f16>
  %shifted = torch.aten.sub.Tensor(%x, %top) : !any
  // expected-remark @below {{missed shifted_softmax: the axis may be empty, where eager raises}}
  %r = torch.aten.softmax.int(%shifted, 1) : !any
  func.return %r : !any
}

func.func @narrowed(%x: !t) -> !torch.tensor<[4, 8], bf16> {
  %top = torch.aten.amax(%x, [1], true) : !torch.tensor<[4, 1], f16>
  %shifted = torch.aten.sub.Tensor(%x, %top) : !t
  // expected-remark @below {{missed shifted_softmax: the softmax narrows its input}}
  %r = torch.aten.softmax.int(%shifted, 1, bf16) : !torch.tensor<[4, 8], bf16>
  func.return %r : !torch.tensor<[4, 8], bf16>
}
