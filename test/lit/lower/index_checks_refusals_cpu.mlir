// RUN: ascir-opt %s --check-indices --target=cpu --verify-unchanged

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>

// A C kernel raises for a bad id by itself.
func.func @lookup(%table: !table, %ids: !ids) -> !rows {
  %r = kernel.launch([%ids, %table], strides=[[1], [16, 1], [16, 1]]) {
  ^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=16, tile=[1, 16]) {
      %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
      %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
      kernel.store(%row, %to, strides=[16, 1])
    }
  } : !rows
  func.return %r : !rows
}
