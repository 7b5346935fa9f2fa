"""Gives a repeated layer one function, and one more that loads its weights.

It works on printed statements, so the calls that run are exactly those of the unrolled program.
"""

import ast
import collections
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ascir.codegen.python_values import python_string
from ascir.codegen.repeats import FEWEST_TURNS, Repeat, repeats_in
from ascir.codegen.source import Lines, Names, identifier
from ascir.codegen.statements import STRING, Statement, read_statements, write_statements

_WEIGHT = re.compile(rf" = weights\[({STRING})\]")
_NUMBERED = re.compile(r"(.*?(?:^|[._]))(0|[1-9][0-9]{0,5})((?:\..*)?)", re.S)
_PHASES_TRIED = 24


def _weight_name(statement: Statement) -> str | None:
    found = _WEIGHT.fullmatch(statement.pieces[-1])
    return ast.literal_eval(found[1]) if found else None


class _Program:
    def __init__(
        self, load: list[Statement], forward: list[Statement], inputs: Sequence[str]
    ) -> None:
        self.load, self.forward = load, forward
        self.made_at_load: dict[str, int] = {}
        for place, statement in enumerate(load):
            for name in statement.variables:
                self.made_at_load.setdefault(name, place)
        self.first = dict.fromkeys(inputs, -1)
        self.last: dict[str, int] = {}
        for place, statement in enumerate(forward):
            for name in statement.variables:
                self.first.setdefault(name, place)
                self.last[name] = place
        self.needed = [(len(forward), -1)] * len(load)
        """For each statement of `load`, the first and the last of `forward` that depend on it."""
        for name in self.made_at_load.keys() & self.last.keys():
            self._need(name, self.first[name], self.last[name])
        for place in reversed(range(len(load))):
            for name in load[place].variables:
                self._need(name, *self.needed[place])

    def _need(self, name: str, first: int, last: int) -> None:
        known = self.needed[place := self.made_at_load[name]]
        self.needed[place] = min(known[0], first), max(known[1], last)


@dataclass
class _Turn:
    """One layer: its statements in `forward`, and those in `load` that only it needs."""

    program: _Program
    start: int
    end: int

    @property
    def forward(self) -> list[Statement]:
        return self.program.forward[self.start : self.end]

    @cached_property
    def load_places(self) -> list[int]:
        program, found = self.program, dict[int, None]()

        def visit(name: str) -> None:
            if (place := program.made_at_load.get(name)) is None or place in seen:
                return
            seen.add(place)
            if self.start <= program.needed[place][0] and program.needed[place][1] < self.end:
                for operand in program.load[place].variables:
                    visit(operand)
                found[place] = None

        seen: set[int] = set()
        for name in (name for statement in self.forward for name in statement.variables):
            visit(name)
        return list(found)

    @property
    def load(self) -> list[Statement]:
        return [self.program.load[place] for place in self.load_places]

    @cached_property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(n for x in (*self.load, *self.forward) for n in x.variables))

    @cached_property
    def loaded(self) -> set[str]:
        places = set(self.load_places)
        return {name for name in self.variables if self.program.made_at_load.get(name) in places}

    def computes(self, name: str) -> bool:
        return name not in self.program.made_at_load and self.program.first[name] >= self.start

    @cached_property
    def form(self) -> tuple[object, ...]:
        numbers = {name: number for number, name in enumerate(self.variables)}
        wiring = tuple(
            (
                "weight" if _WEIGHT.fullmatch(x.pieces[-1]) else x.form,
                *map(numbers.get, x.variables),
            )
            for x in (*self.load, *self.forward)
        )
        return wiring, tuple((name in self.loaded, self.computes(name)) for name in self.variables)


def _alike(program: _Program, repeat: Repeat, start: int) -> list[_Turn]:
    starts = range(start, repeat.end - repeat.period + 1, repeat.period)
    turns = (_Turn(program, first, first + repeat.period) for first in starts)
    return max((list(run) for _, run in itertools.groupby(turns, lambda turn: turn.form)), key=len)


