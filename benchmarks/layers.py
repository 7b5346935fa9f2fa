"""One more layer of each model at its published width: counts, and the estimated time."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from unittest import mock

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
    weight_bytes: int
    largest: int
    """Of the tensors that a call makes, in bytes."""

    @staticmethod
    def of(calls: list[Call], estimate) -> "Counts":
        launches, moved = sum(x.is_launch for x in calls), sum(x.moved for x in calls)
        spent = estimate.device_us, estimate.host_us, estimate.weight_bytes
        return Counts(launches, len(calls), moved, *spent, max(x.made for x in calls))

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))


def compiled_hollow(build: Callable, layers: int):
    """The compiled program, the model, and a function that dry-runs either."""
    model, args, kwargs = hollow(lambda: build(layers))
    program = torch.export.export(model, args, kwargs)
    # The counts are for torch_npu 2.10.0 and later. 2.9.0 needs a cast after some experts' routing.
    with mock.patch("ascir.runtime.loader.held_to_the_oldest", lambda torch_npu: torch_npu):
        compiled = hollow(lambda: ascir.compile(program, "ascend910b", simulate=True))
    return compiled, model, lambda run: dry_run(lambda: run(*args, **kwargs))


def counted(build: Callable, layers: int) -> tuple[Counts, Counts]:
    """Of eager, and of the compiled program."""
    compiled, model, calls_of = compiled_hollow(build, layers)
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
    for name, build in FULL_SIZE.items():
        eager, ours = (b - a for a, b in zip(counted(build, 2), counted(build, 3), strict=True))
        moved = (round(x.moved / 1e6) for x in (eager, ours))
        counts.add(
            name, eager.launches, _BY_HAND.get(name, ""), ours.launches, ours.host_calls, *moved
        )
        spent = (eager.device_us, ours.device_us, eager.host_us, ours.host_us)
        times.add(name, *(us / 1000 for us in spent))
    yield from (counts, times)
