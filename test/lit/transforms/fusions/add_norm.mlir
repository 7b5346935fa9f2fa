// RUN: ascir-opt %s --fuse-add-rms-norm --fuse-add-layer-norm | filecheck %s

!x = !torch.tensor<[8, 8], f16>
!w = !torch.tensor<[8], f16>
!h = !torch.tensor<[2, 4, 8], f16>

// The sum becomes a second result, for the next residual.
// CHECK-LABEL: func.func @rms_norm(
// CHECK-NEXT:  %[[N:.*]], %[[SUM:.*]] = npu.add_rms_norm(%x, %y, weight=%w, eps=0.1)
// CHECK-NEXT:  func.return %[[N]], %[[SUM]]
func.func @rms_norm(%x: !x, %y: !x, %w: !w) -> (!x, !x) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %normed = npu.rms_norm(%sum, weight=%w, eps=0.1, dtype=f16) : !x
  func.return %normed, %sum : !x, !x
}

// LayerNorm brings its bias too.
// CHECK-LABEL: func.func @layer_norm(
// CHECK-NEXT:  %[[N:.*]], %[[SUM:.*]] = npu.add_layer_norm(%x, %y, weight=%w, bias=%b, eps=0.1)
// CHECK-NEXT:  func.return %[[N]], %[[SUM]]
func.func @layer_norm(%x: !x, %y: !x, %w: !w, %b: !w) -> (!x, !x) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %normed = torch.aten.layer_norm(%sum, [8], %w, %b, 0.1) : !x
  func.return %normed, %sum : !x, !x
}

// A reshape that keeps the last axis moves to the summands.
// CHECK-LABEL: func.func @reshaped_sum(
// CHECK-NEXT:  %[[X:.*]] = torch.aten.reshape(%x, [2, 4, 8])
// CHECK-NEXT:  %[[Y:.*]] = torch.aten.reshape(%y, [2, 4, 8])
// CHECK-NEXT:  %[[N:.*]], %[[SUM:.*]] = npu.add_rms_norm(%[[X]], %[[Y]], eps=0.1)
// CHECK-NEXT:  func.return %[[N]], %[[SUM]]
func.func @reshaped_sum(%x: !x, %y: !x) -> (!h, !h) {
  %sum = torch.aten.add.Tensor(%x, %y) : !x
  %tokens = torch.aten.reshape(%sum, [2, 4, 8]) : !h
  %normed = npu.rms_norm(%tokens, eps=0.1, dtype=f16) : !h
  func.return %normed, %tokens : !h, !h
}
