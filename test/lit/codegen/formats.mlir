// RUN: ascir-opt %s --split-input-file --emit=python | filecheck %s

// This operator takes NZ only for its weight. Its input is cast in each call, and its bias at load.
// CHECK-LABEL: def load(
// CHECK:       [[BIAS:\w+]] = base_format(b)
// CHECK:       def forward(x):
// CHECK:       torch_npu.npu_grouped_matmul([base_format(x)], [w], bias={{\[}}[[BIAS]]],
!x = !torch.tensor<[4, 64], f16>
!w = !torch.tensor<[64, 64], f16>
func.func @main(%x: !x, %w: !w {torch.weight = #torch.literal<"w">}, %b: !torch.tensor<[64], f16> {torch.weight = #torch.literal<"b">}) -> !x {
  %r = torch.npu.npu_grouped_matmul([%x], [%w], bias=[%b], group_type=-1) : !x
  func.return %r : !x
}

// -----

// A kernel's result is in the base format, and so is that of another such operator.
// CHECK-LABEL: def load(
// CHECK:       half = torch_npu.npu_swiglu(hidden)
// CHECK:       r = torch_npu.npu_swiglu(half)
!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
!z = !torch.tensor<[4, 16], f16>
func.func @main(%x: !x) -> !z {
  %negated = torch.aten.neg(%x) : !x
  %hidden = torch.aten.exp(%negated) : !x
  %half = torch.npu.npu_swiglu(%hidden) : !y
  %r = torch.npu.npu_swiglu(%half) : !z
  func.return %r : !z
}

// -----

// An operator with a legacy form takes any format, and may give any.
// CHECK-LABEL: def load(
// CHECK:       hidden = torch_npu.npu_fast_gelu(x)
// CHECK-NEXT:  r = torch_npu.npu_swiglu(base_format(hidden))
!x = !torch.tensor<[4, 64], f16>
!y = !torch.tensor<[4, 32], f16>
func.func @main(%x: !x) -> !y {
  %hidden = torch.npu.npu_fast_gelu(%x) : !x
  %r = torch.npu.npu_swiglu(%hidden) : !y
  func.return %r : !y
}

// -----

// The constant weight of an int8 matmul is cast to NZ at load.
// CHECK-LABEL: def load(
// CHECK:       [[W:\w+]] = fractal_nz(w)
// CHECK:       def forward(x):
// CHECK:       torch_npu.npu_quant_matmul(base_format(x), [[W]],
!x = !torch.tensor<[64, 64], i8>
!y = !torch.tensor<[64, 64], f16>
func.func @main(%x: !x, %w: !x {torch.weight = #torch.literal<"w">}, %scale: !torch.tensor<[64], f32> {torch.weight = #torch.literal<"scale">}) -> !y {
  %r = torch.npu.npu_quant_matmul(%x, %w, %scale, output_dtype=f16) : !y
  func.return %r : !y
}
