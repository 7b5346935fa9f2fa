"""Biases and BatchNorm folded into matmuls, small matmuls grouped, and written-out attention."""

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, batched, export
from torch import nn


@pytest.mark.parametrize(
    ("shape", "bias", "count"),
    [((5, 8), (4,), 1), ((2, 5, 8), (1, 1, 4), 1), ((4, 8), (4, 1), 0), ((5, 8), (5, 4), 0)],
)
def test_only_a_row_is_a_bias(backend, shape, bias, count):
    args = (torch.randn(shape), torch.randn(8, 4), torch.randn(bias))
    backend.check(lambda x, w, b: b + x @ w, *args, applied={"matmul_bias": count})


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "count"),
    [
        (lambda: nn.Conv2d(4, 6, 3, groups=2), lambda: nn.BatchNorm2d(6), (2, 4, 5, 5), 1),
        (
            lambda: nn.Conv1d(4, 6, 3, bias=False, padding="same"),
            lambda: nn.BatchNorm1d(6),
            (2, 4, 5),
            1,
        ),
        (lambda: nn.Linear(4, 6), lambda: nn.BatchNorm1d(6, 0.1, affine=False), (3, 4), 1),
        (lambda: nn.Linear(4, 6), lambda: nn.BatchNorm1d(6), (3, 6, 4), 0),
        (lambda: nn.ConvTranspose2d(6, 6, 3), lambda: nn.BatchNorm2d(6), (2, 6, 4, 4), 0),
        (lambda: nn.Linear(4, 6), lambda: nn.BatchNorm1d(6, track_running_stats=False), (3, 4), 0),
    ],
)
@pytest.mark.parametrize("decomposed", [False, True])
def test_batch_norm_folds_only_over_the_layers_own_channels(layer, norm, shape, count, decomposed):
    model, x = nn.Sequential(layer(), norm()).eval(), torch.randn(shape)
    for state in model[1].state_dict().values():
        state.copy_(torch.rand(state.shape) + 0.5)
    program = export(model, x)
    compiled = Backend("cpu").compile(program.run_decompositions() if decomposed else program)
    assert compiled.report.applied["batch_norm"] == count
    Backend("cpu").compare(compiled, model, x)


def test_batch_norm_does_not_overflow_f16_weights():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8)).half().eval()
    model[0].weight.data *= 1000
    model[1].running_var.zero_()
    x = torch.randn(4, 8).half() / 100
    Backend("cpu").check(model, x, applied={"batch_norm": 0})


class Experts(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(
                nn.Linear(16 + n, 24), nn.ReLU(), nn.Linear(24, 8), nn.Tanh(), nn.Linear(8, 4)
            )
            for n in range(count)
        )

    def forward(self, xs):
        return sum(expert(x) for expert, x in zip(self.experts, xs, strict=True))


@pytest.mark.parametrize(("count", "calls"), [(9, 3), (7, 0)])
def test_experts_are_grouped_layer_by_layer(ascend, count, calls):
    xs = [torch.randn(5, 16 + n).half() for n in range(count)]
    model = Experts(count).half()
    compiled = ascend.check(model, xs, applied={"independent_matmuls": calls})
    assert not calls or compiled.report.launches_after == 6


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def attend(scores, v):
    return scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


LOWEST = torch.finfo(torch.float32).min
PROVED = {
    "no mask": lambda q, k, v, m: attend((q * 0.3) @ k.mT, v),
    "NaN for an idle query": lambda q, k, v, m: attend(
        (q @ k.mT / 4).masked_fill(~m, -torch.inf), v
    ),
    "lowest fill": lambda q, k, v, m: attend(torch.where(m, q @ k.mT * 0.25, LOWEST), v),
    "added": lambda q, k, v, m: attend(q @ k.mT * 0.25 + torch.where(m, 0.0, LOWEST), v),
    "causal": lambda q, k, v, m: attend(
        (q @ k.mT).masked_fill(torch.ones(5, 7, dtype=torch.bool).triu(1), -torch.inf), v
    ),
    "gqa": lambda q, k, v, m: attend(
        torch.where(m, q @ repeated(k[:, :2]).mT, LOWEST), v[:, :2].repeat_interleave(2, 1)
    ),
    "a bias": lambda q, k, v, m: attend(q @ k.mT / 3 + m * 0.5, v),
    "a bias and a mask": lambda q, k, v, m: attend(
        q @ k.mT / 4 + v[:1, :, :5, :7] + torch.where(m, 0.0, LOWEST), v
    ),
    "additive sdpa": lambda q, k, v, m: F.scaled_dot_product_attention(
        q, k, v, torch.where(m, 0.0, -torch.inf)
    ),
}


def operands():
    mask = torch.rand(2, 1, 5, 7) < 0.6
    mask[1, 0, 3] = False
    return torch.randn(2, 4, 5, 16), *torch.randn(2, 2, 4, 7, 16), mask


@pytest.mark.parametrize("name", PROVED)
def test_attention_with_a_proved_mask(ascend, name):
    args = operands()
    rule = "attention" if "sdpa" in name else "written_out_attention"
    compiled = ascend.check(PROVED[name], *args, dynamic=batched(*args), applied={rule: 1})
    assert ("sparse_mode=2" in compiled.source) == (name == "causal")


@pytest.mark.parametrize("name", ["NaN for an idle query", "lowest fill"])
def test_attention_over_no_keys_is_zero(ascend, name):
    q, k, v, mask = operands()
    keys, fused = torch.export.Dim("keys"), {"written_out_attention": 1}
    dynamic = (None, {2: keys}, {2: keys}, {3: keys})
    compiled = ascend.check(PROVED[name], q, k, v, mask, dynamic=dynamic, applied=fused)
    ascend.compare(compiled, PROVED[name], q, k[:, :, :0], v[:, :, :0], mask[..., :0])


def test_decomposed_attention(ascend):
    args, function = operands(), PROVED["added"]
    compiled = ascend.compile(export(function, *args).run_decompositions())
    assert compiled.report.applied["written_out_attention"] == 1
    ascend.compare(compiled, function, *args)
