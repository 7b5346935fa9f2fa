"""The IR after each pass, as edits of the text before it."""

from __future__ import annotations

import collections
import io
import itertools
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.printer import Printer

from ascir.dialects.kernel import KernelFuncOp

Edit = int | list[str]
"""A number of lines to keep, or to drop if it is negative, or the lines to insert."""

_Key = tuple[str, str, int]
_STATEMENT_INDENT = 4


class _StablePrinter(Printer):
    """A printer that keeps values' names, since new numbers would change every later line."""

    def __init__(self, stream: io.StringIO, history: History) -> None:
        super().__init__(stream)
        self._history = history
        self._in_kernel: dict[SSAValue, str] = {}

    def print_op(self, op: Operation) -> None:
        if isinstance(op, KernelFuncOp):
            made = (
                (*x.results, *(x.regions[0].block.args if x.regions else ())) for x in op.walk()
            )
            self._in_kernel = {x: str(n) for n, x in enumerate(itertools.chain(*made))}
        super().print_op(op)

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._in_kernel.get(value) or self._history.name_of(value)
        self.print_string(f"%{name}")
        return name


class History:
    def __init__(self) -> None:
        self._names: dict[SSAValue, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._operands: dict[Operation, tuple[SSAValue, ...]] = {}
        self._keys: list[_Key] = []

    def name_of(self, value: SSAValue) -> str:
        if value not in self._names:
            stem = value.name_hint or "value"
            count = self._counts[stem]
            self._counts[stem] += 1
            self._names[value] = f"{stem}_{count}" if count else stem
        return self._names[value]

    def advance(self, module: ModuleOp) -> list[Edit]:
        """Return the edits that turn the last text into the module's, or none if it is equal."""
        self._pass_names_on(module)
        stream = io.StringIO()
        _StablePrinter(stream, self).print_op(module)
        old, self._keys = self._keys, _keyed(stream.getvalue().split("\n"))
        return [] if old == self._keys else _edits(old, self._keys)

    def _pass_names_on(self, module: ModuleOp) -> None:
        """Give each new value the name of the erased one in whose place it is read."""
        before, self._operands = self._operands, {op: tuple(op.operands) for op in module.walk()}
        for op, operands in self._operands.items():
            for old, new in zip(before.get(op, ()), operands, strict=False):
                is_erased = isinstance(old, OpResult) and old.op.parent is None
                if is_erased and old in self._names and new not in self._names:
                    self._names[new] = self._names.pop(old)


def _keyed(lines: Sequence[str]) -> list[_Key]:
    """Make the lines distinct. One in a region belongs to the statement around it."""
    keys, owner = [], ""
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for line in lines:
        if line[_STATEMENT_INDENT:].startswith("%"):
            owner = line.partition(" = ")[0]
        elif len(line) - len(line.lstrip()) <= _STATEMENT_INDENT and line.strip()[:1] not in "^}":
            owner = ""
        seen[owner, line] += 1
        keys.append((line, owner, seen[owner, line]))
    return keys


def _edits(old: Sequence[_Key], new: Sequence[_Key]) -> list[Edit]:
    """Diff distinct lines in linear time. The diff is shortest where lines move down."""
    edits: list[Edit] = []
    ahead = {key: index for index, key in enumerate(old)}
    position, inserted = 0, list[str]()

    def reach(index: int) -> None:
        edits.extend(edit for edit in (position - index, inserted.copy()) if edit)
        inserted.clear()

    for key in new:
        if (index := ahead.get(key, -1)) < position:
            inserted.append(key[0])
            continue
        reach(index)
        position = index + 1
        if edits and isinstance(edits[-1], int) and edits[-1] > 0:
            edits[-1] += 1
        else:
            edits.append(1)
    reach(len(old))
    return edits
