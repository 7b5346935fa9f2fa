"""A transformer block sharded over several ranks, compiled on each and held against the whole.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/tensor_parallel.py

It runs on CPUs over gloo, with the Ascend code simulated. `--device npu` or `cuda` uses devices.
"""

import argparse
import importlib
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import ascir

BACKENDS = {"cpu": "gloo", "npu": "hccl", "cuda": "nccl"}


class Block(nn.Module):
    def __init__(self, width: int = 64, depth: int = 16) -> None:
        super().__init__()
        self.depth = depth
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 4 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normal = self.attention_norm(x)
        heads = (
            layer(normal).unflatten(-1, (-1, self.depth)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normal = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normal)) * self.up(normal))


def own_part(weight: torch.Tensor, axis: int) -> nn.Parameter:
    return nn.Parameter(weight.detach().chunk(dist.get_world_size(), axis)[dist.get_rank()].clone())


class RowParallel(nn.Module):
    """Each rank multiplies its share of the inputs, and the ranks add up their products."""

    def __init__(self, whole: nn.Linear) -> None:
        super().__init__()
        self.weight = own_part(whole.weight, 1)
        self.bias = whole.bias if dist.get_rank() == 0 else None  # The sum must hold it once.

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total = F.linear(x, self.weight, self.bias)
        dist.all_reduce(total)
        return total


def shard(block: Block) -> Block:
    """Leaves this rank its heads and its part of the MLP."""
    for layer in (block.query, block.key, block.value, block.gate, block.up):
        layer.weight = own_part(layer.weight, 0)
        layer.bias = None if layer.bias is None else own_part(layer.bias, 0)
    block.out, block.down = RowParallel(block.out), RowParallel(block.down)
    return block


@torch.no_grad()
def run(device: str) -> None:
    torch.manual_seed(0)  # Each rank makes the same block and the same input.
    block, x = Block().to(device, torch.float16), torch.randn(2, 12, 64).to(device, torch.float16)
    expected = block(x)
    program = torch.export.export(shard(block), (x,))
    if device == "cpu":
        compiled = ascir.compile(program, "ascend910b", simulate=True)
    else:
        compiled = ascir.compile(program)
    torch.testing.assert_close(compiled(x), expected, rtol=4e-3, atol=4e-3)
    if dist.get_rank() == 0:
        print(compiled.report)
        print(f"{dist.get_world_size()} ranks give the unsharded block's result")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=BACKENDS, default="cpu")
    device = parser.parse_args().device
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun --nproc-per-node 2")
    if device == "npu":
        importlib.import_module("torch_npu")
    if device != "cpu":
        torch.get_device_module(device).set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(BACKENDS[device])
    try:
        run(device)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
