"""Where each value is used for the last time."""

from collections.abc import Iterable, Iterator, Reversible

from xdsl.traits import IsolatedFromAbove

from ascir.ir import Operation, SSAValue


def operands_within(op: Operation) -> Iterator[SSAValue]:
    """Yield the operands of the operation, and of those in its regions that can see outside it."""
    yield from op.operands
    if op.regions and not op.has_trait(IsolatedFromAbove):
        for region in op.regions:
            for inner in region.block.ops:
                yield from operands_within(inner)


class Liveness:
    """The last use of each value in a sequence of operations.

    A use in a region counts at the operation that holds it, and an unused result dies where it is
    made. `aliases` has pairs of a view and its source in program order. A source lives as long as
    its views do. The values in `kept` outlive the sequence.
    """

    def __init__(
        self,
        ops: Iterable[Operation],
        aliases: Reversible[tuple[SSAValue, SSAValue]] = (),
        kept: Iterable[SSAValue] = (),
    ) -> None:
        self.places = {op: place for place, op in enumerate(ops)}
        self.last_use = last = {
            value: place
            for op, place in self.places.items()
            for value in (*operands_within(op), *op.results)
        }
        last.update(dict.fromkeys(kept, len(self.places)))
        for view, source in reversed(aliases):
            if view in last:
                last[source] = max(last[view], last.get(source, 0))
