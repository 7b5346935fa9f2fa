"""One more layer of each model at its published width: counts, and the estimated time."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import torch

import ascir
from benchmarks.dry_run import Call, dry_run, hollow
from benchmarks.tables import Table
from benchmarks.workloads.full_size import FULL_SIZE

# Read from the source of vllm-ascend, MindIE SD and cann-recipes-infer. None was run here.
_BY_HAND = {
    "qwen3": "11",
    "llama3": "14",
    "flux_double": "about 36",
    "flux_single": "about 16",
    "wan": "26 to 30",
}


@dataclass(frozen=True)
class Counts:
    launches: int
    host_calls: int
    moved: int
    device_us: float
    host_us: float

    @staticmethod
    def of(calls: list[Call], estimate) -> "Counts":
        launches, moved = sum(x.is_launch for x in calls), sum(x.moved for x in calls)
        return Counts(launches, len(calls), moved, estimate.device_us, estimate.host_us)

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))


def compiled_hollow(name: str, layers: int):
    """The compiled program, the model, and a function that dry-runs either."""
    model, args, kwargs = hollow(lambda: FULL_SIZE[name](layers))
    program = torch.export.export(model, args, kwargs)
    compiled = hollow(lambda: ascir.compile(program, "ascend910b", simulate=True))
    return compiled, model, lambda run: dry_run(lambda: run(*args, **kwargs))


def _counts(name: str, layers: int) -> tuple[Counts, Counts]:
    compiled, model, calls_of = compiled_hollow(name, layers)
    estimate = compiled.report.estimate
    return Counts.of(calls_of(model), estimate.eager), Counts.of(calls_of(compiled), estimate)


def layer_tables() -> Iterator[Table]:
    launches = ["Eager's launches", "By hand", "ascir's"]
    counts = Table("layers", ["Model", *launches, "Host calls", "Eager's MB", "ascir's MB"])
    times = Table(
        "layer-estimates",
        [
            "Model",
            "Eager's device, ms",
            "ascir's device, ms",
            "Eager's host, ms",
            "ascir's host, ms",
        ],
    )
    for name in FULL_SIZE:
        eager, ours = (b - a for a, b in zip(_counts(name, 2), _counts(name, 3), strict=True))
        moved = (round(x.moved / 1e6) for x in (eager, ours))
        counts.add(
            name, eager.launches, _BY_HAND.get(name, ""), ours.launches, ours.host_calls, *moved
        )
        spent = (eager.device_us, ours.device_us, eager.host_us, ours.host_us)
        times.add(name, *(us / 1000 for us in spent))
    yield from (counts, times)
