"""Facts about a lowered module that the runtime needs, and that an artifact's manifest stores."""

import collections

from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch.collectives import ALL_REDUCE, GROUP_ATTRIBUTE
from ascir.dialects.torch.ops import vendor_call
from ascir.ir.call import CallOp, literal_attribute
from ascir.lower.host.weights import joins_weights
from ascir.rewrite import current_graphs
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
