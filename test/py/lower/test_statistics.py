"""Fused statistics are as stable as eager's, on constant rows and beside large means."""

import pytest
import torch
import torch.nn.functional as F
from harness import export, refusals

from ascir.verification.accuracy import compare

ROWS = {
    "constant": lambda width: torch.tensor([0.1, -7.3, 1234.567, 3e7])[:, None].repeat(1, width),
    "large mean": lambda width: torch.randn(4, width) + 3e4,
    "outlier first": lambda width: torch.randn(4, width).index_fill(1, torch.tensor(0), 1e5),
}


def norm(x):
    return F.layer_norm(x, x.shape[-1:], eps=1e-12)


MODELS = {
    "generated_kernel": lambda x, y: norm(x * 1.0) * 2,
    "add_layer_norm": lambda x, y: (norm(total := x + y), total),
    "ada_layer_norm": lambda x, y: norm(x[None]) * (1 + y[None, :1]) + y[None, :1],
    "group_norm_silu": lambda x, y: F.silu(F.group_norm(x.unflatten(1, (3, -1)), 1, eps=1e-12)),
}


def assert_as_accurate(compiled, model, backend, *args):
    results = compiled(*backend.place(args)), model(*args), model(*(x.double() for x in args))
    got, eager, wide = (x[0] if isinstance(x, tuple) else x for x in results)
    finding = compare(got.cpu(), eager, wide)
    assert finding.ok, finding.text


@pytest.mark.parametrize("width", [768, 30_003])
@pytest.mark.parametrize("rule", MODELS)
def test_norms(backend, rule, width):
    model, zeros = MODELS[rule], torch.zeros(4, width)
    compiled = backend.compile(export(model, torch.randn(4, width), zeros))
    assert compiled.report.applied[rule] or backend.target in ("cpu", "cuda"), compiled.report
    for rows in ROWS.values():
        assert_as_accurate(compiled, model, backend, rows(width), zeros)


def test_a_modulated_norm_without_kernels(ascend):
    model, args = MODELS["ada_layer_norm"], (ROWS["constant"](768), torch.zeros(4, 768))
    compiled = ascend.compile(export(model, *args), disable=["generated_kernel"])
    assert not compiled.report.applied["ada_layer_norm"]
    assert "it was matched, but runs as" in refusals(compiled, "ada_layer_norm")[0]
    assert not compiled(*ascend.place(args)).any()


@pytest.mark.parametrize("width", [768, 30_003])
@pytest.mark.parametrize(
    "model",
    [lambda x: x.mean(-1) * 2, lambda x: (x * 2).log_softmax(-1), lambda x: (x * 2).softmax(-1)],
    ids=["mean", "log_softmax", "softmax"],
)
def test_other_reductions(backend, model, width):
    compiled = backend.compile(export(model, torch.randn(4, width)))
    for rows in ROWS.values():
        assert_as_accurate(compiled, model, backend, rows(width))
