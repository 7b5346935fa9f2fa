"""Random programs on two ranks, in which any operation may meet the split axis."""

import random

import pytest
import torch
import torch.nn.functional as F
from rank_pool import on_ranks
from torch import nn

import ascir

pytestmark = pytest.mark.slow
WIDTH, HEADS, DEPTH = 16, 4, 8


def _written(x, axis, w):
    y = x * 1
    y.narrow(axis, 0, 1).mul_(2)
    return y + x


def _attention(query, key, **options):
    operands = (x.transpose(1, 2) for x in (query, key, key))
    return F.scaled_dot_product_attention(*operands, **options).transpose(1, 2)


def _halves(x, axis):
    return x.narrow(axis, 1, x.shape[axis] - 1), x.narrow(axis, 0, 1)


# Each keeps the shape `[batch, tokens, heads, depth]`. `w` is a weight of `[heads, depth]`.
STEPS = [
    lambda x, axis, w: x * w + w[:, :1],
    lambda x, axis, w: x - x.mean(axis, keepdim=True),
    lambda x, axis, w: x + x.sum(axis).unsqueeze(axis) / 8,
    lambda x, axis, w: x + x.amax(axis, keepdim=True) - x.amin((axis, 0), keepdim=True),
    lambda x, axis, w: x - x.max(axis, keepdim=True).values,
    lambda x, axis, w: x.softmax(axis) * 4,
    lambda x, axis, w: x.cumsum(axis) / 2,
    lambda x, axis, w: x.flip(axis) + x.roll(1, axis),
    lambda x, axis, w: x.sort(axis).values + x,
    lambda x, axis, w: x.gather(axis, x.argsort(axis)),
    lambda x, axis, w: torch.cat(_halves(x, axis), axis) * x,
    lambda x, axis, w: torch.cat([x, -x], axis).narrow(axis, 1, x.shape[axis]),
    lambda x, axis, w: torch.cat([x, x * w], axis).narrow(axis, x.shape[axis], x.shape[axis]),
    lambda x, axis, w: torch.stack([x, x * x], axis).select(axis, 1).tanh(),
    lambda x, axis, w: x + x.select(axis, 1).unsqueeze(axis),
    lambda x, axis, w: x + x[:, :, ::2].repeat_interleave(2, 2),
    lambda x, axis, w: x + x[:, :, :2].repeat(1, 1, 2, 1),
    lambda x, axis, w: x[:, :, [1, 0, 3, 2]] + x.index_select(3, torch.arange(DEPTH).flip(0)),
    lambda x, axis, w: F.pad(x, (0, 0) * (3 - axis) + (1, 0)).narrow(axis, 0, x.shape[axis]),
    lambda x, axis, w: F.layer_norm(x, x.shape[max(axis, 2) :]),
    lambda x, axis, w: F.rms_norm(x.flatten(2), (HEADS * DEPTH,), w.flatten()).view(x.shape),
    lambda x, axis, w: x.flatten(axis - 1, axis).sin().view(x.shape),
    lambda x, axis, w: x.transpose(axis - 1, axis).flatten(axis - 1, axis).cos().view(x.shape),
    lambda x, axis, w: x.unflatten(2, (2, 2)).transpose(2, 3).flatten(2, 3),
    lambda x, axis, w: x + (x @ w.T) @ w / 16,
    lambda x, axis, w: x + (x.mT @ x).mean(-1).unsqueeze(2),
    lambda x, axis, w: x.tril() + torch.where(x > w, x, 0.5),
    lambda x, axis, w: x * torch.arange(x.shape[axis]).view(-1, *[1] * (3 - axis)),
    lambda x, axis, w: _attention(x, x, is_causal=axis > 1),
    lambda x, axis, w: _attention(x, x[:, :, :2], enable_gqa=True),
    lambda x, axis, w: _attention(x, x, attn_mask=x[..., :1].permute(0, 2, 3, 1)),
    lambda x, axis, w: ((y := x.transpose(1, 2)) @ y.mT).softmax(-1).matmul(y).transpose(1, 2),
    _written,
]


