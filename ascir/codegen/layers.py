"""Spells the calls of a layer so that the source does not grow with their number."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence

from ascir.analysis.repeats import common_numbering, numbering_of
from ascir.codegen.python_values import python_string
from ascir.codegen.scope import Scope
from ascir.codegen.source import Lines
from ascir.dialects import host
from ascir.ir import SSAValue, arguments_of


class LayerCalls:
    """The calls of one layer. `load` makes a list with an instance of the layer for each."""

    def __init__(self, caller: Scope, name: str, ops: Sequence[host.FunctionCallOp]) -> None:
        self.caller, self.ops, self.callee = caller, ops, caller.module.functions[name]
        self.layer = caller.module.identifiers[name]
        self.instances = caller.names.fresh(f"{self.layer}s")
        self.loader = caller.names.fresh(f"load_{self.layer}")
        self._places = {op: place for place, op in enumerate(ops)}
        self._parameters = arguments_of(self.callee)
        self._columns = list(zip(*(op.operands for op in ops), strict=True))
        """The operands of all the calls, for each parameter."""
        paths: dict[SSAValue, str] = {
            x.ssa: x.name for x in arguments_of(caller.function) if x.is_weight
        }
        self._paths = {
            number: [paths[x] for x in column]
            for number, column in enumerate(self._columns)
            if self._parameters[number].is_weight
            and len(set(column)) > 1
            and all(x in paths for x in column)
        }
        """The names of the weights that each instance fetches for itself, by parameter."""
        self._first = common_numbering(list(self._paths.values())).first
        self._inputs = [n for n, x in enumerate(self._parameters) if not x.is_weight]
        self._sizes: Sequence[str] = ()
        self._state: Sequence[str] = ()
        """The variables that the loop assigns, one for each result."""
        self._carried = self._carried_results()

    @staticmethod
    def of(caller: Scope) -> dict[str, LayerCalls]:
        calls, forward = collections.defaultdict(list), host.forward_of(caller.function)
        for op in forward.body.ops if forward else ():
            if type(op) is host.FunctionCallOp:
                calls[host.callee_of(op)].append(op)
        return {name: LayerCalls(caller, name, ops) for name, ops in calls.items()}

    def fetched_by_name(self) -> Iterator[tuple[object, int]]:
        """Yield each call with the number of each operand that the instance fetches for itself."""
        return itertools.product(self.ops, self._paths)

    def _passed_at_load(self) -> list[int]:
        return [n for n, x in enumerate(self._parameters) if x.is_weight and n not in self._paths]

    def print_weights(self, scope: Scope, lines: Lines) -> list[str]:
        """Print the start of the function that loads an instance, and return its parameters."""
        for number, parameter in enumerate(self._parameters):
            if number in self._paths:
                variable = scope.define(parameter.ssa, parameter.name)
                lines.add(f"{variable} = weights[{self._name_code(self._paths[number])}]")
            else:
                is_shared = len(set(column := self._columns[number])) == 1
                scope.define(parameter.ssa, self.caller.code(column[0]) if is_shared else None)
        return ["index", *(scope.code(self._parameters[n].ssa) for n in self._passed_at_load())]

    def _index_from(self, start: int) -> str:
        shift = start - self._first
        return f"index {'-' if shift < 0 else '+'} {abs(shift)}" if shift else "index"

    def _picked(self, items: Sequence[str]) -> str:
        return items[0] if len(set(items)) == 1 else f"[{', '.join(items)}][{self._index_from(0)}]"

    def _name_code(self, names: Sequence[str]) -> str:
        """Return an expression in `index` that gives each of the names."""
        if (numbering := numbering_of(names)) is None:
            return self._picked(list(map(python_string, names)))
        head, start, tail = numbering
        before, after = (text.replace("{", "{{").replace("}", "}}") for text in (head, tail))
        code = "f" + python_string(f"{before}{{{self._index_from(start)}}}{after}")
        for place, name in enumerate(names):
            if name != f"{head}{start + place}{tail}":
                code = f"{python_string(name)} if index == {self._first + place} else {code}"
        return code

    def print_instances(self, sizes: Sequence[str], lines: Lines) -> None:
        """Print the list of instances, which take the symbols `sizes` before their inputs."""
        self._sizes, end = sizes, self._first + len(self.ops)
        columns = (list(map(self.caller.code, self._columns[n])) for n in self._passed_at_load())
        span = f"{self._first}, {end}" if self._first else end
        head, tail = f"{self.instances} = [{self.loader}(", f") for index in range({span})]"
        lines.add_wrapped(head, ["index", *map(self._picked, columns)], tail)

    def print_call(self, op: host.FunctionCallOp, lines: Lines) -> None:
        caller, place = self.caller, self._places[op]
        sizes = list(map(caller.symbol, self._sizes))
        if self._carried is None:
            arguments = [*sizes, *(caller.code(op.operands[n]) for n in self._inputs)]
            targets = list(map(caller.define, op.results))
            lines.add_assignment(targets, f"{self.instances}[{place}](", arguments, ")")
        elif place == 0:
            self._state = list(map(caller.define, self.ops[-1].results))
            for number, result in self._carried.items():
                lines.add(f"{self._state[result]} = {caller.code(op.operands[number])}")
        elif op is self.ops[-1]:
            carried = {number: self._state[result] for number, result in self._carried.items()}
            inputs = (carried.get(n) or caller.code(op.operands[n]) for n in self._inputs)
            with lines.block(f"for {self.layer} in {self.instances}:"):
                lines.add_assignment(self._state, f"{self.layer}(", [*sizes, *inputs], ")")

    def _carried_results(self) -> dict[int, int] | None:
        """If the calls are a loop, return the result that each changing input takes from the last.

        Then only releases stand between them, and a result goes nowhere but to the next call.
        """
        carried: dict[int, int] = {}
        results = zip(*(op.results for op in self.ops[:-1]), strict=True)
        places: dict[object, int] = {column: place for place, column in enumerate(results)}
        for number in (n for n in self._inputs if len(set(self._columns[n])) > 1):
            place = places.get(self._columns[number][1:])
            if place is None or place in carried.values():
                return None
            carried[number] = place
        for op, following in itertools.pairwise(self.ops):
            between = op.next_op if isinstance(op.next_op, host.ReleaseOp) else op
            users = {use.operation for result in op.results for use in result.uses}
            others = (user for user in users if not isinstance(user, host.ReleaseOp))
            if between.next_op is not following or any(user is not following for user in others):
                return None
        return carried if len(self.ops) > 1 else None
