// RUN: ascir-opt %s --hoist-host-reads --verify-diagnostics --verify-unchanged

// Another wait for the device is reported, since nothing can be done about it.
func.func @runs_on_the_host(%x: !torch.tensor<[32, 32], i8>) -> !torch.tensor<[32, 32], i32> {
  // expected-remark @below {{missed on_the_device: torch_npu lacks aten._int_mm, so each call copies its operands to the host}}
  %r = torch.aten._int_mm(%x, %x) : !torch.tensor<[32, 32], i32>
  func.return %r : !torch.tensor<[32, 32], i32>
}

// At load, that wait does no harm.
func.func @runs_on_the_host_at_load(%x: !torch.tensor<[32, 32], i8> {torch.weight = #torch.literal<"x">}) -> !torch.tensor<[32, 32], i32> {
  %product = torch.aten._int_mm(%x, %x) : !torch.tensor<[32, 32], i32>
  %r = torch.aten.neg(%product) : !torch.tensor<[32, 32], i32>
  func.return %r : !torch.tensor<[32, 32], i32>
}
