"""Facts about a lowered module that the runtime needs, and that an artifact's manifest stores."""

import collections

from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch.collectives import ALL_REDUCE, GROUP_ATTRIBUTE
from ascir.dialects.torch.ops import TorchOp
from ascir.ir.call import CallOp, literal_attribute
from ascir.targets.catalog import Target


def vendor_calls(module: ModuleOp, target: Target) -> tuple[str, ...]:
    """Return the names of the functions of `torch_npu` that the module calls."""
    ops = module.walk() if target.device == "npu" else ()
    schemas = (op.schema for op in ops if isinstance(op, TorchOp) and op.SCHEMA is op.schema)
    return tuple(sorted({schema.operator for schema in schemas if schema.namespace == "npu"}))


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