def _layers(program: _Program, repeat: Repeat) -> list[_Turn]:
    """It starts where the fewest values pass from one layer to the next."""

    def passed(start: int) -> int:
        turn = _Turn(program, start, start + repeat.period)
        names = {name for statement in turn.forward for name in statement.variables}
        return sum(turn.computes(name) and program.last[name] >= turn.end for name in names)

    slack = (repeat.end - repeat.start) % repeat.period
    starts = range(repeat.start, repeat.start + slack + 1)[:_PHASES_TRIED]
    start = min(starts, key=passed)
    middle = start + repeat.turns // 2 * repeat.period
    following = program.forward[middle : middle + repeat.period]
    sources = (
        program.first[x]
        for step in following
        for x in step.variables
        if x not in program.made_at_load
    )
    if not any(middle - repeat.period <= place < middle for place in sources):
        return []  # Branches side by side are no layers.
    turns = _alike(program, repeat, start)
    return turns if len(turns) >= FEWEST_TURNS else []


def _numbering(names: Sequence[str]) -> tuple[str, int, str] | None:
    """The text before a number that counts the layers, its first value, and the text after."""
    found = (_NUMBERED.fullmatch(name) for name in names)
    votes = collections.Counter((m[1], int(m[2]) - turn, m[3]) for turn, m in enumerate(found) if m)
    return next((pattern for pattern, count in votes.items() if count >= len(names) - 1), None)


def _name_code(names: Sequence[str], first: int) -> str:
    """An expression in `index` for each of the names."""
    if (numbering := _numbering(names)) is None:
        return f"[{', '.join(map(python_string, names))}][index - {first}]"
    head, start, tail = numbering
    head_text, tail_text = (text.replace("{", "{{").replace("}", "}}") for text in (head, tail))
    shift = f" {'+-'[start < first]} {abs(start - first)}" * (start != first)
    code = "f" + python_string(f"{head_text}{{index{shift}}}{tail_text}")
    for turn, name in enumerate(names):
        if name != f"{head}{start + turn}{tail}":
            code = f"{python_string(name)} if index == {first + turn} else {code}"
    return code


