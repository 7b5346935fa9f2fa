"""Ascend kernels move whole rows, and load once what no row changes."""

import re

import pytest
import torch
import torch.nn.functional as F
from harness import export

from ascir.toolchain.emitted import kernels_in

HALVES = (lambda x: x.chunk(2, -1), lambda a, b: torch.cat([a, b], -1))
PAIRS = (lambda x: (x[..., ::2], x[..., 1::2]), lambda a, b: torch.stack([a, b], -1).flatten(-2))


def split_norm_rope(pairing, norm, turned):
    split, join = pairing

    def rotated(x, cos, sin):
        a, b = split(x[..., :turned])
        result = x[..., :turned] * cos + join(-b, a) * sin
        return result if turned == x.shape[-1] else torch.cat([result, x[..., turned:]], -1)

    def function(packed, cos, sin):
        q, k, v = packed.split([6 * 48, 2 * 48, 2 * 48], -1)
        q, k = (F.rms_norm(x, x.shape[-1:]) if norm == "all heads" else x for x in (q, k))
        q, k, v = (x.unflatten(-1, (-1, 48)) for x in (q, k, v))
        q, k = (F.rms_norm(x, (48,)) if norm == "each head" else x for x in (q, k))
        return rotated(q, cos, sin), rotated(k, cos, sin), v.clone()

    return function


CASES = {
    "halves": (HALVES, None, 48),
    "halves after a norm": (HALVES, "each head", 48),
    "partial halves": (HALVES, None, 16),
    "pairs": (PAIRS, None, 48),
    "pairs after a norm": (PAIRS, "each head", 48),
    "partial pairs": (PAIRS, None, 32),
    "pairs after a norm of all heads": (PAIRS, "all heads", 48),
}


def arguments(turned, dtype=torch.float32):
    return torch.randn(2, 5, 480).to(dtype), *torch.rand(2, 5, 1, turned).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_split_norm_and_rope_are_one_launch_that_reads_each_row_once(ascend, name, dtype):
    function, args = split_norm_rope(*CASES[name]), arguments(CASES[name][2], dtype)
    length = torch.export.Dim("length")
    for dynamic in (None, ({1: length}, {0: length}, {0: length})):
        compiled = ascend.compile(export(function, *args, dynamic=dynamic))
        assert compiled.report.launches_after == 1 and compiled.report.applied["rope"] == 2
        (kernel,) = kernels_in(compiled.source)
        assert kernel.text.count("tl.store(") == 3 and "* two" not in kernel.text
        assert len(re.findall(r"tl\.load\(in0", kernel.text)) == 3
        ascend.compare(
            compiled, lambda *xs: [y.to(dtype) for y in function(*(x.float() for x in xs))], *args
        )


def test_the_last_element_of_a_buffer_is_not_passed(ascend):
    def even(x):
        return (x[:, ::2] * 2 + 1).relu()

    for width in (31, 32):
        ascend.check(even, torch.randn(3, width), exact=True, applied={"generated_kernel": 1})


@pytest.mark.parametrize("batch", [1, 2])
def test_a_wide_row_is_held_whole_and_its_modulation_is_loaded_once(ascend, batch):
    def modulated(x, y, gate, scale):
        x = (x + y * gate).to(x.dtype)
        return x, (F.layer_norm(x.float(), (5120,)) * (1 + scale) + gate).to(x.dtype)

    args = *torch.randn(2, batch, 160, 5120).bfloat16(), *torch.randn(2, batch, 1, 5120)
    (kernel,) = kernels_in(ascend.check(modulated, *args).source)
    before, loop = kernel.text.split("for item in")
    assert (before.count("tl.load("), loop.count("tl.load(")) == (2, 2)
    assert "tl.arange(0, 5120)" in before and "mask" not in kernel.text


def test_a_large_transpose_is_left_to_the_vendor(ascend):
    def patches(x, positions):
        x = x.transpose(1, 2) + positions
        return x, F.layer_norm(x * 2, (1024,))

    args = (torch.empty(shape, device="meta") for shape in ((8, 1024, 4096), (4096, 1024)))
    compiled = ascend.compile(export(patches, *args))
    assert ".contiguous()" in compiled.source and compiled.report.launches_after == 2
    ascend.check(patches, torch.randn(2, 1024, 3), torch.randn(3, 1024))


def test_batch_norm_joins_the_add_and_the_relu(backend):
    class Tail(torch.nn.BatchNorm2d):
        def forward(self, x, residual):
            return (super().forward(x) + residual).relu()

    model = Tail(16).eval()
    for statistic in (model.running_mean, model.running_var, model.weight.data, model.bias.data):
        statistic.uniform_(0.5, 2)
    assert backend.check(model, *torch.randn(2, 3, 16, 7, 7)).report.launches_after == 1
