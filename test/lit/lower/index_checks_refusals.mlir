// RUN: ascir-opt %s --check-indices --verify-unchanged

!table = !torch.tensor<[20, 16], f32>
!ids = !torch.tensor<[4], i64>
!rows = !torch.tensor<[4, 16], f32>

// These ids are proved to be good.
func.func @proved_ids(%table: !table, %ids: !ids) -> !rows {
  %inside = torch.aten.clamp(%ids, 0, 19) : !ids
  %r = kernel.launch([%inside, %table], strides=[[1], [16, 1], [16, 1]]) {
  ^entry(%index: !kernel.buffer<i64>, %from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
    kernel.segment(rows=[4], width=16, tile=[1, 16]) {
      %id = kernel.load(%index, strides=[1, 0]) : !kernel.row<1, i64>
      %row = kernel.lookup(%id, %from, strides=[0, 1], scale=16, limit=20) : !kernel.row<16, f32>
      kernel.store(%row, %to, strides=[16, 1])
    }
  } : !rows
  func.return %r : !rows
}

// Bags without flags have no id that could be bad.
func.func @bags_without_flags(%table: !table, %ids: !ids) -> !rows {
  %r, %flags = npu.embedding_bags([%table], %ids, pooling="none", layout=[[1, -1, 0, 0, 1, 1, 20, 0, 0, 0, 0, 0, 0]], id_steps=["remainder"]) : !rows, !torch.tensor<[0], i64>
  func.return %r : !rows
}
