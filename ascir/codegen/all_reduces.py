"""Prints which of a program's all-reduces are fused, for its ranks to compare."""

import collections

from xdsl.dialects.builtin import ModuleOp

from ascir.codegen.python_values import python_string
from ascir.dialects.torch.collectives import ALL_REDUCE, GROUP_ATTRIBUTE
from ascir.ir.call import CallOp, literal_attribute


def print_all_reduces(module: ModuleOp) -> str:
    """Return a line with the numbers of the fused ones in each group, or none without a group."""
    groups: dict[object, list[bool]] = collections.defaultdict(list)
    for op in module.walk():
        if (group := literal_attribute(op.attributes, GROUP_ATTRIBUTE)) is not None:
            groups[group].append(True)
        elif isinstance(op, CallOp) and op.key in (ALL_REDUCE, f"{ALL_REDUCE}_"):
            groups[op.arguments()["group_name"]].append(False)
    rows = (
        f"{python_string(group)}: {[n for n, is_fused in enumerate(calls, 1) if is_fused]}"
        for group, calls in groups.items()
        if isinstance(group, str)
    )
    return f"\n\nFUSED_ALL_REDUCES = {{{', '.join(rows)}}}\n" if groups else ""
