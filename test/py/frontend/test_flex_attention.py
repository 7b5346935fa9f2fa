"""`flex_attention` compiles, and is the target's own attention where its `score_mod` allows."""

import pytest
import torch
from harness import Backend, assert_close
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")

LENGTH = 24
SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625])
DOCUMENTS = torch.arange(LENGTH) // 7
MASKS = {
    "none": None,
    "causal": lambda b, h, i, j: i >= j,
    "window": lambda b, h, i, j: (i >= j) & (i - j < 5 + h),
    "documents": lambda b, h, i, j: DOCUMENTS[i] == DOCUMENTS[j],
    "a query with no key": lambda b, h, i, j: i > j + b,
}
SCORES = {
    "relative": lambda s, b, h, i, j: s + (j - i) * 0.1,
    "alibi": lambda s, b, h, i, j: s - SLOPES[h] * (i - j).abs(),
    "soft cap": lambda s, b, h, i, j: 5 * torch.tanh(s / 5),
    "negated": lambda s, b, h, i, j: (j - i) * 0.1 - s,
    "fill": lambda s, b, h, i, j: torch.where(i > j, s, -float("inf")),
    "constant": lambda s, b, h, i, j: s * torch.tensor(0.5),
}


def operands(dtype=torch.float32, key_heads=4, key_batch=2):
    k, v = (torch.randn(key_batch, key_heads, LENGTH, 16, dtype=dtype) for _ in range(2))
    return torch.randn(2, 4, LENGTH, 16, dtype=dtype), k, v


def block_mask(name):
    return MASKS[name] and create_block_mask(MASKS[name], 2, 4, LENGTH, LENGTH, device="cpu")


@pytest.mark.parametrize("mask", MASKS)
def test_a_block_mask_goes_to_the_vendors_attention(ascend, mask):
    blocks = block_mask(mask)

    def attend(q, k, v):
        return flex_attention(q, k, v, block_mask=blocks, enable_gqa=True, scale=0.2)

    compiled = ascend.check(attend, *operands(torch.float16, 2), applied={"attention": 1})
    assert "torch_npu.npu_fusion_attention" in compiled.source


@pytest.mark.parametrize("score", SCORES)
def test_a_score_mod(backend, score):
    blocks = block_mask("a query with no key")
    compiled = backend.check(
        lambda q, k, v: flex_attention(q, k, v, SCORES[score], blocks), *operands()
    )
    is_fused = score in ("relative", "alibi")
    call = "F.scaled_dot_product_attention(" if backend.target in ("cpu", "cuda") else "pse="
    assert (call in compiled.source) == is_fused
    assert is_fused or compiled.report.applied["generated_kernel"]


@pytest.mark.filterwarnings("ignore:return_lse")
def test_statistics_and_a_shared_batch_of_keys(backend):
    blocks = block_mask("a query with no key")
    backend.check(
        lambda q, k, v: flex_attention(
            q, k, v, block_mask=blocks, enable_gqa=True, return_lse=True
        ),
        *operands(key_heads=2, key_batch=1),
    )


def test_dynamic_lengths_and_a_bias_that_is_an_input(backend):
    def attend(q, k, v, bias):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s.tanh() + bias[h] * (i - j))

    length = {2: torch.export.Dim("length", min=2, max=100)}
    compiled = backend.check(attend, *operands(), SLOPES, dynamic=(length, length, length, None))
    backend.compare(compiled, attend, *(x[:, :, :7] for x in operands()), SLOPES * 3)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("score", [None, SCORES["alibi"]])
@torch.no_grad()
def test_under_torch_compile(score, dynamic):
    torch.compiler.reset()
    graphs, arguments = [], (*operands(), score, block_mask("documents"))
    options = {"target": "ascend910b", "simulate": True, "on_compile": graphs.append}
    compiled = torch.compile(flex_attention, backend="ascir", options=options, dynamic=dynamic)
    assert_close(compiled(*arguments), flex_attention(*arguments))
    (graph,) = graphs
    assert graph.report.applied["generated_kernel" if score else "attention"]


@pytest.mark.parametrize("attend", [flex_attention, torch.vmap(lambda q, k, v: q @ k.mT @ v)])
def test_autocast_reaches_what_is_spelled_out(attend):
    def model(q, k, v):
        with torch.autocast("cpu", torch.bfloat16):
            return attend(q, k, v)

    Backend("cpu").check(model, *operands())


def test_inside_a_branch(backend):
    def model(q, k, v):
        def attend(q, k, v):
            return flex_attention(q, k, v, SCORES["relative"]).contiguous()

        return torch.cond(q.square().sum() > 0, attend, lambda q, k, v: q + v, (q, k, v))

    backend.check(model, *operands())
