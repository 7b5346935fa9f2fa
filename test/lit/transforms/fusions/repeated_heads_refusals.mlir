// RUN: ascir-opt %s --fuse-repeated-heads --verify-diagnostics --verify-unchanged

// These are ordinary matmuls, so there is no remark.

!heads = !torch.tensor<[2, 4, 8, 16], f16>
!scores = !torch.tensor<[2, 4, 8, 8], f16>
!once = !torch.tensor<[2, 2, 1, 8, 16], f16>
!twice = !torch.tensor<[2, 2, 2, 8, 16], f16>

// The heads alternate, as 0, 1, 0, 1, so those that share values are not neighbours.
func.func @tiled_heads(%p: !scores, %v: !torch.tensor<[2, 1, 2, 8, 16], f16>) -> !heads {
  %expanded = torch.aten.expand(%v, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %r = torch.aten.matmul(%p, %repeated) : !heads
  func.return %r : !heads
}

// The left operand is broadcast over the batch.
func.func @broadcast_batch(%p: !torch.tensor<[1, 4, 8, 8], f16>, %v: !once) -> !heads {
  %expanded = torch.aten.expand(%v, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %r = torch.aten.matmul(%p, %repeated) : !heads
  func.return %r : !heads
}

// The left operand has no batch axis.
func.func @rank_3(%p: !torch.tensor<[4, 8, 8], f16>, %v: !once) -> !heads {
  %expanded = torch.aten.expand(%v, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %r = torch.aten.matmul(%p, %repeated) : !heads
  func.return %r : !heads
}

// The batch is repeated, not the heads.
func.func @repeated_batch(%p: !scores, %v: !torch.tensor<[1, 2, 2, 8, 16], f16>) -> !heads {
  %expanded = torch.aten.expand(%v, [2, 2, 2, 8, 16]) : !twice
  %repeated = torch.aten.reshape(%expanded, [2, 4, 8, 16]) : !heads
  %r = torch.aten.matmul(%p, %repeated) : !heads
  func.return %r : !heads
}
