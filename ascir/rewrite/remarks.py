"""What rules did and did not do, at the model's source lines."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Remark:
    rule: str
    applied: bool
    message: str
    location: str

    def __str__(self) -> str:
        verdict = "applied" if self.applied else "missed"
        detail = f": {self.message}" if self.message else ""
        return f"{self.location}: {verdict} {self.rule}{detail}"


def summarise(remarks: Iterable[Remark]) -> Iterator[str]:
    """A line for each distinct remark: a layer in a loop says the same thing many times."""
    for remark, count in collections.Counter(remarks).items():
        yield f"{remark} ({count} times)" if count > 1 else str(remark)
