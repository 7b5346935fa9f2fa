"""The patterns on architectures that they were not written against, and the spellings they use."""

import pytest
import torch
from harness import assert_close, batched, refusals

import ascir
from benchmarks.measure import converted, relative_error
from benchmarks.workloads import others

L = 2
"""Layers. Each count below follows from the model's definition."""
RULES = (
    *("rms_norm", "layer_norm", "ada_layer_norm", "group_norm_silu", "batch_norm", "rope"),
    *("gelu", "geglu", "swiglu", "gated_residual", "attention", "written_out_attention"),
)
ROTARY = {"attention": L, "rope": 2 * L}
RESNETS = L + 2 + (L + 1)
"""In the U-Net's down, middle and up blocks."""
FUSIONS = {
    # A norm before and after each of attention and the MLP, and a last one.
    "gemma2": {"rms_norm": 4 * L + 1, "rope": 2 * L, "gelu": L, "geglu": L},
    # The queries and keys have norms too.
    "qwen3": {**ROTARY, "rms_norm": 4 * L + 1, "swiglu": L},
    "phi3": {**ROTARY, "rms_norm": 2 * L + 1, "swiglu": L},
    "gpt_neox": {**ROTARY, "gelu": L},
    "gptj": {**ROTARY, "gelu": L},
    # Attention and the MLP share one norm.
    "cohere": {**ROTARY, "layer_norm": L + 1, "swiglu": L},
    # Both low-rank projections have a norm.
    "deepseek_v3": {**ROTARY, "rms_norm": 4 * L + 1, "swiglu": L},
    "bloom": {"gelu": L, "written_out_attention": L},
    # The embeddings have a norm.
    "deberta": {"written_out_attention": L, "layer_norm": 2 * L + 1, "gelu": L},
    "t5_encoder": {"rms_norm": 2 * L + 1, "gelu": L, "geglu": L, "attention": L},
    "clip_text": {"attention": L, "gelu": L},
    "vit": {"attention": L, "gelu": L},
    # Three in a bottleneck, one in the stem and one in the shortcut that widens.
    "resnet": {"batch_norm": 3 * L + 2},
    "convnext": {"gelu": L},
    "unet": {"attention": 1, "group_norm_silu": 2 * RESNETS + 1},
    # The output has a modulated norm, and the caption's projection a GELU.
    "pixart": {
        "attention": 2 * L,
        "ada_layer_norm": 2 * L + 1,
        "gated_residual": 2 * L,
        "gelu": L + 1,
    },
    # Image and text streams. In the last block the text ends at the attention.
    "sd3": {
        "attention": L,
        "rms_norm": 4 * L,
        "ada_layer_norm": (4 * L - 1) + 1,
        "gated_residual": 4 * L - 2,
        "gelu": 2 * L - 1,
    },
    "mmoe": {"batch_norm": 4 * L},
}
UNFUSED_ATTENTION = {
    "gemma2": ("written_out_attention", "tanh"),
}


@pytest.mark.parametrize("name", others.OTHERS)
@torch.no_grad()
def test_bf16_is_fused_and_as_close_to_fp32_as_eager(name, ascend):
    model, args, kwargs = others.build(name, torch.bfloat16, layers=L)
    compiled = ascend.compile(torch.export.export(model, args, kwargs))
    applied = compiled.report.applied
    assert {rule: applied[rule] for rule in RULES if applied[rule]} == FUSIONS[name]
    if name in UNFUSED_ATTENTION:
        rule, reason = UNFUSED_ATTENTION[name]
        assert sum(reason in message for message in refusals(compiled, rule)) == L

    result, eager = compiled(*ascend.place(args), **ascend.place(kwargs)), model(*args, **kwargs)
    wide = torch.nn.Module.to(model, torch.float32)
    golden = wide(*converted(args, torch.float32), **converted(kwargs, torch.float32))
    assert relative_error(result, golden) <= 1.25 * relative_error(eager, golden)


@pytest.mark.parametrize("name", others.OTHERS)
@torch.no_grad()
def test_fp32_on_cpu_equals_eager(name):
    model, args, kwargs = others.build(name, layers=1)
    compiled = ascir.compile(torch.export.export(model, args, kwargs))
    assert_close(compiled(*args, **kwargs), model(*args, **kwargs))


@pytest.mark.parametrize(
    ("starts", "count"),
    [((0, 0, 4), 1), ((8, 8, 12), 1), ((4, 0, 4), 0), ((0, 0, 8), 0), ((0, 4, 0), 0)],
)
def test_a_partial_rotation_must_turn_the_columns_that_it_scales(starts, count, ascend):
    def rotate(x, cos, sin):
        part, first, second = map(lambda at, n: x[..., at : at + n], starts, (8, 4, 4))
        return part * cos + torch.cat([-second, first], -1) * sin

    ascend.check(rotate, torch.randn(2, 3, 5, 24), *torch.randn(2, 5, 8), applied={"rope": count})


@pytest.mark.parametrize("taken", ["halves", "neighbours"])
@pytest.mark.parametrize("joined", ["halves", "neighbours"])
def test_pairs_of_a_slice_are_rotated_in_any_order(taken, joined, backend):
    def rotate(x, angles):
        part, cos, sin = x[..., 8:], angles.cos(), angles.sin()
        a, b = part.chunk(2, -1) if taken == "halves" else (part[..., ::2], part[..., 1::2])
        rotated = [a * cos - b * sin, b * cos + a * sin]
        return (
            torch.cat(rotated, -1) if joined == "halves" else torch.stack(rotated, -1).flatten(-2)
        )

    x, angles = torch.randn(2, 3, 5, 24), torch.randn(5, 8)
    backend.check(rotate, x, angles, dynamic=(*batched(x), None), applied={"rope": 1})


def normalised(x, variance, axis=-1, rounding=torch.float32):
    centred = (x - x.mean(axis, keepdim=True)).to(rounding).float()
    return centred / torch.sqrt(variance(centred) + 1e-3)


def mean_square(x):
    return x.pow(2).mean(-1, keepdim=True)


LAYER_NORMS = {
    "plain": (1, lambda x, w: normalised(x, mean_square)),
    "affine": (1, lambda x, w: w * normalised(x, mean_square) + w.flip(0)),
    "modulated": (1, lambda x, w: normalised(x, mean_square) * x[:, :1] + w),
    "biased": (1, lambda x, w: normalised(x, lambda _: x.var(-1, False, True)) * w),
    "correction": (1, lambda x, w: normalised(x, lambda _: x.var(2, correction=0, keepdim=True))),
    "unbiased": (0, lambda x, w: normalised(x, lambda _: x.var(-1, keepdim=True))),
    "other tensor": (0, lambda x, w: normalised(x, lambda _: x.sin().var(-1, False, True))),
    "other axis": (0, lambda x, w: normalised(x, mean_square, axis=1)),
    "rounded": (0, lambda x, w: normalised(x, mean_square, rounding=torch.float16)),
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm_written_out(name, ascend):
    count, function = LAYER_NORMS[name]
    ascend.check(function, torch.randn(2, 5, 24), torch.randn(24), applied={"layer_norm": count})
