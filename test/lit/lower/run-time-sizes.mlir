// RUN: ascir-opt %s --lower | filecheck %s
// RUN: ascir-opt %s --lower | ascir-opt --emit=python | filecheck %s --check-prefix=PYTHON

// What follows a bound size fuses, and takes a run-time float as an argument.
func.func @main(%x: !torch.tensor<[8, 64], f16>, %mask: !torch.tensor<[8], bool>, %scale: !torch.float) -> !torch.tensor<[u0, 64], f16> {
  // CHECK: torch.bind(%scale, scalar0)
  // CHECK: torch.aten.index.Tensor
  // CHECK: torch.bind(%size, u0, lowest=0)
  // CHECK-NEXT: kernel.launch
  // CHECK: kernel.constant(scalar0) : !kernel.row<1, f32>
  // CHECK-NOT: torch.aten
  // PYTHON: torch.empty((size, 64)
  // PYTHON: float_bits(scale)
  %rows = torch.aten.index.Tensor(%x, [%mask]) : !torch.tensor<[u0, 64], f16>
  %size = torch.aten.sym_size.int(%rows, 0) : !torch.int
  torch.bind(%size, u0, lowest=0)
  %scaled = torch.aten.mul.Tensor(%rows, %scale) : !torch.tensor<[u0, 64], f16>
  %result = torch.aten.relu(%scaled) : !torch.tensor<[u0, 64], f16>
  func.return %result : !torch.tensor<[u0, 64], f16>
}
