"""Written-out attention with a bias such as ALiBi beside its mask."""

import copy
import math

import pytest
import torch
import transformers

from benchmarks.measure import relative_error

BF16 = torch.bfloat16
CONFIGS = {
    "bloom": lambda: transformers.BloomConfig(vocab_size=97, hidden_size=384, n_head=3, n_layer=1),
    "mpt": lambda: transformers.MptConfig(vocab_size=97, d_model=384, n_heads=3, n_layers=1),
}


@pytest.mark.parametrize("family", CONFIGS)
@torch.no_grad()
def test_alibi_at_depth_128_is_fused_and_as_accurate_as_eager(family, ascend):
    model = transformers.AutoModel.from_config(CONFIGS[family](), dtype=BF16).eval()
    tokens, mask = torch.randint(97, (2, 40)), torch.ones(2, 40, dtype=torch.long)
    mask[1, :9] = 0
    free = {1: torch.export.Dim("length", max=64)}
    given = {"attention_mask": mask, "use_cache": False}
    sizes = {"input_ids": free, "attention_mask": free, "use_cache": None}
    compiled = ascend.compile(torch.export.export(model, (tokens,), given, dynamic_shapes=sizes))
    assert compiled.report.applied["written_out_attention"] == 1
    assert "next_tockens=0" in compiled.source
    golden = copy.deepcopy(model).float()(tokens, **given)
    ours = compiled(*ascend.place((tokens,)), **ascend.place(given))
    assert relative_error(ours, golden) <= 1.25 * relative_error(model(tokens, **given), golden)


def alibi(heads, keys):
    return torch.pow(0.5, torch.arange(1, heads + 1))[:, None, None] * torch.arange(-keys, 0)


def attended(scores, v):
    return scores.float().softmax(-1).to(v.dtype) @ v


def filled(q, k, v, drop, bias, fill):
    return attended((q @ k.mT * 0.3 + bias).masked_fill(drop, fill), v)


def accumulated(q, k, v, drop, bias, fill):
    flat = bias.to(q.dtype).expand(2, 4, -1, -1).flatten(0, 1)
    scores = flat.baddbmm(q.flatten(0, 1), k.flatten(0, 1).mT, alpha=0.3).unflatten(0, (2, 4))
    return attended(scores + torch.where(drop, fill, 0.0).to(q.dtype), v)


def operands(queries, dtype):
    drop = torch.rand(2, 1, queries, 7) < 0.4
    drop[0, 0, 0] = True
    return *(torch.randn(2, 4, n, 16).to(dtype) for n in (queries, 7, 7)), drop


@pytest.mark.parametrize("spelling", [filled, accumulated])
@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(BF16).min])
@pytest.mark.parametrize(("queries", "dtype"), [(1, BF16), (5, BF16), (5, torch.float32)])
def test_a_query_with_no_key_gives_what_eager_gives(spelling, fill, queries, dtype, ascend):
    def attention(q, k, v, drop):
        return spelling(q, k, v, drop, alibi(4, 7), fill)

    ascend.check(attention, *operands(queries, dtype), applied={"written_out_attention": 1})


@pytest.mark.parametrize("spelling", [filled, accumulated])
def test_a_given_bias_may_be_a_mask_itself(spelling, ascend):
    def attention(q, k, v, drop, bias):
        return spelling(q, k, v, drop, bias, lowest)

    bias, lowest = torch.randn(4, 5, 7), torch.finfo(torch.float32).min
    bias[0], bias[1, 1], bias[2, :, :3] = lowest, -math.inf, lowest
    given = *operands(5, torch.float32), bias
    ascend.check(attention, *given, applied={"written_out_attention": 1})


def test_a_wide_bias_far_from_zero_keeps_its_differences(ascend):
    def attention(q, k, v, drop):
        return filled(q, k, v, drop, alibi(4, 2048)[..., :7], -math.inf)

    ascend.check(attention, *operands(5, BF16), applied={"written_out_attention": 1})


@pytest.mark.parametrize("queries", [1, 5])
def test_a_moderate_fill_still_swallows_the_scores(queries, ascend):
    def attention(q, k, v, drop):
        return attended(q @ k.mT * 0.3 + torch.where(drop, -1e9, 0.0), v)

    ascend.check(attention, *operands(queries, BF16), applied={"written_out_attention": 1})


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_two_biases_that_join_the_scores_in_f32_are_not_added_in_half(dtype, ascend):
    def attention(q, k, v, drop, bias):
        mask = torch.where(drop, -60000.0, 0.0).to(dtype)
        return attended((q @ k.mT * 0.25).float() + bias + mask, v)

    bias = torch.randn(4, 5, 7).to(dtype)
    bias[0] = -60000
    ascend.check(attention, *operands(5, dtype), bias, applied={"written_out_attention": 0})


def test_a_fill_that_the_bias_cannot_hold_stays_finite(ascend):
    def attention(q, k, v, drop, bias):
        scores = (q @ k.mT * 0.25 + bias).float()
        return attended(scores.masked_fill(drop, torch.finfo(torch.float32).min), v)

    given = *operands(5, BF16), torch.randn(4, 5, 7).to(BF16)
    ascend.check(attention, *given, applied={"written_out_attention": 0})


def test_baddbmm_with_a_beta_of_zero_ignores_its_bias(ascend):
    def attention(q, k, v, unused):
        return unused.baddbmm(q, k.mT, beta=0, alpha=0.3).softmax(-1) @ v

    given = *torch.randn(3, 4, 7, 16), torch.full((4, 7, 7), math.nan)
    assert (
        "pse=" not in ascend.check(attention, *given, applied={"written_out_attention": 1}).source
    )


def test_that_bias_still_gets_a_gradient_of_zeros():
    def attention(q, k, v, unused):
        return unused.baddbmm(q, k.mT, beta=0, alpha=0.3).softmax(-1) @ v

    given = [torch.randn(4, 7, n, requires_grad=True) for n in (16, 16, 16, 7)]
    options = {"target": "ascend910b", "simulate": True}
    torch.compile(attention, backend="ascir", options=options)(*given).sum().backward()
    assert torch.equal(given[3].grad, torch.zeros(4, 7, 7))


def test_a_slice_at_a_computed_index_stops_no_fusion(ascend):
    def attention(q, k, v, drop, start):
        bias = alibi(4, 7)[:, start.item() :]
        torch._check(bias.shape[1] == 1)
        return filled(q, k, v, drop, bias, -math.inf)

    given = *operands(1, BF16), torch.tensor(0)
    ascend.check(attention, *given, applied={"written_out_attention": 1})
