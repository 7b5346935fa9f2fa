"""What a compilation did."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass

from ascir.rewrite.remarks import Remark, summarise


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
