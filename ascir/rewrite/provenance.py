"""Provenance follows source lines and remarks through rewrites, as one location cannot.

A fused operation is located at the root of its match, which may do little of the work. Its
provenance says which lines do, and which remarks are about it. It never affects a decision.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from ascir.ir import describe_location, effects
from ascir.report import Remark
from ascir.rewrite.costs import cost_of_node
from ascir.rewrite.graph import Graph
from ascir.rewrite.launches import launches_of
from ascir.rewrite.rules import Plan
from ascir.targets.inventory import Quality, operations_with


class Provenance(NamedTuple):
    lines: Mapping[str, float] = {}
    """The share of its work that each source line does. If empty, its own line does it all."""
    remarks: tuple[Remark, ...] = ()
    """The remarks of the rules that made or refused it, or something that it took over."""
    originals: frozenset[int] = frozenset()
    """The operations that it took over, if a report page has numbered them."""


_NONE = Provenance()


def provenance_of(op: Operation) -> Provenance:
    found: Provenance = vars(op).get("provenance", _NONE)
    return found


def set_provenance(op: Operation, provenance: Provenance) -> None:
    vars(op)["provenance"] = provenance


def inherit(new: Operation, old: Operation) -> None:
    """Give an operation the provenance of the one that it replaces."""
    set_provenance(new, provenance_of(old))


def attach(op: Operation, *remarks: Remark) -> None:
    known = provenance_of(op)
    set_provenance(op, known._replace(remarks=(*known.remarks, *remarks)))


def lines_of(op: Operation) -> Mapping[str, float]:
    """Return the source lines that do the operation's work, with shares that add up to 1."""
    return provenance_of(op).lines or {describe_location(op): 1.0}


def is_launched(graph: Graph, op: Operation) -> bool:
    return not graph.runs_at_load(op) and launches_of(graph.node(op)) > 0


def transfer_provenance(
    graph: Graph,
    plan: Plan,
    erased: Sequence[Operation],
    created: Sequence[Operation],
    applied: Sequence[Remark],
) -> None:
    """Give the operations that a plan created the provenance of those that it erased."""
    if not created or (not applied and len(erased) == 1 and provenance_of(erased[0]) is _NONE):
        return
    erased = list(_taken_over(graph, plan, erased))
    parents = [provenance_of(op) for op in reversed(erased)]
    originals = frozenset().union(*(parent.originals for parent in parents))
    work = Provenance(_shares(graph, erased), (), originals)
    # The views, copies and casts around a fused operation may join a neighbour's kernel next.
    launched = [op for op in created if is_launched(graph, op)] if created[1:] else created
    workers = [op for op in launched if not effects.may_alias(op)] or launched or created[-1:]
    main = [op for op in workers if not _is_fusable_aten(graph.node(op).key)] or workers
    for op in workers:
        set_provenance(op, work)
    earlier = {id(x): x for parent in parents for x in parent.remarks}.values()
    for place, op in enumerate(main):
        attach(op, *earlier, *([applied[place]] if len(applied) == len(main) else applied))


def _is_fusable_aten(key: str) -> bool:
    return key.startswith("aten.") and key in operations_with(Quality.KERNEL)


def _taken_over(graph: Graph, plan: Plan, erased: Sequence[Operation]) -> Iterable[Operation]:
    """Leave out what only became dead, such as a mask that was proved causal. Users come first."""
    replaced = {value._ssa.owner for value in plan.replacements}
    consulted = {value._ssa.owner for value in plan.consulted}
    for op in erased:
        if op in consulted:
            consulted.update(operand.owner for operand in op.operands)
        elif op in graph.mentions or op in replaced:
            yield op


def _shares(graph: Graph, erased: Sequence[Operation]) -> Mapping[str, float]:
    """Weigh each operation's lines by the device time that it would have taken alone."""
    parts = {op: lines_of(op) for op in erased}
    if len(parts) > 1:
        parts = {op: lines for op, lines in parts.items() if is_launched(graph, op)}
    first = next(iter(parts.values()), {})
    if all(lines == first for lines in parts.values()):
        return first
    times = collections.defaultdict[str, float](float)
    for op, lines in parts.items():
        time = cost_of_node(graph.node(op)).device_us
        for line, share in lines.items():
            times[line] += share * time
    total = sum(times.values())
    return {line: time / total for line, time in times.items() if time}
