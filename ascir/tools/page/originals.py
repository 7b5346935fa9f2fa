"""Numbers the original operations, so that provenance can say which each launch took over."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ascir.rewrite import current_graphs, launches_of
from ascir.rewrite.provenance import provenance_of, set_provenance
from ascir.targets.catalog import Target


def number_originals(module: ModuleOp, target: Target) -> list[dict[str, Any]]:
    """Take the module as it is now for the original, and describe each of its operations."""
    originals: list[dict[str, Any]] = []
    numbers: dict[object, int] = {}
    for graph in current_graphs(module, target):
        for op in graph.block.ops:
            number = numbers[op] = len(originals)
            set_provenance(op, provenance_of(op)._replace(originals=frozenset({number})))
            reads = {numbers[x.owner] for x in op.operands if x.owner in numbers}
            node = graph.node(op)
            originals.append(
                {"op": node.key, "launches": launches_of(node), "reads": sorted(reads)}
            )
    return originals
