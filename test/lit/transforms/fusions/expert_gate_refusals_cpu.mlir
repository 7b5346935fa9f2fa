// RUN: ascir-opt %s --target=cpu --fuse-expert-gate --verify-diagnostics --verify-unchanged

!s = !torch.tensor<[4, 16], f32>
!k = !torch.tensor<[4, 2], f32>
!ids = !torch.tensor<[4, 2], i64>
!ids32 = !torch.tensor<[4, 2], i32>
!hidden = !torch.tensor<[4, 8], f16>
!rows = !torch.tensor<[8, 8], f16>
!places = !torch.tensor<[8], i32>
!counts = !torch.tensor<[16], i64>

// Only the NPU has a gate operator, so elsewhere there is nothing to report.
func.func @softmax(%x: !hidden, %logits: !s) -> !hidden {
  %scores = torch.aten.softmax.int(%logits, 1) : !s
  %best, %ids = torch.aten.topk(%scores, 2) : !k, !ids
  %narrow = torch.aten._to_copy(%ids, dtype=i32) : !ids32
  %rows, %places, %counts = npu.route(%x, %narrow, experts=16) : !rows, !places, !counts
  %r = npu.combine(%rows, %places, %best) : !hidden
  func.return %r : !hidden
}
