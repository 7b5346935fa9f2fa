"""Masks that are proved causal, banded or all true reach the vendor as its sparse modes."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, export

from benchmarks.launches import count_launches

LENGTH = torch.export.Dim("length")


def ahead(q, k):
    return torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None]


def ones(q, k):
    return torch.ones(q.shape[2], k.shape[2], dtype=torch.bool)


def as_transformers_traces_it(q, k):
    positions = torch.arange(q.shape[2])[None]
    texts = (torch.diff(positions, prepend=positions[:, :1] - 1) != 1).cumsum(-1)
    batch, rows, columns = (
        torch.arange(1)[:, None, None, None],
        positions[:, None, :, None],
        positions,
    )
    return (positions[batch, columns] <= positions[batch, rows]) & (
        texts[batch, rows] == texts[batch, columns]
    )


MASKS = {
    "tril": (lambda q, k: ones(q, k).tril(), "sparse_mode=2"),
    "indices": (lambda q, k: ahead(q, k) <= 0, "sparse_mode=2"),
    "packed texts": (as_transformers_traces_it, "sparse_mode=2"),
    "triu of -inf": (lambda q, k: torch.full(ones(q, k).shape, -math.inf).triu(1), "sparse_mode=2"),
    "lowest float": (
        lambda q, k: (1.0 - ones(q, k).tril().float()) * torch.finfo().min,
        "sparse_mode=2",
    ),
    "window": (lambda q, k: (ahead(q, k) <= 0) & (ahead(q, k) > -3), "pre_tockens=2"),
    "both sides": (lambda q, k: ones(q, k).tril(1).triu(-2), "sparse_mode=4"),
    "all true": (lambda q, k: ahead(q, k) > -q.shape[2], "scale=0.25"),
}


def masked(mask):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask(q, k))


def operands(queries=7, keys=7):
    return torch.randn(2, 4, queries, 16), *torch.randn(2, 2, 4, keys, 16)


def launches(backend, compiled, *args):
    placed = backend.place(args)
    return count_launches(lambda: compiled(*placed))


@pytest.mark.parametrize("name", MASKS)
def test_a_proved_mask_is_never_built(ascend, name):
    function, spelled = masked(MASKS[name][0]), MASKS[name][1]
    dynamic = [{2: LENGTH}] * 3
    compiled = ascend.check(function, *operands(), dynamic=tuple(dynamic), applied={"attention": 1})
    assert spelled in compiled.source and ("atten_mask" in compiled.source) == (name != "all true")
    assert launches(ascend, compiled, *operands()) == {"npu::npu_fusion_attention": 1}
    for length in (1, 2, 33):
        ascend.compare(compiled, function, *operands(length, length))


def test_causal_from_the_last_key(ascend):
    function = masked(lambda q, k: ahead(q, k) <= k.shape[2] - q.shape[2])
    assert (
        "sparse_mode=3" in ascend.check(function, *operands(3, 7), applied={"attention": 1}).source
    )


@pytest.mark.parametrize(
    "mask",
    [
        lambda q, k: ones(q, k).tril(-1),
        lambda q, k: ahead(q, k) % 2 == 0,
        lambda q, k: (ahead(q, k) <= 0) | (ahead(q, k) == 3),
    ],
)
def test_a_near_miss_keeps_its_whole_mask(ascend, mask):
    compiled = ascend.check(masked(mask), *operands(), applied={"attention": 1})
    assert "sparse_mode" not in compiled.source


class Padded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.norm = torch.nn.Linear(64, 64), torch.nn.LayerNorm(64)

    def forward(self, x, padding):
        q = x.unflatten(2, (4, 16)).transpose(1, 2)
        attended = F.scaled_dot_product_attention(
            q, q, q, ones(q, q).tril() & padding[:, None, None]
        )
        return self.norm(x + self.out(attended.transpose(1, 2).flatten(2)))


@pytest.mark.parametrize("is_infinite", [False, True])
def test_padding_keeps_the_causal_skip_and_needs_no_pass_of_its_own(ascend, is_infinite):
    model, padding = Padded(), torch.arange(7) >= torch.tensor([[0], [3], [7]])
    model.out.weight.data[5, 9] = math.inf if is_infinite else 1
    compiled = ascend.check(model, torch.randn(3, 7, 64), padding, applied={"row_selection": 1})
    assert "next_tockens=0" in compiled.source and "torch.where" not in compiled.source


@pytest.mark.parametrize(("shape", "fill"), [((5, 8), 0.0), ((5, 1), 1.0)])
def test_only_whole_rows_of_zeros_move_behind_a_product(ascend, shape, fill):
    class Chosen(torch.nn.Linear):
        def forward(self, x, kept):
            return super().forward(torch.where(kept, x, fill)) + x

    ascend.check(
        Chosen(8, 8), torch.randn(5, 8), torch.rand(shape) < 0.5, applied={"row_selection": 0}
    )


@pytest.mark.parametrize("shape", [(1, 4, 7, 7), (2, 1, 1, 7), (7, 7)])
def test_a_bias_becomes_pse_with_its_infinities_as_a_mask(ascend, shape):
    def biased(q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias, scale=1.0)

    bias = torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)
    bias[0] = -math.inf if len(shape) == 2 else bias[0]
    assert "pse=" in ascend.check(biased, *operands(), bias, applied={"attention": 1}).source


def with_a_bias(scale):
    return lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias, scale=scale)


@pytest.mark.parametrize("keys", [3, 12])
@pytest.mark.parametrize(
    ("dtype", "scale", "fast_math"),
    [
        (torch.float32, 0.3, False),
        (torch.float16, None, False),
        (torch.bfloat16, -0.125, False),
        (torch.bfloat16, 0.3, True),
    ],
)
def test_under_a_bias_the_scale_goes_into_an_operand(ascend, keys, dtype, scale, fast_math):
    q, k, v = (torch.randn(2, 4, length, 16).to(dtype) for length in (7, keys, keys))
    bias = torch.randn(7, keys).to(dtype)
    bias[0], bias[1, 0], bias[2, 1] = -math.inf, -math.inf, torch.finfo(dtype).min
    options = {"applied": {"attention": 1}, "fast_math": fast_math}
    assert "pse=" in ascend.check(with_a_bias(scale), q, k, v, bias, **options).source


def test_a_query_that_the_model_scales_keeps_its_scale_under_a_bias(ascend):
    def windowed(q, k, v, bias):
        return ((q * 0.3) @ k.mT + bias).softmax(-1) @ v

    given = (x.bfloat16() for x in (*operands(), torch.randn(4, 7, 7)))
    assert "pse=" in ascend.check(windowed, *given, applied={"written_out_attention": 1}).source


@pytest.mark.parametrize("axis", [1, 2])
def test_repeated_heads_are_read_once(ascend, axis):
    def grouped(q, k, v):
        k, v = (x.transpose(1, axis).repeat_interleave(2, axis).transpose(1, axis) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    args = torch.randn(2, 4, 7, 16), *torch.randn(2, 2, 2, 7, 16)
    for backend in (ascend, Backend("cpu")):
        compiled = backend.check(grouped, *args, applied={"attention": 1})
        assert launches(backend, compiled, *args).total() == 1


def test_the_cpu_is_told_of_a_causal_mask():
    program = export(masked(as_transformers_traces_it), *operands())
    assert "is_causal=True" in Backend("cpu").compile(program).source
