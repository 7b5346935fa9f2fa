"""`--verify-diagnostics`: holds errors and remarks against the input's `expected-*` comments.

The comments are MLIR's. xDSL's flag of this name only prints errors, so it cannot serve.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ascir.errors import AscirError, suggestion

_KINDS = ("error", "remark", "warning", "note")
_DIRECTIVE = re.compile(r"//.*?\bexpected-(\w+)(-re)?\s*(?=[@{]|$)(.*)")
_OPERANDS = re.compile(r"(?:@([+-]\d{1,9}|above|below|unknown))?\s*\{\{(.*)\}\}\s*")


@dataclass(frozen=True)
class Diagnostic:
    kind: str
    text: str
    """The message, which starts with its place if it has one."""

    def located_in(self, name: str) -> tuple[int | None, str]:
        """Return the line and the message, without the quote of the line that an error has."""
        text = self.text.partition("\n")[0]
        place = re.match(rf"{re.escape(name)}:(\d+)(?::\d+)?: ", text)
        return (int(place[1]), text[place.end() :]) if place else (None, text)


@dataclass(frozen=True)
class Expectation:
    kind: str
    written_at: int
    line: int | None
    """The line that it is about, or None for a diagnostic that has no place in this file."""
    text: str
    pattern: re.Pattern[str]


def read_expectations(text: str, name: str, line_offset: int = 0) -> list[Expectation]:
    lines = dict(enumerate(text.split("\n"), line_offset + 1))
    directives = {n: found for n, line in lines.items() if (found := _DIRECTIVE.search(line))}

    def line_meant(number: int, designator: str | None) -> int | None:
        if designator == "unknown":
            return None
        if designator not in ("above", "below"):
            return number + int(designator or 0)
        direction = 1 if designator == "below" else -1
        number += direction
        while number in directives and lines[number].lstrip().startswith("//"):
            number += direction
        return number

    expectations = []
    for number, directive in directives.items():
        kind, is_regex, rest = directive.groups()
        place = f"{name}:{number}: expected-{kind}"
        if kind not in _KINDS:
            if "{{" not in rest:
                continue  # Prose, such as "the expected-value".
            raise AscirError(f"{place} is no kind of diagnostic{suggestion(kind, _KINDS)}")
        if (operands := _OPERANDS.fullmatch(rest)) is None:
            raise AscirError(f"{place} takes {{{{text}}}}, after @below, @above or @+N if any")
        designator, wanted = operands.groups()
        try:
            pattern = re.compile(_with_regexes(wanted) if is_regex else re.escape(wanted))
        except re.error as error:
            raise AscirError(f"{place}-re has a bad regular expression: {error}") from None
        line = line_meant(number, designator)
        expectations.append(Expectation(kind, number, line, wanted, pattern))
    return expectations


def _with_regexes(text: str) -> str:
    """Escape the text, except for the regular expressions in further double braces."""
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text)
    return "".join(f"(?:{part})" if n % 2 else re.escape(part) for n, part in enumerate(parts))


def mismatches(
    expectations: Iterable[Expectation],
    diagnostics: Iterable[Diagnostic],
    name: str,
    only_expected: bool = False,
) -> Iterator[str]:
    """Yield a message for each unexpected diagnostic, and each expectation that none meets."""
    was_met = dict.fromkeys(expectations, False)
    unexpected = []
    for diagnostic in diagnostics:
        line, message = diagnostic.located_in(name)
        wanted = (x for x in was_met if (x.kind, x.line) == (diagnostic.kind, line))
        if fitting := [x for x in wanted if x.pattern.search(message)]:
            was_met[min(fitting, key=was_met.__getitem__)] = True  # It meets only one.
        elif not only_expected:
            place = name if line is None else f"{name}:{line}"
            unexpected.append(f"{place}: unexpected {diagnostic.kind}: {message}")
    yield from dict.fromkeys(unexpected)
    for x in (x for x, is_met in was_met.items() if not is_met):
        yield f'{name}:{x.written_at}: expected {x.kind} "{x.text}" was not produced'
