"""Timing and accuracy, as the benchmarks and the tests take them."""

import itertools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ascir.tools.timing import sample_interleaved


def converted(tree: Any, dtype: torch.dtype | None = None, device: str | None = None) -> Any:
    """The tree with its floating-point tensors in a dtype, and all its tensors on a device."""

    def convert(x: torch.Tensor) -> torch.Tensor:
        return x.to(device=device, dtype=dtype if x.is_floating_point() else None)

    return tree_map_only(torch.Tensor, convert, tree)


def relative_error(actual: object, golden: object) -> float:
    """The largest relative RMS error of any output; NaN counts as infinite."""
    pairs = zip(tree_leaves(actual), tree_leaves(golden), strict=True)
    wide = [(a.cpu().double(), g.cpu().double()) for a, g in pairs if torch.is_tensor(g)]
    errors = ((a - g).norm() / g.norm().clamp(min=1e-30) for a, g in wide)
    return max(error.nan_to_num(torch.inf).item() for error in errors)


def interleaved(
    calls: Mapping[str, Callable[[], object]], device: str = "cpu", seconds: float = 2.0
) -> dict[str, float]:
    """The median seconds of one call of each."""
    samples = sample_interleaved(calls, device, seconds)
    return {name: statistics.median(times) for name, times in samples.items()}


@torch.no_grad()
def peak_bytes(call: Callable[[], object], device: str = "cpu") -> int:
    """The most tensor memory that is held at once during a call, beyond what was held before."""
    if device != "cpu":
        accelerator = getattr(torch, device)
        accelerator.reset_peak_memory_stats()
        before = accelerator.memory_allocated()
        call()
        return accelerator.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0))