class Random(nn.Module):
    """Random steps inside a block, then attention and a feed-forward layer that can be split."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        draw = random.Random(seed)
        chosen = [STEPS[seed % len(STEPS)], *draw.choices(STEPS, k=2)]
        self.steps = [(step, draw.randint(1, 3)) for step in chosen]
        self.w = nn.Parameter(torch.randn(HEADS, DEPTH))
        self.into, self.up = (nn.Linear(WIDTH, HEADS * DEPTH) for _ in range(2))
        self.out, self.down = (nn.Linear(HEADS * DEPTH, WIDTH) for _ in range(2))

    def forward(self, x):
        y = self.into(x).unflatten(-1, (HEADS, DEPTH))
        for step, axis in self.steps:
            y = step(y, axis, self.w)
        x = F.layer_norm(x + self.out(y.flatten(2)), (WIDTH,))
        heads = self.up(x).unflatten(-1, (HEADS, DEPTH)).transpose(1, 2)
        heads = F.scaled_dot_product_attention(heads, heads, heads)
        return x + self.down(heads.transpose(1, 2).flatten(2))


def _check(seeds, option):
    for seed in seeds:
        model, free = Random(seed), torch.export.Dim.AUTO
        sizes = [{0: free, 1: free} if seed % 3 else {}]
        program = torch.export.export(model, (x := torch.randn(3, 7, WIDTH),), dynamic_shapes=sizes)
        compiled = ascir.compile(program, kernels=False, **{option: 2})
        assert compiled.report.applied[option], seed
        for each in (x, torch.randn(2, 6, WIDTH) if seed % 3 else x):
            torch.testing.assert_close(
                compiled(each),
                model(each),
                rtol=1e-4,
                atol=1e-4,
                msg=lambda text, seed=seed: f"seed {seed}: {text}",
            )


@pytest.mark.parametrize("option", ["tensor_parallel", "sequence_parallel"])
def test_random_programs_give_eagers_result(request, option):
    seeds = range(len(STEPS) * (8 if request.config.getoption("whole") else 1))
    assert on_ranks(2, _check, seeds, option) == [None, None]


class Block(nn.Module):
    """Two linear layers, and a function of them and of the hidden channels."""

    def __init__(self, function):
        super().__init__()
        self.up, self.down, self.function = nn.Linear(8, 16), nn.Linear(16, 8), function
        self.into, self.out = nn.Linear(8, 16), nn.Linear(16, 8)
        self.table = nn.Parameter(torch.randn(16, 16))

    def forward(self, x, ids):
        return self.function(self, self.up(x), ids), self.out(self.into(x).relu())


def _written_index(m, h, ids):
    rows = m.table[:, :8][ids]
    ids.add_(1)
    return (m.down(h) + rows)[:, -1]


def _nan_in(h, channel):
    return h + torch.where(torch.arange(16) == channel, torch.nan, 0)


def _attended(x):
    heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads)


TENSOR, SEQUENCE = "tensor_parallel", "sequence_parallel"
EDGES = [
    (
        TENSOR,
        lambda m, h, ids: (
            m.down(h) + (h[..., None] * m.table * h[..., None, :]).sum((-1, -2))[..., None]
        ),
    ),
    (TENSOR, lambda m, h, ids: m.down(h).flatten()[(h[0] > 0).sum(-1)]),
    (TENSOR, _written_index),
    (TENSOR, lambda m, h, ids: (m.down(h), _nan_in(h, 0).amax(-1), _nan_in(h, 15).amin(-1))),
    (TENSOR, lambda m, h, ids: (m.down(h) / (ids[..., None] * 0))[:, -1].sigmoid()),
    (TENSOR, lambda m, h, ids: (m.down(h), h.short().amax(-1))),
    (SEQUENCE, lambda m, h, ids: ((y := _attended(h)).short(), y > 0, torch.complex(y, y))),
]


def _check_edges():
    torch.manual_seed(0)
    for number, (option, function) in enumerate(EDGES):
        model, x, ids = Block(function), torch.randn(2, 5, 8), torch.randint(8, (2, 5))
        program = torch.export.export(model, (x, ids.clone()))
        compiled = ascir.compile(program, kernels=False, **{option: 2})
        found, expected = (f(x, ids.clone()) for f in (compiled, model))
        torch.testing.assert_close(found, expected, equal_nan=True, msg=f"case {number}")

    model = Block(lambda m, h, ids: _attended(F.embedding(ids, m.table) + h))
    compiled = ascir.compile(torch.export.export(model, (x, ids)), sequence_parallel=2)
    ids[:, -1] = 99
    with pytest.raises(IndexError):
        compiled(x, ids)


def test_edges_of_the_rows_give_eagers_result():
    assert on_ranks(2, _check_edges) == [None, None]
