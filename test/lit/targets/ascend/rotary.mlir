// RUN: ascir-opt %s --expand-npu="keep-kernels=false" --cse | filecheck %s

!x = !torch.tensor<[2, 3, 5, 64], f16>
!table = !torch.tensor<[1, 1, 5, 64], f16>
!half = !torch.tensor<[1, 1, 5, 32], f16>

// Halves are the operator's default.
// CHECK-LABEL: @halves(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[COS:.*]] = torch.aten.contiguous(%cos)
// CHECK-DAG: %[[SIN:.*]] = torch.aten.contiguous(%sin)
// CHECK: %[[R:.*]] = torch.npu.npu_rotary_mul(%[[X]], %[[COS]], %[[SIN]])
// CHECK-NEXT: func.return %[[R]]
func.func @halves(%x: !x, %cos: !table, %sin: !table) -> !x {
  %r = npu.rotary(%x, %cos, %sin, unit_tables=true, dtype=f16) : !x
  func.return %r : !x
}

// Neighbours are its other mode.
// CHECK-LABEL: @neighbours(
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[COS:.*]] = torch.aten.contiguous(%cos)
// CHECK-DAG: %[[SIN:.*]] = torch.aten.contiguous(%sin)
// CHECK: torch.npu.npu_rotary_mul(%[[X]], %[[COS]], %[[SIN]], rotary_mode="interleave")
func.func @neighbours(%x: !x, %cos: !table, %sin: !table) -> !x {
  %r = npu.rotary(%x, %cos, %sin, interleaved=true, unit_tables=true, dtype=f16) : !x
  func.return %r : !x
}

// Tables with one value for each pair are widened to one for each element.
// CHECK-LABEL: @half_tables(
// CHECK-DAG: %[[COS:.*]] = torch.aten.cat([%cos, %cos], dim=3)
// CHECK-DAG: %[[SIN:.*]] = torch.aten.cat([%sin, %sin], dim=3)
// CHECK-DAG: %[[X:.*]] = torch.aten.contiguous(%x)
// CHECK-DAG: %[[DENSE_COS:.*]] = torch.aten.contiguous(%[[COS]])
// CHECK-DAG: %[[DENSE_SIN:.*]] = torch.aten.contiguous(%[[SIN]])
// CHECK: torch.npu.npu_rotary_mul(%[[X]], %[[DENSE_COS]], %[[DENSE_SIN]])
func.func @half_tables(%x: !x, %cos: !half, %sin: !half) -> !x {
  %r = npu.rotary(%x, %cos, %sin, unit_tables=true, dtype=f16) : !x
  func.return %r : !x
}

// Only the tables' gradients need the forward input, so the gradient stands in for it.
// CHECK-LABEL: @backward(
// CHECK-DAG: %[[GRADIENT:.*]] = torch.aten.contiguous(%gradient)
// CHECK-DAG: %[[COS:.*]] = torch.aten.contiguous(%cos)
// CHECK-DAG: %[[SIN:.*]] = torch.aten.contiguous(%sin)
// CHECK: torch.npu.npu_rotary_mul_backward(%[[GRADIENT]], %[[GRADIENT]], %[[COS]], %[[SIN]])
func.func @backward(%gradient: !x, %cos: !table, %sin: !table) -> !x {
  %r = npu.rotary_backward(%gradient, %cos, %sin, unit_tables=true, dtype=f16) : !x
  func.return %r : !x
}
