"""Absorbed latent attention against eager, in the spellings that no model by name has."""

import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, export

HEADS, KEYS, DEPTH = 4, 64, 32
BACKENDS = [Backend("cpu"), Backend("ascend910b")]


def written_out(q, k, v, mask):
    scores = (q @ k.transpose(2, 3) * 0.1).masked_fill(~mask, torch.finfo(q.dtype).min)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


class Latent(torch.nn.Module):
    def __init__(self, attend=F.scaled_dot_product_attention, quantised=False):
        super().__init__()
        self.attend, self.quantised = attend, quantised
        self.register_buffer("levels", torch.randint(-127, 128, (2 * HEADS * DEPTH, 512)).char())
        self.register_buffer("scales", ((torch.rand(2 * HEADS * DEPTH, 1) + 1) / 4096).bfloat16())
        self.register_buffer("weight", self.levels.bfloat16() * self.scales)

    def forward(self, q, latent, rope, mask):
        weight = self.levels.bfloat16() * self.scales if self.quantised else self.weight
        k, v = F.linear(latent, weight).unflatten(2, (HEADS, -1)).transpose(1, 2).chunk(2, 3)
        k = torch.cat([k, rope[:, None].expand(-1, HEADS, -1, -1)], 3)
        return self.attend(q, k, v, mask).transpose(1, 2).flatten(2) + 1


def operands(batch=3, queries=1, keys=KEYS):
    shapes = (batch, HEADS, queries, DEPTH + 64), (batch, keys, 512), (batch, keys, 64)
    mask = torch.rand(batch, 1, queries, keys) < 0.6
    mask[1:2] = False
    return (*(torch.randn(shape).bfloat16() for shape in shapes), mask)


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.target)
@pytest.mark.parametrize("queries", [1, 3])
def test_any_mask_holds_and_a_query_with_no_key_gives_zeros(backend, queries):
    backend.check(Latent(), *operands(queries=queries), applied={"latent_attention": 1})


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.target)
def test_a_quantised_projection_is_absorbed_too(backend):
    backend.check(Latent(quantised=True), *operands(), applied={"latent_attention": 1})


def test_under_a_finite_mask_a_query_with_no_key_takes_them_all(ascend):
    ascend.check(Latent(written_out), *operands(), applied={"latent_attention": 1})


def test_a_cache_that_grows_and_an_empty_batch(ascend):
    model, keys = Latent(), torch.export.Dim("keys")
    dynamic = {0: BATCH}, {0: BATCH, 1: keys}, {0: BATCH, 1: keys}, {0: BATCH, 3: keys}
    compiled = ascend.compile(export(model, *operands(), dynamic=dynamic))
    assert compiled.report.applied["latent_attention"] == 1
    for batch, length in ((2, 7), (1, 1), (0, 5)):
        ascend.compare(compiled, model, *operands(batch, keys=length))
