// RUN: ascir-opt %s --dense-rows --verify-unchanged

!channels = !torch.tensor<[2, 64, 16], f16>
!x = !torch.tensor<[2, 16, 64], f16>

// The rows are contiguous already: only the outer axes are swapped.
func.func @last_axis_stays(%patches: !torch.tensor<[16, 2, 64], f16>) -> !x {
  %tokens = torch.aten.permute(%patches, [1, 0, 2]) : !x
  %x = torch.aten.relu(%tokens) : !x
  %r = torch.aten.layer_norm(%x, [64]) : !x
  func.return %r : !x
}

// A norm of the view itself makes the one copy that is needed.
func.func @norm_of_the_view(%patches: !channels) -> !x {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %r = torch.aten.layer_norm(%tokens, [64]) : !x
  func.return %r : !x
}

// A constant is computed once, at load.
func.func @constant(%patches: !channels {torch.weight = #torch.literal<"patches">}) -> !x {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %x = torch.aten.relu(%tokens) : !x
  %r = torch.aten.layer_norm(%x, [64]) : !x
  func.return %r : !x
}

// The mean is down the columns, which are contiguous.
func.func @mean_over_another_axis(%patches: !channels) -> !torch.tensor<[2, 1, 64], f16> {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %x = torch.aten.relu(%tokens) : !x
  %r = torch.aten.mean.dim(%x, [1], true) : !torch.tensor<[2, 1, 64], f16>
  func.return %r : !torch.tensor<[2, 1, 64], f16>
}

// A matmul writes contiguous rows, whatever it reads.
func.func @through_a_matmul(%patches: !channels, %w: !torch.tensor<[64, 64], f16>) -> !x {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %x = torch.aten.matmul(%tokens, %w) : !x
  %r = torch.aten.layer_norm(%x, [64]) : !x
  func.return %r : !x
}

// The search gives up after seven operations.
func.func @norm_is_too_far(%patches: !channels) -> !x {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %1 = torch.aten.neg(%tokens) : !x
  %2 = torch.aten.neg(%1) : !x
  %3 = torch.aten.neg(%2) : !x
  %4 = torch.aten.neg(%3) : !x
  %5 = torch.aten.neg(%4) : !x
  %6 = torch.aten.neg(%5) : !x
  %7 = torch.aten.neg(%6) : !x
  %8 = torch.aten.neg(%7) : !x
  %r = torch.aten.layer_norm(%8, [64]) : !x
  func.return %r : !x
}

// The caller gets a view of its own input, which a copy would not be.
func.func @view_is_returned(%patches: !channels) -> (!x, !x) {
  %tokens = torch.aten.permute(%patches, [0, 2, 1]) : !x
  %x = torch.aten.relu(%tokens) : !x
  %r = torch.aten.layer_norm(%x, [64]) : !x
  func.return %r, %tokens : !x, !x
}
