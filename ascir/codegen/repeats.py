"""Finds the runs in which a sequence repeats itself, as a model's layers do."""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

FEWEST_TURNS = 3
_SHORTEST_PERIOD = 4
_PERIODS_TRIED = 12
_OCCURRENCES_AHEAD = 4


class Repeat(NamedTuple):
    """From `start` to `end`, each item equals the one that is `period` before it, if any is."""

    start: int
    end: int
    period: int

    @property
    def turns(self) -> int:
        return (self.end - self.start) // self.period


def repeats_in(items: Sequence[Hashable]) -> list[Repeat]:
    """Those that would save the most come first. They may overlap."""
    places = collections.defaultdict(list)
    for place, item in enumerate(items):
        places[item].append(place)
    votes = collections.Counter(
        later - earlier
        for found in places.values()
        for skip in range(1, _OCCURRENCES_AHEAD + 1)
        for earlier, later in zip(found, found[skip:], strict=False)
        if later - earlier >= _SHORTEST_PERIOD
    )
    runs = (run for period, _ in votes.most_common(_PERIODS_TRIED) for run in _runs(items, period))
    return sorted(runs, key=lambda run: (-(run.turns - 1) * run.period, run.period))


def _runs(items: Sequence[Hashable], period: int) -> Iterator[Repeat]:
    start = 0
    for is_equal, run in itertools.groupby(
        a == b for a, b in zip(items, items[period:], strict=False)
    ):
        end = start + sum(1 for _ in run)
        if is_equal and (repeat := Repeat(start, end + period, period)).turns >= FEWEST_TURNS:
            yield repeat
        start = end
