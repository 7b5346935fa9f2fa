"""Reports what a compilation did and did not do, at the model's source lines."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ascir.utils.paths import shorten_place

_FIGURE = re.compile(r"\d[\d.]* (?:us|[kMG]?B|launch(?:es)?)\b")
_PLACES = 2
_LINES = 5


@dataclass(frozen=True)
class Remark:
    """One decision of a rule, with its `rule`, `applied`, `message` and source `location`."""

    rule: str
    applied: bool
    message: str
    location: str

    @property
    def text(self) -> str:
        verdict = "applied" if self.applied else "missed"
        detail = f": {self.message}" if self.message else ""
        return f"{verdict} {self.rule}{detail}"

    def __str__(self) -> str:
        return f"{shorten_place(self.location)}: {self.text}"


def summarise(remarks: Iterable[Remark], *, by_location: bool = False) -> Iterator[str]:
    """Yield one line for each distinct remark, since layers repeat theirs with other figures.

    With `by_location`, each source line is listed apart, and so is each rewrite's own figure.
    """
    groups = collections.defaultdict(list)
    for remark in remarks:
        gist = remark.text if by_location and remark.applied else _FIGURE.sub("", remark.text)
        groups[remark.location if by_location else None, gist].append(remark)
    for first, *others in groups.values():
        places = dict.fromkeys(r.location for r in others if r.location != first.location)
        named = [os.path.basename(place) for place in list(places)[:_PLACES]]
        if len(places) > _PLACES:
            named.append(f"{len(places) - _PLACES} more")
        elsewhere = f"; also at {', '.join(named)}" if named else ""
        yield f"{first} ({len(others) + 1} times{elsewhere})" if others else str(first)


@dataclass(frozen=True)
class Estimate:
    """The cost model's estimate for one call. Nothing in it was measured."""

    device_us: float
    """The device's time, in microseconds."""
    host_us: float
    """The host's time. It overlaps the device's, so a call takes about the larger of the two."""
    weight_bytes: int
    """The size of the weights, and of the tensors that are derived from them at load."""
    peak_bytes: int
    """`weight_bytes` plus the peak size of the live inputs, temporaries and outputs."""
    by_line: tuple[tuple[str, float], ...] = ()
    """Pairs of a source line and its device time, the longest first. A fused launch's time is
    divided among its lines, in proportion to what their operations would take apart."""
    sizes: tuple[tuple[str, int], ...] = ()
    """The value that was assumed for each symbolic size."""
    eager: Estimate | None = None
    """The same estimate for the exported program, run one operator at a time."""

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Estimate:
        pairs: dict[str, Any] = {k: tuple(map(tuple, data[k])) for k in ("by_line", "sizes")}
        eager = data["eager"] and Estimate.from_json(data["eager"])
        return Estimate(**{**data, **pairs, "eager": eager})

    @property
    def title(self) -> str:
        at = ", ".join(f"{name} = {value}" for name, value in self.sizes)
        return f"estimate, not a measurement, at {at}" if at else "estimate, not a measurement"

    def figures(self) -> Iterator[tuple[str, str]]:
        for label, field, text in (
            ("device", "device_us", in_time),
            ("host", "host_us", in_time),
            ("weights", "weight_bytes", in_bytes),
            ("peak memory", "peak_bytes", in_bytes),
        ):
            beside = f" (eager {text(getattr(self.eager, field))})" if self.eager else ""
            yield label, text(getattr(self, field)) + beside

    def lines(self) -> Iterator[str]:
        yield f"{self.title}:"
        yield from (f"  {label}: {figure}" for label, figure in self.figures())
        for place, time in self.by_line[:_LINES]:
            yield f"  {time / self.device_us:4.0%} of the device's time at {shorten_place(place)}"


@dataclass(frozen=True)
class Saved:
    """The memory that a training step saves for its backward, at the first call's sizes."""

    bytes: int
    """The bytes that the step saves, not counting inputs and parameters."""
    eager_bytes: int
    """The bytes that eager saves, counted in the same way."""
    held_input_bytes: int
    """The bytes of inputs that eager frees, but the step keeps in case it must rerun in eager."""

    def __str__(self) -> str:
        text = f"saved for backward: {in_bytes(self.bytes)} (eager {in_bytes(self.eager_bytes)})"
        held = self.held_input_bytes
        return f"{text}, and {in_bytes(held)} of inputs" if held else text


@dataclass(frozen=True)
class Report:
    """A record of what a compilation did and did not do. Print it for a summary."""

    target: str
    launches_before: int
    """The number of launches before fusion, estimated from the IR."""
    launches_after: int
    """The number of launches after fusion, not counting work that runs once at load."""
    remarks: tuple[Remark, ...]
    """A `Remark` for each rewrite that was applied or missed."""
    rewrites: tuple[Remark, ...]
    """A `Remark` for each rewrite that changed the program, in order."""
    _near_misses: Mapping[str, tuple[float, str]]
    estimate: Estimate | None = None
    """The `Estimate` of time and memory. It is None for an artifact of format 1."""
    saved: Saved | None = None
    """The `Saved` memory, for the forward of a training step. Otherwise it is None."""

    def nearest_miss(self, rule: str) -> str | None:
        """Return where a pattern came closest to matching, and why it stopped."""
        return shorten_place(self._near_misses[rule][1]) if rule in self._near_misses else None

    @property
    def applied(self) -> Mapping[str, int]:
        """The number of times that each rule applied."""
        return collections.Counter(remark.rule for remark in self.remarks if remark.applied)

    def to_json(self) -> dict[str, Any]:
        """Return the report as plain data."""
        return {
            "target": self.target,
            "launches_before": self.launches_before,
            "launches_after": self.launches_after,
            "applied": dict(self.applied),
            "remarks": list(map(asdict, self.remarks)),
            "rewrites": list(map(asdict, self.rewrites)),
            "near_misses": {rule: list(miss) for rule, miss in self._near_misses.items()},
            "estimate": self.estimate and asdict(self.estimate),
            **({"saved": asdict(self.saved)} if self.saved else {}),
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
            Estimate.from_json(data["estimate"]) if data.get("estimate") else None,
            Saved(**data["saved"]) if "saved" in data else None,
        )

    def __str__(self) -> str:
        lines = [
            f"target: {self.target}",
            f"launches: {self.launches_before} before, {self.launches_after} after (estimated)",
            *(self.estimate.lines() if self.estimate else ()),
            *([str(self.saved)] if self.saved else ()),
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


def in_time(us: float) -> str:
    return f"{us:.0f} us" if us < 999.5 else f"{us / 1000:,.{2 if us < 1e4 else 1}f} ms"
