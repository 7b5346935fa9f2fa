"""Facts about a lowered module that the runtime needs, and that an artifact's manifest stores."""

import collections
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch.collectives import ALL_REDUCE, GROUP_ATTRIBUTE
from ascir.dialects.torch.ops import vendor_call
from ascir.ir import DType, SSAValue, is_tensor, tensor_type
from ascir.ir.call import CallOp, literal_attribute
from ascir.lower.host.formats import nz_weights
from ascir.lower.host.weights import joins_weights
from ascir.rewrite import current_graphs
from ascir.runtime.repacking import NzWeight
from ascir.targets.catalog import Target


def vendor_calls(module: ModuleOp, target: Target) -> tuple[str, ...]:
    """Return the names of the functions of `torch_npu` that the module calls."""
    ops = module.walk() if target.has_vendor_library else ()
    return tuple(sorted({vendor.name for vendor in map(vendor_call, ops) if vendor}))


def kernel_language(module: ModuleOp, target: Target) -> str | None:
    """Return the language of the module's kernels, or None if it has none."""
    launches = (isinstance(op, LaunchOp) for op in module.walk())
    return target.kernels.language if target.kernels and any(launches) else None


def fused_all_reduces(module: ModuleOp) -> dict[str, list[int]]:
    """Return which of each process group's all-reduces are fused, counting from 1."""
    groups: dict[object, list[bool]] = collections.defaultdict(list)
    for op in module.walk():
        if (group := literal_attribute(op.attributes, GROUP_ATTRIBUTE)) is not None:
            groups[group].append(True)
        elif isinstance(op, CallOp) and op.key in (ALL_REDUCE, f"{ALL_REDUCE}_"):
            groups[op.arguments()["group_name"]].append(False)
    return {
        group: [n for n, is_fused in enumerate(calls, 1) if is_fused]
        for group, calls in groups.items()
        if isinstance(group, str)
    }


def joined_weights(module: ModuleOp, target: Target) -> tuple[tuple[tuple[str, ...], int], ...]:
    """Return the weights that are concatenated at load, which an artifact stores end to end."""
    graph = next(current_graphs(module, target))
    names: dict[object, str] = {argument.ssa: argument.name for argument in graph.arguments}
    joins = (op for op in graph.block.ops if graph.runs_at_load(op) and joins_weights(op))
    return tuple((tuple(names[x] for x in op.operands), graph.node(op).arg("dim")) for op in joins)


def weights_in_nz(module: ModuleOp, target: Target) -> dict[str, tuple[Any, ...]]:
    """Return the weights of int8 that are only read in NZ, and the names of the others."""
    graph = next(current_graphs(module, target))
    int8 = (x for x in graph.arguments if x.is_weight and is_tensor(x.ssa) and x.ssa.first_use)
    names: dict[object, str] = {x.ssa: x.name for x in int8 if tensor_type(x.ssa).dtype is DType.i8}
    found = []
    for weight in (x for op in graph.block.ops for x in nz_weights(op)) if names else ():
        if graph.value(weight).is_constant and (stored := _as_stored(weight)):
            parts, axis, is_transposed = stored
            if all(part in names for part in parts):
                found.append(NzWeight(tuple(names[x] for x in parts), axis, is_transposed))
    plain = set(names.values()).difference(*(x.names for x in found))
    return {"nz_weights": tuple(found), "plain_int8": tuple(sorted(plain))}


def _as_stored(weight: SSAValue) -> tuple[Sequence[SSAValue], int, bool] | None:
    """Return the parts, their axis and whether it transposes them, if it is their only view."""
    if not all(weight in nz_weights(use.operation) for use in weight.uses):
        return None
    rank, op = len(tensor_type(weight).shape), weight.owner
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    is_transposed = (
        isinstance(op, CallOp) and op.key == "aten.permute" and op.literal("dims") == swapped
    )
    passed = []
    for key in ("aten.permute", "aten.contiguous")[not is_transposed :]:
        if isinstance(op, CallOp) and op.key == key:
            passed.append(weight := op.operands[0])
            op = weight.owner
    parts, axis = [weight], 0
    if isinstance(op, CallOp) and joins_weights(op):
        passed += (parts := list(op.operands))
        axis = op.literal("dim")
    is_only_view = all(x.has_one_use() for x in passed)
    return (parts, axis, is_transposed) if is_only_view else None
