"""A decoder over a paged KV cache, in plain PyTorch: python -m examples.paged_cache

An engine owns the caches and the block tables, and passes them to each step. ascir turns the slot
write into `npu_scatter_pa_kv_cache`, and the gather and attention into one call that reads the
blocks where they are.
"""

import torch
import torch.nn.functional as F
from torch import nn

import ascir

WIDTH, HEADS, KEY_HEADS, DEPTH = 256, 4, 2, 64
BLOCKS, BLOCK, BLOCKS_A_SEQUENCE = 12, 16, 3


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * DEPTH, bias=False)
        self.out = nn.Linear(HEADS * DEPTH, WIDTH, bias=False)

    def forward(self, x, rope, cache, slots, table, mask):
        """`x` has one token a sequence, and `cache` is [2, blocks, block, heads, depth]."""
        projected = self.qkv(self.norm(x)).unflatten(-1, (-1, DEPTH))
        q, k, v = projected.split([HEADS, KEY_HEADS, KEY_HEADS], 1)
        q, k = rotated(q, *rope), rotated(k, *rope)
        cache[0].view(-1, KEY_HEADS, DEPTH)[slots] = k
        cache[1].view(-1, KEY_HEADS, DEPTH)[slots] = v
        keys, values = (half[table].flatten(1, 2).transpose(1, 2) for half in (cache[0], cache[1]))
        attended = F.scaled_dot_product_attention(
            q[:, :, None], keys, values, mask, enable_gqa=True
        )
        return x + self.out(attended.flatten(1))


class Decoder(nn.Module):
    def __init__(self, layers=2):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.register_buffer("frequencies", 10_000 ** -torch.linspace(0, 1, DEPTH // 2).repeat(2))

    def forward(self, x, positions, table, caches):
        angles = positions[:, None, None] * self.frequencies.float()
        rope = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        slots = table.gather(1, positions[:, None] // BLOCK)[:, 0] * BLOCK + positions % BLOCK
        mask = (
            torch.arange(table.shape[1] * BLOCK, device=x.device) <= positions[:, None, None, None]
        )
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, rope, cache, slots, table, mask)
        return x


def empty_caches(model):
    shape = (2, BLOCKS, BLOCK, KEY_HEADS, DEPTH)
    return [torch.zeros(shape, dtype=torch.float16) for _ in model.layers]


def exported(model, table):
    examples = torch.zeros(len(table), WIDTH).half(), torch.zeros(len(table)).long(), table
    rows = {0: torch.export.Dim("batch", max=256)}
    dynamic = (rows, rows, rows, [None] * len(model.layers))
    return torch.export.export(model, (*examples, empty_caches(model)), dynamic_shapes=dynamic)


@torch.no_grad()
def main():
    model = Decoder().half()
    table = torch.randperm(BLOCKS).view(-1, BLOCKS_A_SEQUENCE)
    step = ascir.compile(exported(model, table), "ascend910b", simulate=True)

    ours, eagers = empty_caches(model), empty_caches(model)
    positions = torch.zeros(len(table), dtype=torch.long)
    for count in range(20):
        active = slice(2 + count // 8)  # Sequences join as others run.
        x = torch.randn(len(table), WIDTH).half()
        given = x[active], positions[active], table[active]
        torch.testing.assert_close(step(*given, ours), model(*given, eagers), atol=1e-2, rtol=1e-2)
        positions[active] += 1
    before, after = step.report.launches_before, step.report.launches_after
    print(f"20 steps as in eager; {before} launches are now {after}")


if __name__ == "__main__":
    main()
