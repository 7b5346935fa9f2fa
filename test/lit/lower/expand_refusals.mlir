// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --verify-unchanged

// This is a call of the runtime, and has no implementation to choose.
func.func @runtime_call(%index: !torch.tensor<[4], i64>) -> !torch.tensor<[4], i32> {
  %r = npu.checked_index(%index, 0, 20, i32) : !torch.tensor<[4], i32>
  func.return %r : !torch.tensor<[4], i32>
}
