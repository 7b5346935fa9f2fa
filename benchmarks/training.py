"""A training step: launches, memory and accuracy on `ascend910b`, and speed on `cpu`."""

import copy
import functools
import statistics
import sys
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ascir.tools.timing import cold_caches
from benchmarks.launches import count_launches
from benchmarks.measure import interleaved, relative_error
from benchmarks.tables import Table
from benchmarks.workloads.training import TRANSFORMERS, features, whole_ranker

_ROWS = 200


@dataclass
class Step:
    """Forward and backward, from the first output. No optimiser runs."""

    model: torch.nn.Module
    args: tuple
    kwargs: dict

    def to(self, dtype: torch.dtype) -> "Step":
        def convert(x: torch.Tensor) -> torch.Tensor:
            wanted = dtype if x.is_floating_point() else x.dtype
            return x.detach().to(wanted).requires_grad_(x.requires_grad)

        inputs = tree_map_only(torch.Tensor, convert, (self.args, self.kwargs))
        return Step(copy.deepcopy(self.model).to(dtype), *inputs)

    @functools.cached_property
    def leaves(self) -> list[torch.Tensor]:
        tensors = (*self.model.parameters(), *tree_leaves((self.args, self.kwargs)))
        return [x for x in tensors if torch.is_tensor(x) and x.requires_grad]

    @torch.enable_grad()
    def __call__(self, forward=None) -> list[torch.Tensor]:
        for leaf in self.leaves:
            leaf.grad = None
        torch.default_generator.manual_seed(0)
        forward = self.model if forward is None else forward
        output = tree_leaves(forward(*self.args, **self.kwargs))[0]
        output.backward(_tangent(output.shape, output.dtype))
        return [leaf.grad for leaf in self.leaves if leaf.grad is not None]


@functools.cache
def _tangent(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(dtype)


@dataclass(frozen=True)
class Simulated:
    eager_launches: int
    launches: int
    error_over_eager: float
    """Of all the gradients as one vector, against fp64."""
    programs: list


def _joined(gradients: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([x.flatten() for x in gradients])


def simulated(workload: tuple) -> Simulated:
    step, programs = Step(*workload).to(torch.bfloat16), []
    options = {"target": "ascend910b", "simulate": True, "on_compile": programs.append}
    torch._dynamo.reset()
    ours = functools.partial(step, torch.compile(step.model, backend="ascir", options=options))
    wide = _joined(step.to(torch.float64)())
    eagers, own = (relative_error(_joined(run()), wide) for run in (step, ours))
    counts = (count_launches(run).total() for run in (step, ours))
    return Simulated(*counts, own / eagers, programs)


def count_table() -> Table:
    saved = [f"Saved by {who}, kB" for who in ("eager", "ascir")]
    table = Table(
        "training-launches", ["Model", "Eager", "ascir", "Ratio", *saved, "Error over eager's"]
    )
    for name, make in {"ranker": whole_ranker, **TRANSFORMERS}.items():
        found = simulated(make())
        kept, counts = found.programs[0].report.saved, (found.eager_launches, found.launches)
        sizes = kept.eager_bytes // 1000, kept.bytes // 1000
        table.add(name, *counts, counts[1] / counts[0], *sizes, found.error_over_eager)
    return table


def _milliseconds(name: str, step: Step) -> list[float]:
    """Of eager, Inductor and ascir."""
    print(f"timing a training step of {name}", file=sys.stderr)
    torch._dynamo.reset()
    with cold_caches(inductor=True):
        compiled = {x: torch.compile(step.model, backend=x) for x in ("inductor", "ascir")}
        calls = {"eager": step} | {x: functools.partial(step, f) for x, f in compiled.items()}
        calls["inductor"]()  # It is not compared, since its dropout may draw other masks.
        error = relative_error(_joined(calls["ascir"]()), _joined(step()))
        assert error < 1e-5, f"the gradients of {name} are {error:.1e} off"
        return [1e3 * seconds for seconds in interleaved(calls, seconds=8).values()]


def speed_table() -> Table:
    times = [f"{who}, ms" for who in ("Eager", "Inductor", "ascir")]
    table = Table("training-steps", ["Model", *times, "Speed over eager", "Speed over Inductor"])

    def add(name: str, workload: tuple) -> None:
        eager, inductor, ours = _milliseconds(name, Step(*workload))
        table.add(name, eager, inductor, ours, eager / ours, inductor / ours)

    add(f"features, {_ROWS} rows", features(_ROWS))
    for batch, length in ((2, 32), (8, 128)):
        for name, make in TRANSFORMERS.items():
            add(f"{name}, {batch} x {length}", make(batch, length))
        speedups = (table.column(x)[-len(TRANSFORMERS) :] for x in table.headings[-2:])
        label = f"geometric mean, {batch} x {length}"
        table.add(label, "", "", "", *map(statistics.geometric_mean, speedups))
    return table
