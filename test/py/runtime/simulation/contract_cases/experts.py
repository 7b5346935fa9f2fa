"""Valid and invalid calls of the operators for experts."""

import torch
from torch import float32, int32

from contract_cases.common import ON_310P, Operator, values

IDS = torch.tensor([[3, 0], [0, 3], [1, 0]], dtype=int32)
PLACES = torch.tensor([4, 0, 1, 5, 3, 2], dtype=int32)
LACKING = {"310P": ("does not have it", ON_310P)}


def best(scores, k):
    return scores.argsort(1, descending=True)[:, :k]


SOFTMAX_GATE = Operator(
    lambda **overrides: {"x": values(3, 8, dtype=float32), "k": 2} | overrides,
    lambda x, k: [x.double().softmax(1).gather(1, best(x, k)), best(x, k).int()],
    valid={"plain": {}},
    invalid=LACKING | {"k above E": ("at most E", {"k": 9})},
)


def sigmoid_gate(**overrides):
    scores = {"x": values(3, 8, dtype=float32), "k": 2, "bias": values(8, dtype=float32)}
    modes = {"group_select_mode": 1, "norm_type": 1, "routed_scaling_factor": 2.5}
    return scores | modes | {"group_count": 2} | overrides


def from_the_better_half(x, k, bias, **_):
    choice = x.double().sigmoid() + bias
    first, second = (half.sort(1).values[:, -2:].sum(1, True) for half in choice.chunk(2, 1))
    ids = best(choice - 99 * ((torch.arange(8) < 4) != (first > second)), k)
    weights = x.double().sigmoid().gather(1, ids)
    return [2.5 * weights / weights.sum(1, True), ids.int()]


SIGMOID_GATE = Operator(
    sigmoid_gate,
    from_the_better_half,
    valid={"plain": {}},
    invalid={
        "softmax": ("only sigmoid", {"norm_type": 0}),
        "groups of two": ("E does not fit", {"group_count": 4}),
        "k above the kept": ("k does not fit", {"k": 5}),
        "a half bias": ("bias must be", {"bias": values(8)}),
    },
)


def routing(**overrides):
    counting = {"expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    experts = {"active_num": 6, "expert_num": 4, "active_expert_range": [0, 4]}
    return {"x": values(3, 8), "expert_idx": IDS} | counting | experts | overrides


ROUTING = Operator(
    routing,
    lambda x, **_: [x.double()[[0, 1, 2, 2, 0, 1]], PLACES, torch.tensor([3, 1, 0, 2])],
    valid={"plain": {}},
    invalid={
        "int64": ("must be int32", {"expert_idx": IDS.long()}),
        "an id past the end": ("does not check an id", {"expert_idx": IDS + 1}),
        "running totals": ("only counts", {"expert_tokens_num_type": 0}),
        "the oldest default": ("'quant_mode'", {"quant_mode": 0}),
    },
)


def summed(permuted_tokens, sorted_indices, probs):
    pairs = permuted_tokens.double()[sorted_indices]
    return [pairs[::2] * probs[:, :1] + pairs[1::2] * probs[:, 1:]]


UNPERMUTE = Operator(
    lambda **given: (
        {"permuted_tokens": values(6, 8), "sorted_indices": PLACES, "probs": values(3, 2)} | given
    ),
    summed,
    valid={"plain": {}, "fp32 weights": {"probs": values(3, 2, dtype=float32)}},
    invalid=LACKING | {"a dropped pair": ("-1 is not documented", {"sorted_indices": PLACES - 1})},
)
