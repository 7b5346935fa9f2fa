"""Contracts of the operators for a mixture of experts. The vendor leaves ties open."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import Invocation, contract
from ascir.torch_internals.dispatch import DisableTorchDispatch


def _matrix(call: Invocation, name: str) -> Tensor:
    call.require_series("A2", "A3")
    x = call.operand(name, 2)
    call.require(x.dim() == 2 and x.is_contiguous(), f"{name} is simulated as a dense matrix")
    return x


@contract("(Tensor x, Tensor? finished=None, int k=1) -> (Tensor, Tensor, Tensor)")
def npu_moe_gating_top_k_softmax(call: Invocation) -> tuple[Tensor, ...]:
    call.allow_only("k")
    x, k = _matrix(call, "x"), call["k"]
    call.require(1 <= k <= min(x.shape[1], 1024), "k must be at most E and 1024")
    weights, ids = x.float().softmax(1).topk(k)
    rows = torch.arange(k * len(x), dtype=torch.int32).view(k, -1).t().contiguous()
    return weights.to(x.dtype), ids.int(), rows


@contract(
    "(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None, Tensor? tid2eid=None, "
    "int k_group=1, int group_count=1, int group_select_mode=0, int renorm=0, int norm_type=0, "
    "bool out_flag=False, float routed_scaling_factor=1., float eps=1e-20) -> "
    "(Tensor, Tensor, Tensor)"
)
def npu_moe_gating_top_k(call: Invocation) -> tuple[Tensor, ...]:
    modes = ("group_select_mode", "norm_type")
    call.allow_only("bias", "k_group", "group_count", "routed_scaling_factor", "eps", *modes)
    require, x, bias = call.require, _matrix(call, "x"), call["bias"]
    (tokens, experts), groups, kept = x.shape, call["group_count"], call["k_group"]
    require(all(call[mode] == 1 for mode in modes), "only sigmoid, by the best two, is simulated")
    require(experts <= 2048 and experts % groups == 0 and experts > 2 * groups, "E does not fit")
    require(1 <= kept <= groups and 1 <= call["k"] <= kept * experts // groups, "k does not fit")
    require(bias is None or (bias.dtype, bias.shape) == (x.dtype, (experts,)), "bias must be [E]")
    scores = x.float().sigmoid()
    choice = (scores if bias is None else scores + bias).view(tokens, groups, -1)
    best = choice.topk(2).values.sum(2).topk(kept, sorted=False).indices
    is_out = torch.ones(tokens, groups, dtype=torch.bool).scatter(1, best, False)
    allowed = choice.masked_fill(is_out[..., None], -torch.inf).flatten(1)
    ids = allowed.topk(call["k"]).indices
    weights = scores.gather(1, ids)
    weights = weights / (weights.sum(1, keepdim=True) + call["eps"]) * call["routed_scaling_factor"]
    return weights.to(x.dtype), ids.int(), torch.full_like(scores, torch.nan)


def _with_old_counts(given: Mapping[str, Any], results: Any) -> Any:
    """Return int32 counts at the sizes for which 2.9.0 switches to an older kernel."""
    rows, places, counts, scales = results
    if (given["expert_num"], given["x"].shape[1]) == (128, 2048):
        with DisableTorchDispatch():  # It is the operator's work, and no launch.
            counts = counts.int()
    return rows, places, counts, scales


@contract(
    "(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None, int active_num=-1, "
    "int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0, "
    "int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, int quant_mode=-1, "
    "int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    first_newer="x_dtype",
    oldest_results=_with_old_counts,
)
def npu_moe_init_routing_v2(call: Invocation) -> tuple[Tensor, ...]:
    counting = ("expert_tokens_num_type", "expert_tokens_num_flag")
    call.allow_only("active_num", "expert_num", "active_expert_range", *counting)
    require, x = call.require, _matrix(call, "x")
    ids, experts, pairs = call.args("expert_idx", "expert_num", "active_num")
    fits = ids.dtype is torch.int32 and ids.dim() == 2 and len(ids) == len(x)
    require(fits, "expert_idx must be int32 [T, K]")
    require(all(call[name] == 1 for name in counting), "only counts are simulated")
    is_whole = pairs == ids.numel() and list(call["active_expert_range"]) == [0, experts]
    require(is_whole and experts <= 10240, "only all pairs of up to 10240 experts are simulated")
    require(((ids >= 0) & (ids < experts)).all(), "it does not check an id")
    order = ids.flatten().argsort(stable=True)
    counts = ids.flatten().bincount(minlength=experts)
    scales = torch.full(order.shape, torch.nan)
    return x[order // ids.shape[1]], order.argsort().int(), counts, scales


@contract(
    "(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, "
    "int[]? restore_shape=None) -> Tensor"
)
def npu_moe_token_unpermute(call: Invocation) -> Any:
    call.allow_only("probs")
    call.require(call["probs"] is not None, "it is simulated with probs")
    rows, weights = _matrix(call, "permuted_tokens"), _matrix(call, "probs")
    places = call["sorted_indices"]
    fits = places.dtype is torch.int32 and places.shape == (weights.numel(),) == rows.shape[:1]
    call.require(fits, "sorted_indices must be int32 [T * K]")
    call.require(len(rows) < 16777215 and weights.shape[1] <= 512, "there are too many pairs")
    call.require(((places >= 0) & (places < len(rows))).all(), "an index of -1 is not documented")
    pairs = rows[places].unflatten(0, weights.shape).float()
    return (pairs * weights[..., None]).sum(1).to(rows.dtype)
