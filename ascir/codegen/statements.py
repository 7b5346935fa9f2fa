"""Printed statements, with the variables that each mentions."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ascir.codegen.source import Lines

STRING = r"""f?"(?:[^"\\\n]|\\.)*"|f?'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"{STRING}|(?<![\w.])([A-Za-z]\w*)\b(?!=[^=])")
_WRAPPED = re.compile(r"([(\[])\n +|,\n *([)\]])|,\n +")
_WRAPPED_CALL = re.compile(r"([\w(][^\n]*[\w\]]\()\n +((?:[^\n]*,\n +)*[^\n]*),\n(\)[^\n]*)")
_WRAPPED_TARGETS = re.compile(r"\A\(\n +([^\n]{1,60}, \w+),\n\) = ")
_CONTINUES = (" ", ")", "]", "else:")


@dataclass(frozen=True)
class Statement:
    """`pieces` are the text around the variables, so there is one more of them."""

    pieces: tuple[str, ...]
    variables: tuple[str, ...]

    @staticmethod
    def of(text: str, variables: Collection[str]) -> Statement:
        found = [match for match in _TOKEN.finditer(text) if match[1] in variables]
        edges = [0, *(edge for match in found for edge in match.span()), len(text)]
        pieces = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return Statement(tuple(pieces), tuple(match[1] for match in found))

    @cached_property
    def form(self) -> str:
        """Equal for statements that differ only in their variables, and so in their line breaks."""
        return _WRAPPED.sub(lambda m: m[1] or m[2] or ", ", "@".join(self.pieces))

    def renamed(self, names: Mapping[str, str]) -> Statement:
        return Statement(self.pieces, tuple(names.get(name, name) for name in self.variables))

    def __str__(self) -> str:
        return "".join(map("".join, zip(self.pieces, (*self.variables, ""), strict=True)))


def read_statements(lines: Lines, variables: Collection[str]) -> tuple[list[Statement], set[str]]:
    """Those at the outermost level, and apart from them the variables that a `del` there frees."""
    texts: list[list[str]] = []
    for line in (line[4 * lines.depth :] for line in lines.lines):
        if line.startswith(_CONTINUES):
            texts[-1].append(line)
        else:
            texts.append([line])
    freed = {
        name for text in texts if text[0].startswith("del ") for name in text[0][4:].split(", ")
    }
    kept = ("\n".join(text) for text in texts if not text[0].startswith("del "))
    return [Statement.of(text, variables) for text in kept], freed


def write_statements(lines: Lines, statements: Sequence[Statement], freed: Iterable[str]) -> None:
    """Each of the freed variables is deleted after its last mention."""
    last = {name: place for place, x in enumerate(statements) for name in x.variables}
    endings: dict[int, list[str]] = {}
    for name in filter(set(freed).__contains__, last):
        endings.setdefault(last[name], []).append(name)
    for place, statement in enumerate(statements):
        text = _WRAPPED_TARGETS.sub(r"(\1) = ", str(statement))
        if call := _WRAPPED_CALL.fullmatch(text):  # Its variables may have shorter names now.
            lines.add_wrapped(call[1], re.split(r",\n +", call[2]), call[3])
        else:
            lines.add(*text.split("\n"))
        if place in endings and not statement.pieces[0].startswith("return"):
            lines.add_deletion(endings[place])
