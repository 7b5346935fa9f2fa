"""Times calls against each other, for `ascir bench` and the benchmarks."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from unittest import mock

import torch

_LEAST_ROUNDS = 7
_SAMPLE_SECONDS = 0.01


def timed(call: Callable[[], object], device: str = "cpu", repeats: int = 1) -> float:
    """Return the seconds of one call, until the device has finished it."""
    finish = (lambda: None) if device == "cpu" else getattr(torch, device).synchronize
    finish()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    finish()
    return (time.perf_counter() - start) / repeats


def sample_interleaved(
    calls: Mapping[str, Callable[[], object]], device: str, seconds: float
) -> dict[str, list[float]]:
    """Return each call's seconds in each round. They alternate, so drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    with torch.no_grad():
        for call in calls.values():
            timed(call, device, 3)
        repeats = {n: max(1, int(_SAMPLE_SECONDS / timed(c, device, 3))) for n, c in calls.items()}
        deadline, rounds = time.perf_counter() + seconds, 0
        while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
            for name, call in calls.items():
                samples[name].append(timed(call, device, repeats[name]))
            rounds += 1
    return samples


@contextlib.contextmanager
def cold_caches(*, inductor: bool) -> Iterator[None]:
    """Use empty caches, so that a compile time does not depend on what ran before."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ascir-"))
        folders = {"ASCIR_CACHE_DIR": folder, "TRITON_CACHE_DIR": os.path.join(folder, "triton")}
        stack.enter_context(mock.patch.dict(os.environ, folders))
        if inductor:
            from ascir.torch_internals.dynamo import fresh_inductor_cache

            torch.compiler.reset()
            stack.enter_context(fresh_inductor_cache())
        yield
