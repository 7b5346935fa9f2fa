// RUN: ascir-opt %s --target=cpu --fuse-experts --verify-diagnostics --verify-unchanged
// RUN: ascir-opt %s --target=cuda --fuse-experts --verify-unchanged --remarks 2>&1 | filecheck %s --check-prefix=CUDA

// CUDA: missed experts: torch's grouped matmul on cuda reads its counts on the host

!x = !torch.tensor<[5, 64], bf16>
!w = !torch.tensor<[8, 64, 64], bf16>
!ids = !torch.tensor<[5, 2], i64>
!gates = !torch.tensor<[5, 2, 1], bf16>
!pairs = !torch.tensor<[10], i64>
!by_token = !torch.tensor<[5, 2, 64], bf16>
!picked = !torch.tensor<[10, 64, 64], bf16>

// A row of 60 elements is 120 bytes.
func.func @unaligned_rows(
    %x: !torch.tensor<[5, 60], bf16>, %w: !torch.tensor<[8, 60, 64], bf16>, %ids: !ids,
    %gates: !gates
) -> !x {
  %flat = torch.aten.reshape(%ids, [10]) : !pairs
  %once = torch.aten.reshape(%x, [5, 1, 60]) : !torch.tensor<[5, 1, 60], bf16>
  %twice = torch.aten.expand(%once, [5, 2, 60]) : !torch.tensor<[5, 2, 60], bf16>
  %rows = torch.aten.reshape(%twice, [10, 1, 60]) : !torch.tensor<[10, 1, 60], bf16>
  %picked = torch.aten.index.Tensor(%w, [%flat]) : !torch.tensor<[10, 60, 64], bf16>
  %y = torch.aten.bmm(%rows, %picked) : !torch.tensor<[10, 1, 64], bf16>
  %by_token = torch.aten.reshape(%y, [5, 2, 64]) : !by_token
  %weighted = torch.aten.mul.Tensor(%by_token, %gates) : !by_token
  // expected-remark @below {{missed experts: torch's grouped matmul takes rows of 16 bytes}}
  %r = torch.aten.sum.dim_IntList(%weighted, [1]) : !x
  func.return %r : !x
}
