"""What compiling gives, and all that running needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ascir.checkpoints.tokenizers import Tokenizer
from ascir.report import Report
from ascir.runtime.calling import Signature
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.devices import Machine
from ascir.runtime.weights import Weights

MODEL_PREFIX = "model."
"""What a language model's weights have before transformers' names. Its cache lacks it."""


@dataclass(frozen=True)
class CompiledModule:
    """The emitted source and its facts, which follow from the IR alone."""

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
    def from_json(source: str, facts: Mapping[str, Any]) -> CompiledModule:
        capture = CaptureFacts(**{key: tuples(v) for key, v in facts["capture"].items()})
        return CompiledModule(
            source, Report.from_json(facts["report"]), capture, tuples(facts.get("joined", []))
        )


@dataclass(frozen=True)
class Artifact:
    compiled: CompiledModule
    machine: Machine
    signature: Signature
    weights: Weights
    without_kernels: Callable[[], CompiledModule] | None = None
    """The same program for a host that cannot build kernels, and for inputs that overlap a cache.
    It is compiled only when asked for."""

    @property
    def source(self) -> str:
        return self.compiled.source

    @property
    def report(self) -> Report:
        return self.compiled.report

    @property
    def joined(self) -> Sequence[tuple[tuple[str, ...], int]]:
        return self.compiled.joined


@dataclass(frozen=True)
class Decoding:
    """What `generate` must know of a language model whose entries are `prefill` and `decode`."""

    max_batch: int
    max_length: int
    vocabulary: int
    settings: str
    """The model's `generation_config`, as JSON."""
    restarts: tuple[int, ...] = ()
    """The lengths at which the model drops its cache and reads the whole text again."""


@dataclass(frozen=True)
class Entries:
    """Programs by name, which have one `Weights`."""

    programs: Mapping[str, Artifact]
    decoding: Decoding | None = None
    tokenizer: Tokenizer = field(default_factory=Tokenizer)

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
        """The last entry has the first say, since a decoding step is the one that runs most."""
        return [x for entry in [*self.programs.values()][::-1] for x in entry.joined]

    def with_weights(self, weights: Weights) -> Entries:
        programs = {name: replace(entry, weights=weights) for name, entry in self.programs.items()}
        return replace(self, programs=programs)


def tuples(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    return tuple(map(tuples, value)) if isinstance(value, list) else value
