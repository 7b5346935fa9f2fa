"""Contracts of the operators that communicate. They really do, on the process's own group."""

from typing import Any

import torch.distributed as dist
from torch import Tensor

from ascir.runtime import collectives
from ascir.runtime.simulation.contracts.invocation import HALVES, Invocation, contract
from ascir.torch_internals.distributed import store_of


def _compute_together(call: Invocation, group: Any) -> Tensor:
    """Compute the call, and check that every rank makes it, as a device needs and gloo does not."""
    if dist.get_backend(group) == "fake":
        alone: Tensor = call.compute()
        return alone
    store = store_of(group)
    key = f"ascir/{call.name}/{group._get_sequence_number_for_group()}"
    store.add(key, 1)
    result: Tensor = call.compute()
    present = store.add(key, 0)
    call.require(
        present == group.size(),
        f"only {present} of {group.size()} ranks make this call, as their programs differ; "
        "compile all of them with disable=['matmul_all_reduce']",
    )
    return result


@contract(
    '(Tensor x1, Tensor x2, str hcom, *, str reduce_op="sum", Tensor? bias=None, '
    "Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? x3=None, "
    "Tensor? dequant_scale=None, Tensor? pertoken_scale=None, Tensor? comm_quant_scale_1=None, "
    "Tensor? comm_quant_scale_2=None, int antiquant_group_size=0, int comm_turn=0, "
    "int[]? group_sizes=None, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None, "
    "int? dequant_scale_dtype=None, int? pertoken_scale_dtype=None, int comm_quant_mode=0, "
    "str? comm_mode=None) -> Tensor",
    nz_weight="x2",
    first_newer="group_sizes",
)
def npu_mm_all_reduce_base(call: Invocation) -> Any:
    require, x, weight, bias, addend = call.require, *call.args("x1", "x2", "bias", "x3")
    call.require_series("A2")
    call.allow_only("bias", "x3")
    require(x.dim() in (2, 3), "x1 must have rank 2 or 3")
    require(weight.dim() == 2, "x2 must be a matrix")
    require(x.dtype in HALVES, f"x1 must be float16 or bfloat16, not {x.dtype}")
    others = (weight, bias, addend)
    require(all(y is None or y.dtype is x.dtype for y in others), "the dtypes differ")
    require(x.shape[-1] == weight.shape[0], "K differs between x1 and x2")
    require(x.numel() and weight.numel(), "x1 and x2 must not be empty")
    require(x.is_contiguous() or x.stride(-2) != 1, "x1 must not be a transposed view")
    require(max(x.shape[:-1].numel(), *weight.shape) < 2**31, "M, K and N must be below 2^31")
    require(bias is None or bias.shape == weight.shape[1:], "the bias must be [N]")
    shape = (*x.shape[:-1], weight.shape[1])
    require(addend is None or addend.shape == shape, "x3 must have the result's shape")
    group = collectives.group_of_hcom(call["hcom"])
    require(group.size() in (1, 2, 4, 8), f"it takes 1, 2, 4 or 8 ranks, not {group.size()}")
    return _compute_together(call, group)
