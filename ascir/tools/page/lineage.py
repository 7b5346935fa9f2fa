"""Which of the original operations each present operation stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ascir.ir import CallOp, describe_location, effects
from ascir.rewrite import Plan, current_graphs, launches_of
from ascir.rewrite.commit import listen
from ascir.targets.catalog import Target


@dataclass(frozen=True)
class Descent:
    originals: frozenset[int] = frozenset()
    """Indices into `Lineage.originals`."""
    remarks: tuple[tuple[str, str], ...] = ()
    """The location and message of each rewrite that led here."""


class Lineage:
    """Takes the module as it is now for the original, and follows each rewrite from here on."""

    def __init__(self, module: ModuleOp, target: Target) -> None:
        self.target = target
        self.originals: list[dict[str, Any]] = []
        self._descents: dict[Operation, Descent] = {}
        numbers: dict[object, int] = {}
        for graph in current_graphs(module, target):
            for op in graph.block.ops:
                number = numbers[op] = len(self.originals)
                self._descents[op] = Descent(frozenset({number}))
                reads = {numbers[x.owner] for x in op.operands if x.owner in numbers}
                node = graph.node(op)
                self.originals.append(
                    {"op": node.key, "launches": launches_of(node), "reads": sorted(reads)}
                )
        listen(module, self)

    def of(self, op: Operation) -> Descent:
        return self._descents.get(op, Descent())

    def replaced(
        self, root: Operation, plan: Plan, created: Sequence[Operation], erased: Sequence[Operation]
    ) -> None:
        parents = [self._descents.pop(op, Descent()) for op in erased]
        remarks = [remark for parent in reversed(parents) for remark in parent.remarks]
        remarks += ((describe_location(root), message) for message in plan.applied)
        descent = Descent(
            frozenset().union(*(parent.originals for parent in parents)),
            tuple(dict.fromkeys(remarks)),
        )
        # The views around a fused operation get nothing: a neighbour may take them in next.
        workers = [op for op in created if _computes(op)]
        self._descents.update(dict.fromkeys(workers or created[-1:], descent))


def _computes(op: Operation) -> bool:
    return isinstance(op, CallOp) and not effects.may_alias(op)
