"""What compiling gives, and all that running needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ascir.report import Report
from ascir.runtime.calling import Signature
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.devices import Machine
from ascir.runtime.weights import Weights


@dataclass(frozen=True)
class Translation:
    """The part that follows from the IR alone."""

    source: str
    report: Report
    capture: CaptureFacts
    joined: tuple[tuple[tuple[str, ...], int], ...] = ()
    """The weights that `load` concatenates, and along which axis."""

    @property
    def has_kernels(self) -> bool:
        return "\nimport triton\n" in self.source or "\nlibrary = load_c_library(" in self.source

    def facts_to_json(self) -> dict[str, Any]:
        return {
            "capture": asdict(self.capture),
            "report": self.report.to_json(),
            "joined": self.joined,
        }

    @staticmethod
    def from_json(source: str, facts: Mapping[str, Any]) -> Translation:
        capture = CaptureFacts(**{key: tuples(v) for key, v in facts["capture"].items()})
        return Translation(
            source, Report.from_json(facts["report"]), capture, tuples(facts.get("joined", []))
        )


@dataclass(frozen=True)
class Artifact:
    translation: Translation
    machine: Machine
    signature: Signature
    weights: Weights
    without_kernels: Callable[[], Translation] | None = None
    """The same program for a host that cannot build kernels, and for inputs that overlap a cache.
    It is compiled only when asked for."""

    @property
    def source(self) -> str:
        return self.translation.source

    @property
    def report(self) -> Report:
        return self.translation.report


def tuples(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    return tuple(map(tuples, value)) if isinstance(value, list) else value
