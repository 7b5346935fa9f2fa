"""Each kind of router, against eager, and the gates' kernels against their decompositions."""

import itertools

import pytest
import torch
from harness import BATCH, assert_close
from transformers.models.phimoe.modeling_phimoe import sparsemixer

from benchmarks.launches import count_launches

EXPERTS = 12


def shares(x, eps=0.0):
    return x / (x.sum(-1, keepdim=True) + eps)


def by_bias(scores, bias, limit=lambda x: x):
    ids = limit(scores + bias).topk(3).indices
    return scores.gather(-1, ids), ids


def in_groups(x, merit, fill, spread=(-1, 4, 3)):
    merits = merit(x.view(-1, 4, 3))
    marks = torch.zeros_like(merits).scatter(1, merits.topk(2).indices, 1)
    return x.masked_fill(~marks[..., None].expand(spread).reshape(-1, EXPERTS).bool(), fill)


def best_two(x):
    return x.topk(2).values.sum(-1)


def then(picked, step):
    return step(picked[0]), picked[1]


def gained(logits, gains):
    weights, ids = logits.softmax(-1).topk(3)
    return shares(weights) * gains[ids], ids


ROUTERS = {
    "softmax of the picked": lambda x, _: then(x.topk(3), lambda w: w.softmax(-1)),
    "sigmoid of the picked": lambda x, b: then(by_bias(x, b), lambda w: shares(w.sigmoid())),
    "sigmoid as it is": lambda x, b: then(by_bias(x.sigmoid(), b), lambda w: w * 2.5),
    "softmax with a bias and a floor": lambda x, b: then(
        by_bias(x.softmax(-1), b), lambda w: w / w.sum(-1, keepdim=True).clamp(min=0.5)
    ),
    "any scores": lambda x, b: then(by_bias(x.exp().log1p().sqrt(), b), lambda w: shares(w, 1e-6)),
    "groups by their best": lambda x, _: then(
        in_groups(x.softmax(-1), lambda g: g.max(-1).values, 0.0).topk(3), lambda w: w * 16
    ),
    "groups that compete as zeros": lambda x, b: by_bias(
        x.sigmoid(), b - 1, lambda c: in_groups(c, best_two, 0.0)
    ),
    "gains": gained,
}


class Mixture(torch.nn.Module):
    def __init__(self, router):
        super().__init__()
        self.router = router
        self.register_buffer("by_expert", torch.rand(EXPERTS) / 2)
        self.register_buffer("weight", torch.randn(EXPERTS, 16, 16) / 4)
        self.register_buffer("bias", torch.randn(EXPERTS, 16))

    def forward(self, x, logits):
        weights, ids = self.router(logits, self.by_expert)
        k, flat = ids.shape[1], ids.flatten()
        rows = torch.bmm(x.repeat_interleave(k, 0)[:, None], self.weight[flat])[:, 0]
        return ((rows + self.bias[flat]).view(-1, k, 16) * weights[..., None]).sum(1)


def tokens(count):
    return torch.randn(count, 16), torch.randn(count, EXPERTS)


@pytest.mark.parametrize("name", [x for x in ROUTERS if "zeros" not in x])
def test_a_router_is_one_launch(ascend, name):
    block, applied = Mixture(ROUTERS[name]), {"experts": 1, "expert_gate": 1}
    compiled = ascend.check(block, *tokens(11), dynamic=({0: BATCH},) * 2, applied=applied)
    given = ascend.place(tokens(11))
    scoring = 3 if name == "any scores" else 0
    assert count_launches(lambda: compiled(*given)).total() <= 4 + scoring
    for count in (1, 0):
        assert_close(compiled(*ascend.place(given := tokens(count))), block(*given))


def test_a_group_that_is_left_out_may_still_win(ascend):
    block, (x, _) = Mixture(ROUTERS["groups that compete as zeros"]), tokens(2)
    # Those left out tie at zero, so they get one logit, and the experts are made alike.
    block.weight[:], block.bias[:] = block.weight[0].clone(), block.bias[0].clone()
    logits = torch.tensor([[9.0, -2, -2, -1, -1, -1, *[-9] * 6]] * 2)
    block.by_expert[:] = 0.1
    ascend.check(block, x, logits, applied={"expert_gate": 1})


@pytest.mark.parametrize(
    ("merit", "spread"), [(best_two, (3, -1, 4, 1)), (lambda g: g.max(-1).indices, (-1, 4, 3))]
)
def test_other_choices_of_groups_are_no_gate(ascend, merit, spread):
    block = Mixture(lambda x, _: in_groups(x.sigmoid(), merit, 0.0, spread).topk(3))
    ascend.check(block, *tokens(5), applied={"experts": 1, "expert_gate": 0})


def test_the_sparse_mixer_is_one_launch(ascend):
    block, (x, logits) = Mixture(lambda y, _: sparsemixer(y, 0.2, False)), tokens(11)
    logits[0, 3] = logits[0, 7] = 5  # `max` takes the first of two.
    compiled = ascend.check(block, x, logits, applied={"experts": 1, "sparse_mixer": 1})
    assert "read_on_host" not in compiled.source


@pytest.mark.parametrize("coarse", [torch.int32, torch.float8_e5m2])
def test_weights_that_are_quantised_stay_so(ascend, coarse):
    block = Mixture(lambda x, _: then(x.topk(3), lambda w: (3 * w).to(coarse).half()))
    ascend.check(block, *tokens(5), applied={"experts": 1, "uncast_weights": 0})


def gate_of(backend, call, logits):
    """Run a gate that is written as IR. It returns its results as they come."""
    rows, width = logits.shape
    types = f"!torch.tensor<[{rows}, 3], f32>, !torch.tensor<[{rows}, 3], i32>"
    text = f"""func.func @main(%x: !torch.tensor<[{rows}, {width}], f32>) -> ({types}) {{
      %weights, %ids = npu.gate(%x, k=3, dtype=f32{call}) : {types}
      func.return %weights, %ids : {types}
    }}"""
    compiled = backend.compile_ir(text, lambda x: (x[:, :3] + 0, x[:, :3].int()), logits)
    return [x.cpu() for x in compiled(backend.place(logits))]


@pytest.mark.parametrize("call", ["", ", groups=4, kept=2", ', scoring="softmax"'])
def test_any_logits_name_three_different_experts(backend, call):
    special = (torch.nan, torch.inf, -torch.inf, 0.0)
    logits = torch.tensor([[a] * 2 + [b] * 10 for a, b in itertools.product(special, special)])
    weights, ids = gate_of(backend, call, logits)
    assert all(len({*row}) == 3 and {*row} <= {*range(EXPERTS)} for row in ids.tolist())
    scores = logits.softmax(1) if "softmax" in call else logits
    assert_close(weights, scores.gather(1, ids.long()))
    if "groups" not in call:
        assert_close(weights, scores.topk(3).values)
