"""What a compilation did and did not do, at the model's source lines."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any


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


@dataclass(frozen=True)
class Report:
    target: str
    launches_before: int
    """Estimated from the IR, as is `launches_after`, which leaves out work done once at load."""
    launches_after: int
    remarks: tuple[Remark, ...]
    rewrites: tuple[Remark, ...]
    """One remark for each step that changed the program, in order."""
    _near_misses: Mapping[str, tuple[float, str]]

    def nearest_miss(self, rule: str) -> str | None:
        """Where the pattern came closest to a match that it did not make, and why it stopped."""
        return self._near_misses.get(rule, (0, None))[1]

    @property
    def applied(self) -> Mapping[str, int]:
        """How often each rule applied. A rule that never did counts 0."""
        return collections.Counter(remark.rule for remark in self.remarks if remark.applied)

    def to_json(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "launches_before": self.launches_before,
            "launches_after": self.launches_after,
            "applied": dict(self.applied),
            "remarks": list(map(asdict, self.remarks)),
            "rewrites": list(map(asdict, self.rewrites)),
            "near_misses": {rule: list(miss) for rule, miss in self._near_misses.items()},
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Report:
        return Report(
            data["target"],
            data["launches_before"],
            data["launches_after"],
            tuple(Remark(**remark) for remark in data["remarks"]),
            tuple(Remark(**remark) for remark in data["rewrites"]),
            {rule: (score, text) for rule, (score, text) in data["near_misses"].items()},
        )

    def __str__(self) -> str:
        lines = [
            f"target: {self.target}",
            f"launches: {self.launches_before} before, {self.launches_after} after (estimated)",
        ]
        applied = [f"  {rule}: {count}" for rule, count in self.applied.items()]
        refused = [f"  {line}" for line in summarise(r for r in self.remarks if not r.applied)]
        lossy = summarise(r for r in self.remarks if r.applied and "fast_math" in r.message)
        applied += (f"  {line}" for line in lossy)
        for title, entries in (("applied", applied), ("refused", refused)):
            lines += [f"{title}:", *entries] if entries else [f"{title}: nothing"]
        return "\n".join(lines)


def in_bytes(count: float) -> str:
    size, unit = float(count), "B"
    for larger in ("kB", "MB", "GB"):
        size, unit = (size / 1000, larger) if size >= 999.5 else (size, unit)
    return f"{size:.3g} {unit}"
