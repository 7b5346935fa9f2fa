// RUN: ascir-opt %s --fuse-slice-gradients --verify-diagnostics --verify-unchanged

// The gradient of every second element is no run.
func.func @step(%da: !torch.tensor<[4], f32>) -> !torch.tensor<[8], f32> {
  %r = torch.aten.slice_backward(%da, [8], 0, 0, 8, 2) : !torch.tensor<[8], f32>
  func.return %r : !torch.tensor<[8], f32>
}

// The tensor may be shorter than the slice.
func.func @unproved_end(
    %da: !torch.tensor<[4], f32>, %x: !torch.tensor<[n], f32>
) -> !torch.tensor<[n], f32> {
  %r = torch.aten.slice_backward(%da, [n], 0, 0, 4, 1) : !torch.tensor<[n], f32>
  func.return %r : !torch.tensor<[n], f32>
}

// An index that may be negative may count from either end.
func.func @unproved_sign(
    %da: !torch.tensor<[4], f32>, %x: !torch.tensor<[n], f32>
) -> !torch.tensor<[n + 1, 4], f32> {
  %r = torch.aten.select_backward(%da, [n + 1, 4], 0, n - 1) : !torch.tensor<[n + 1, 4], f32>
  func.return %r : !torch.tensor<[n + 1, 4], f32>
}

// Integers have no gradient.
func.func @integers(%da: !torch.tensor<[4], i32>) -> !torch.tensor<[8], i32> {
  %r = torch.aten.slice_backward(%da, [8], 0, 0, 4, 1) : !torch.tensor<[8], i32>
  func.return %r : !torch.tensor<[8], i32>
}

// There is nothing to join.
func.func @empty(%da: !torch.tensor<[0, 4], f32>) -> !torch.tensor<[0, 8], f32> {
  %r = torch.aten.slice_backward(%da, [0, 8], 1, 0, 4, 1) : !torch.tensor<[0, 8], f32>
  func.return %r : !torch.tensor<[0, 8], f32>
}
