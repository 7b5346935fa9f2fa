"""Attention with sinks, in each way that models write it."""

import pytest
import torch
from harness import BATCH, refusals

from benchmarks.launches import count_launches


def appended(scores, sinks, v):
    joint = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    weights = (joint - joint.max(-1, keepdim=True).values).softmax(-1)[..., :-1]
    return weights.to(v.dtype) @ v


def rescaled(scores, sinks, v):
    share = (scores.logsumexp(-1) - sinks.view(1, -1, 1)).float().sigmoid()
    weights = scores.softmax(-1, dtype=torch.float32).to(v.dtype)
    return weights @ v * share[..., None].to(v.dtype)


def attention(form, fill):
    def attend(q, k, v, sinks, keep):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        return form(q @ k.mT * 0.25 + torch.where(keep, q.new_zeros(()), fill), sinks, v)

    return attend


def operands(queries, dtype, batch=2):
    """With a query that keeps no key."""
    keep = torch.rand(batch, 1, queries, 7) < 0.7
    keep[:1, :, 0] = False
    shapes = [(batch, 4, queries, 16), (batch, 2, 7, 16), (batch, 2, 7, 16), (4,)]
    return [*(torch.randn(shape).to(dtype) for shape in shapes), keep]


@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo(torch.bfloat16).min])
@pytest.mark.parametrize(("queries", "dtype"), [(1, torch.bfloat16), (5, torch.float32)])
@pytest.mark.parametrize("form", [appended, rescaled])
def test_sinks_join_the_vendors_attention(ascend, form, queries, dtype, fill):
    function, given = attention(form, fill), operands(queries, dtype)
    compiled = ascend.check(function, *given, applied={"attention_sinks": 1})
    assert ("softmax_lse_flag=True" if queries == 1 else "sink=") in compiled.source
    placed = ascend.place(given)
    assert not {"bmm", "_softmax"} & count_launches(lambda: compiled(*placed)).keys()


def test_an_empty_batch_falls_back(ascend):
    function, rows = attention(appended, -torch.inf), {0: BATCH}
    given, dynamic = operands(5, torch.float32), (rows, rows, rows, None, rows)
    compiled = ascend.check(function, *given, dynamic=dynamic, applied={"attention_sinks": 1})
    ascend.compare(compiled, function, *operands(5, torch.float32, batch=0))


def test_scores_in_f32_need_no_wider_keys(ascend):
    def attend(q, k, v, sinks):
        return appended(q.float() @ k.float().mT, sinks, v)

    q, k, v = (torch.randn(2, 4, 5, 16).bfloat16() / 2 for _ in range(3))
    ascend.check(attend, q, k, v, torch.randn(4), applied={"attention_sinks": 1})


def test_without_attention_the_softmax_takes_the_sinks(backend):
    def weights(scores, sinks):
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1] * 2

    scores, sinks = torch.randn(6, 40), torch.randn(6, 1)
    scores[0], scores[1, 3], scores[2], sinks[2:4] = -torch.inf, torch.nan, -torch.inf, -torch.inf
    sinks[4] = 1000
    backend.check(weights, scores, sinks, applied={"sink_softmax": 1})


def test_sinks_for_each_query_are_left_to_the_softmax(ascend):
    def attend(q, sinks):
        return torch.cat([q @ q.mT, sinks], -1).softmax(-1)[..., :-1] @ q

    given = torch.randn(2, 4, 5, 16) / 2, torch.randn(2, 4, 5, 1)
    compiled = ascend.check(attend, *given, applied={"attention_sinks": 0, "sink_softmax": 1})
    assert "not one for each head" in refusals(compiled, "attention_sinks")[0]
