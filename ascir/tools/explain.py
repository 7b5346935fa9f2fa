"""The inventory's answers as text."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ascir.dialects.registry import operation_class
from ascir.ir import Term, describe_location
from ascir.ir.call import is_default
from ascir.ir.literals import to_text
from ascir.rewrite import PassContext, current_graphs
from ascir.targets.inventory import Query, Selection, pools
from ascir.utils.paths import shorten_place


def _brief(value: Any) -> str:
    if isinstance(value, Term):
        return f"{value.dtype}{to_text(value.shape)}"
    if isinstance(value, tuple):
        more = [f"and {len(value) - 3} more"] if len(value) > 4 else []
        return f"[{', '.join([*map(_brief, value[:3] if more else value), *more])}]"
    return to_text(value)


def describe_query(query: Query) -> str:
    defaults = operation_class(query.operation).schema_given({}).defaults
    arguments = (
        _brief(value) if isinstance(value, Term | tuple) else f"{name}={_brief(value)}"
        for name, value in query.arguments.items()
        if not is_default(value, defaults.get(name))
    )
    return f"{query.operation}({', '.join(arguments)})"


def describe_selection(selection: Selection) -> str:
    verdicts = (f"  {name}: {verdict}\n" for name, verdict in selection.verdicts())
    return f"{describe_query(selection.query)}\n{''.join(verdicts)}"


class Explanation:
    """The choice for each operation that a module has now, and for each that passes ask about."""

    def __init__(self, context: PassContext, module: ModuleOp) -> None:
        self._entries: dict[str, None] = {}
        context.on_selection = self._record
        for graph in current_graphs(module, context.target):
            for op in graph.block.ops:
                if graph.node(op).key in pools() and graph.has_known_tensors(op):
                    self._record(op, graph.node(op).implementations())

    def _record(self, op: Operation, selection: Selection) -> None:
        if selection.query.operation in pools():
            place = shorten_place(describe_location(op))
            self._entries[f"{place}: {describe_selection(selection)}"] = None

    def __str__(self) -> str:
        return "".join(self._entries)
