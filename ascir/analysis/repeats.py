"""Finds what repeats in a model: runs of operations, and the numbers in its weights' names."""

import collections
import itertools
import operator
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

MIN_COUNT = 3
_MIN_PERIOD = 4
_PERIODS_TRIED = 12
_OCCURRENCES_AHEAD = 4
_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,5})(?![0-9])")


class Repeat(NamedTuple):
    """A range in which each item equals the one that is `period` before it, if there is one."""

    start: int
    end: int
    period: int

    @property
    def periods(self) -> int:
        return (self.end - self.start) // self.period


def repeats_in(items: Sequence[Hashable]) -> list[Repeat]:
    """Return the repeats, which may overlap, with those that cover the most items first."""
    places = collections.defaultdict(list)
    for place, item in enumerate(items):
        places[item].append(place)
    votes = collections.Counter(
        later - earlier
        for found in places.values()
        for skip in range(1, _OCCURRENCES_AHEAD + 1)
        for earlier, later in zip(found, found[skip:], strict=False)
        if later - earlier >= _MIN_PERIOD
    )
    runs = (run for period, _ in votes.most_common(_PERIODS_TRIED) for run in _runs(items, period))
    return sorted(runs, key=lambda run: (-(run.periods - 1) * run.period, run.period))


def _runs(items: Sequence[Hashable], period: int) -> Iterator[Repeat]:
    start = 0
    for is_equal, run in itertools.groupby(map(operator.eq, items, items[period:])):
        end = start + len(list(run))
        if is_equal and (repeat := Repeat(start, end + period, period)).periods >= MIN_COUNT:
            yield repeat
        start = end


class Numbering(NamedTuple):
    """Names that count up from `first`, between a fixed `head` and `tail`."""

    head: str
    first: int
    tail: str


def numbering_of(names: Sequence[str]) -> Numbering | None:
    """Return the numbering that all of the names follow, or all but one."""
    votes = collections.Counter(
        Numbering(name[: number.start()], int(number[0]) - place, name[number.end() :])
        for place, name in enumerate(names)
        for number in _NUMBER.finditer(name)
    )
    return next((found for found, count in votes.items() if count >= len(names) - 1), None)


def common_numbering(columns: Sequence[Sequence[str]]) -> Numbering:
    """Return the head and first number that most of the lists of names have, with no tail."""
    found = filter(None, map(numbering_of, columns))
    votes = collections.Counter(numbering._replace(tail="") for numbering in found)
    return max(votes, key=votes.__getitem__, default=Numbering("", 0, ""))
