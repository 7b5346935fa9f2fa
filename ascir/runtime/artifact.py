"""Defines artifacts, which are the result of compiling and hold all that running needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ascir.checkpoints.tokenizers import ModelFiles
from ascir.report import Report
from ascir.runtime.calling import Signature
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.decoding import Decoding
from ascir.runtime.devices import Machine
from ascir.runtime.encoding import Encoding
from ascir.runtime.repacking import NzWeight
from ascir.runtime.sharding import Sharding
from ascir.runtime.weights import Weights

MODEL_PREFIX = "model."
"""The prefix of transformers' names among a language model's weights. Its cache has none."""


@dataclass(frozen=True)
class CompiledModule:
    """The emitted source and its facts, which follow from the IR alone."""

    source: str
    report: Report
    capture: CaptureFacts
    joined: tuple[tuple[tuple[str, ...], int], ...]
    """The groups of weights that `load` concatenates, each with its axis."""
    vendor_calls: tuple[str, ...]
    """The names of the functions of `torch_npu` that the source calls."""
    kernel_language: str | None
    """The language of the generated kernels, `triton` or `c`. It is None if there are none."""
    fused_all_reduces: Mapping[str, Sequence[int]]
    """The positions of the fused ones among each process group's all-reduces."""
    nz_weights: tuple[NzWeight, ...] = ()
    """The weights that the source reads only in NZ."""
    plain_int8: tuple[str, ...] = ()
    """The names of the other weights of int8 that it reads."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"report": self.report.to_json(), "capture": asdict(self.capture)}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> CompiledModule:
        report, capture = Report.from_json(data["report"]), CaptureFacts(**tuples(data["capture"]))
        joined, calls = tuples(data["joined"]), tuples(data["vendor_calls"])
        language, fused = data["kernel_language"], data["fused_all_reduces"]
        nz = tuple(NzWeight(*x) for x in tuples(data["nz_weights"])), tuples(data["plain_int8"])
        return CompiledModule(data["source"], report, capture, joined, calls, language, fused, *nz)


@dataclass(frozen=True)
class Artifact:
    compiled: CompiledModule
    machine: Machine
    signature: Signature
    weights: Weights
    without_kernels: Callable[[], CompiledModule] | None = None
    """A function that compiles the program without kernels, for a host that cannot build them and
    for inputs that overlap a cache."""

    @property
    def source(self) -> str:
        return self.compiled.source

    @property
    def report(self) -> Report:
        return self.compiled.report


@dataclass(frozen=True)
class Entries:
    """Named programs over one `Weights`. A program without entries is one whose name is empty."""

    programs: Mapping[str, Artifact]
    decoding: Decoding | None = None
    tokenizer: ModelFiles = field(default_factory=ModelFiles)
    encoding: Encoding | None = None
    sharding: Sharding | None = None

    @property
    def last(self) -> Artifact:
        return list(self.programs.values())[-1]

    @property
    def weights(self) -> Weights:
        return self.last.weights

    @property
    def machine(self) -> Machine:
        machines = (entry.machine for entry in self.programs.values())
        return max(machines, key=lambda machine: machine.needs_newer_torch_npu)

    @property
    def joined(self) -> list[tuple[tuple[str, ...], int]]:
        """The groups of all entries, last entry first, since a decoding step runs most often."""
        return [x for entry in [*self.programs.values()][::-1] for x in entry.compiled.joined]

    @property
    def written_weights(self) -> Collection[str]:
        return {name for x in self.programs.values() for name in x.compiled.capture.written_weights}

    def with_weights(self, weights: Weights) -> Entries:
        programs = {name: replace(entry, weights=weights) for name, entry in self.programs.items()}
        return replace(self, programs=programs)


def tuples(value: Any) -> Any:
    """Return JSON data with its lists turned back into tuples."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list) else value
