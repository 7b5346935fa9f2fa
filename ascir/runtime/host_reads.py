"""Reads on the host, in one wait per step, the indices to check and the lengths in use.

A graph cannot wait. Where ascir replays it, the indices are read after each replay. Where the
caller does, ascir is not called again, so the graph gets an assertion that stops the device.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator, Sequence

import torch

from ascir.runtime.c_library import LookupOutOfRange

Runs = Sequence[tuple[int, int, int]]
"""The count, lowest value and limit of each run of indices. If `lowest > limit`, it holds flags."""


class DeferredChecks:
    """The indices and flags that one graph leaves on the device, to be checked after a replay."""

    def __init__(self) -> None:
        self._parts: list[torch.Tensor] = []
        self._runs: list[tuple[int, int, int]] = []

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect the checks. Enter this inside the capture, which must record their joining."""
        token = _deferred.set(self)
        try:
            yield
        finally:
            _deferred.reset(token)
        if len(self._parts) > 1:
            self._parts = [torch.cat(self._parts)]

    def add(self, numbers: torch.Tensor, runs: Runs) -> None:
        self._parts.append(numbers.clone())  # It may be an input that the step goes on to write.
        self._runs += runs

    def check(self) -> None:
        if self._parts:
            _check_on_host(iter(self._parts[0].tolist()), self._runs)


_deferred = contextvars.ContextVar[DeferredChecks | None]("deferred", default=None)


def is_capturing(device: torch.device) -> bool:
    return device.type != "cpu" and getattr(torch, device.type).is_current_stream_capturing()


def checked_index(
    index: torch.Tensor, lowest: int, limit: int, dtype: torch.dtype, skips: bool = False
) -> torch.Tensor:
    """Implement `npu.checked_index`."""
    inside = index.remainder(limit) if lowest else index.clamp(0, limit - 1)
    if skips and is_capturing(index.device):  # Otherwise a bad index has raised already.
        inside = inside.masked_fill(_is_outside(index, lowest, limit), -1)
    return inside.to(dtype).contiguous()


def read_on_host(
    numbers: torch.Tensor, indices: Runs, lengths: Sequence[tuple[int, int]], longest: bool = False
) -> list[list[int]] | list[int]:
    """Implement `npu.read_on_host`."""
    if is_capturing(numbers.device):
        if total := sum(count for count, _, _ in indices):
            deferred = _deferred.get()
            (deferred.add if deferred else _assert_on_device)(numbers[:total], indices)
        found = [[capacity] * count for count, capacity in lengths]
    else:
        _check_on_host(remaining := iter(numbers.tolist()), indices)
        found = [[last + 1 for last in itertools.islice(remaining, count)] for count, _ in lengths]
    return [max(run, default=1) for run in found] if longest else found


def _check_on_host(numbers: Iterator[int], runs: Runs) -> None:
    for count, lowest, limit in runs:
        run = list(itertools.islice(numbers, count))
        if lowest > limit:
            if any(run):
                raise LookupOutOfRange("an id or an offset is out of range for its table")
        elif run:
            for index in (min(run), max(run)):
                if not lowest <= index < limit:
                    raise LookupOutOfRange(
                        f"index {index} is out of range for an axis of size {limit}"
                    )


def _is_outside(index: torch.Tensor, lowest: int, limit: int) -> torch.Tensor:
    return index != (0 if lowest > limit else index.clamp(lowest, limit - 1))


def _assert_on_device(numbers: torch.Tensor, runs: Runs) -> None:
    """Gather out of range if an index is bad. Ascend's gather then asserts, as CUDA's does."""
    parts = zip(numbers.split([count for count, _, _ in runs]), runs, strict=True)
    is_bad = torch.cat([_is_outside(part, lowest, limit) for part, (_, lowest, limit) in parts])
    # Past the end of more than one row, so that no kernel can do without the index.
    torch.empty(2, dtype=torch.float32, device=numbers.device).index_select(0, is_bad * 2)
