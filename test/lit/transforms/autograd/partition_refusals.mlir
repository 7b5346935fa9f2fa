// RUN: ascir-opt %s --partition --split-input-file --verify-diagnostics --verify-unchanged

// A function without a boundary is no joint one.
func.func @plain(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[4], f32> {
  func.return %x : !torch.tensor<[4], f32>
}

// -----

!x = !torch.tensor<[4], f32>
func.func @two_boundaries(%x: !x) -> !x {
  %g = torch.boundary([%x]) : !x
  // expected-error @below {{a function has a second boundary}}
  %h = torch.boundary([%g]) : !x
  func.return %h : !x
}

// -----

func.func @another_type(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[4], f16> {
  // expected-error @below {{the tangents do not have the types of the roots}}
  %g = torch.boundary([%x]) : !torch.tensor<[4], f16>
  func.return %g : !torch.tensor<[4], f16>
}

// -----

!x = !torch.tensor<[4], f32>
func.func @no_groups(%x: !x) -> !x {
  // expected-error @below {{'shared' holds no groups}}
  %g = torch.boundary([%x], shared=[%x]) : !x
  func.return %g : !x
}