class _Outliner:
    def __init__(self, turns: Sequence[_Turn], names: Names, freed: set[str]) -> None:
        self.turns, self.names, self.freed = turns, names, freed
        self.model, program = turns[len(turns) // 2], turns[0].program
        self.columns = dict(
            zip(self.model.variables, zip(*(t.variables for t in turns), strict=True), strict=True)
        )
        """For each variable of the model layer, its counterpart in every layer."""
        given = (
            n for n in self.columns if n not in self.model.loaded and not self.model.computes(n)
        )
        self.parameters = [
            name
            for name in given
            if name not in program.made_at_load or len(set(self.columns[name])) > 1
        ]
        self.results = [
            name
            for name, column in self.columns.items()
            if self.model.computes(name)
            and any(program.last[x] >= turn.end for x, turn in zip(column, turns, strict=True))
        ]
        self.weights = [
            [name for name in map(_weight_name, column) if name is not None]
            for column in zip(*(turn.load for turn in turns), strict=True)
        ]
        numberings = (found[:2] for found in map(_numbering, filter(None, self.weights)) if found)
        self.path, self.first = (collections.Counter(numberings).most_common(1) or [(("", 0), 0)])[
            0
        ][0]
        plural = identifier(self.path.strip("._").rpartition(".")[2] or "layers")
        singular = plural.removesuffix("s") or "layer"
        self.layers, self.layer = names.fresh(f"{singular}s"), names.fresh(singular)

    @property
    def can_be_outlined(self) -> bool:
        """What `load` needs of one layer cannot be an argument of the call."""
        return not any(name in self.parameters for x in self.model.load for name in x.variables)

    def _stem(self, name: str) -> str:
        own = re.sub(rf"^{identifier(self.path)}_\d+_(?=[A-Za-z])", "", name)
        return re.sub(r"_\d+(?=_[a-z]|$)", "", own) if own == name else own

    def definition(self) -> list[Statement]:
        model, loader = self.model, self.names.fresh(f"load_{self.layer}")
        own = [
            n
            for n in self.columns
            if n in model.loaded or model.computes(n) or n in self.parameters
        ]
        shared = [name for name in self.columns if name not in own]
        scope = Names((*self.names.reserved, *shared, "index", self.layer))
        local = {name: scope.fresh(self._stem(name)) for name in own}
        freed = [local[name] for name in own if name in self.freed and name not in self.results]
        used_later = {local.get(name) for x in model.forward for name in x.variables}
        load = [
            Statement(("", f" = weights[{_name_code(names, self.first)}]"), x.variables)
            if names
            else x
            for x, names in zip(model.load, self.weights, strict=True)
        ]
        lines = Lines()
        with lines.block(f"def {loader}(index):"):
            write_statements(lines, [x.renamed(local) for x in load], set(freed) - used_later)
            lines.add(*[""] * bool(load))
            lines.add_wrapped(f"def {self.layer}(", [local[name] for name in self.parameters], "):")
            lines.depth += 1
            computed = [local[name] for name in own if model.computes(name)]
            write_statements(
                lines, [x.renamed(local) for x in model.forward], set(computed) & set(freed)
            )
            lines.add(f"return {', '.join(local[name] for name in self.results)}", "")
            lines.depth -= 1
            lines.add(f"return {self.layer}")
        count = f"range({f'{self.first}, ' * bool(self.first)}{self.first + len(self.turns)})"
        text = f"\n{lines}\n\n{self.layers} = [{loader}(index) for index in {count}]"
        return [Statement.of(text, shared)]

    def calls(self) -> tuple[list[Statement], dict[str, str]]:
        """With new names for the last layer's results, if the calls are a loop."""
        columns, last = self.columns, self.turns[-1].program.last
        sources = {columns[name][:-1]: name for name in self.results}
        carried = {
            p: sources.get(columns[p][1:]) for p in self.parameters if len(set(columns[p])) > 1
        }
        is_loop = len({*carried.values()} - {None}) == len(carried) and all(
            last[name] < (following if result in carried.values() else turn).end
            for result in self.results
            for name, (turn, following) in zip(
                columns[result], itertools.pairwise(self.turns), strict=False
            )
        )
        if not is_loop:
            return [self._call(turn) for turn in range(len(self.turns))], {}
        state = {name: self.names.fresh(self._stem(name)) for name in self.results}
        self.freed.update(new for name, new in state.items() if columns[name][-1] in self.freed)
        passed = {name: state[result] for name, result in carried.items() if result}
        arguments = [passed.get(name, name) for name in self.parameters]
        starts = [columns[name][0] for name in passed]
        texts = (
            f"{', '.join(passed.values())} = {', '.join(starts)}",
            f"for {self.layer} in {self.layers}:\n"
            f"    {', '.join(state.values())} = {self.layer}({', '.join(arguments)})",
        )
        known = {*state.values(), *arguments, *starts}
        renamed = {columns[name][-1]: new for name, new in state.items()}
        return [Statement.of(text, known) for text in texts], renamed

    def _call(self, turn: int) -> Statement:
        results, arguments = (
            [self.columns[x][turn] for x in xs] for xs in (self.results, self.parameters)
        )
        lines = Lines(depth=2)
        lines.add_wrapped(f"{', '.join(results)} = {self.layers}[{turn}](", arguments, ")")
        return Statement.of(textwrap.dedent(str(lines)), {*results, *arguments})


def _runs(program: _Program) -> Iterator[list[_Turn]]:
    taken: list[range] = []
    for repeat in repeats_in([statement.form for statement in program.forward]):
        for other in taken:  # Two stacks of layers may share some statements at their seam.
            if repeat.start in other:
                repeat = repeat._replace(start=other.stop)
            elif repeat.start < other.start < repeat.end:
                repeat = repeat._replace(end=other.start)
        if repeat.turns >= FEWEST_TURNS and (turns := _layers(program, repeat)):
            taken.append(range(turns[0].start, turns[-1].end))
            yield turns


def outline_layers(
    load: Lines, forward: Lines, inputs: Sequence[str], variables: set[str], names: Names
) -> None:
    """Rewrites the bodies of `load` and of `forward`, if layers repeat."""
    (loading, freed), (running, also) = (read_statements(x, variables) for x in (load, forward))
    program, freed = _Program(loading, running, inputs), freed | also
    runs = sorted(_runs(program), key=lambda turns: turns[0].start)
    outliners = [x for x in (_Outliner(turns, names, freed) for turns in runs) if x.can_be_outlined]
    if not outliners:
        return
    moved = {place for x in outliners for turn in x.turns for place in turn.load_places}
    loading = [statement for place, statement in enumerate(loading) if place not in moved]
    body: list[Statement] = []
    renamed: dict[str, str] = {}
    done = 0
    for outliner in outliners:
        loading += outliner.definition()
        calls, new_names = outliner.calls()
        body += (*running[done : outliner.turns[0].start], *calls)
        renamed, done = renamed | new_names, outliner.turns[-1].end
    body = [statement.renamed(renamed) for statement in (*body, *running[done:])]
    for lines, statements, own in (
        (load, loading, freed - program.last.keys()),
        (forward, body, freed),
    ):
        lines.lines.clear()
        write_statements(lines, statements, own)
