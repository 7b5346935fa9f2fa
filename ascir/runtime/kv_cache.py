"""A language model's one cache of keys and values, which requests take turns in."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from ascir.torch_internals.operators import foreach_copy_, foreach_zero_


@dataclass(eq=False)
class Request:
    """The part of the cache that one batch of sequences has written."""

    rows: int = 0
    slots: int = 0
    swapped_out: list[torch.Tensor] | None = None


class KeyValueCache:
    """Each tensor is `[rows, heads, slots, depth]`, and all zeros outside its holder's part.

    A mask does not hide a NaN in the values, so nothing may be left for a later request.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors, self._lock = tensors, threading.RLock()
        self._holder: Request | None = None
        self.direct = Request()
        """That of calls to the entries, outside `generate`."""

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other threads waiting, which spares swaps. No caller's code may run meanwhile."""
        with self._lock:
            yield

    @contextlib.contextmanager
    def step(self, request: Request, rows: int, slots: int, is_prompt: bool) -> Iterator[None]:
        """For one call, which writes within so many rows and slots."""
        with self._lock:
            if self._holder is not request:
                self._hand_over(request)
            if is_prompt:
                self._clear(request, rows)
            request.rows, request.slots = max(request.rows, rows), max(request.slots, slots)
            yield

    def release(self, request: Request) -> None:
        with self._lock:
            if self._holder is request:
                self._clear(request, request.rows)
                self._holder = None

    def _parts(self, rows: int, slots: int) -> list[torch.Tensor]:
        return [tensor[:rows, :, :slots] for tensor in self._tensors] if rows and slots else []

    @torch.inference_mode(False)
    def _hand_over(self, request: Request) -> None:
        if (holder := self._holder) is not None:
            holder.swapped_out = [part.clone() for part in self._parts(holder.rows, holder.slots)]
            self._zero(holder.rows, holder.slots)
        self._holder = request
        if request.swapped_out:
            foreach_copy_(self._parts(request.rows, request.slots), request.swapped_out)
        request.swapped_out = None

    def _clear(self, request: Request, rows: int) -> None:
        self._zero(min(rows, request.rows), request.slots)
        if rows >= request.rows:
            request.rows = request.slots = 0

    def _zero(self, rows: int, slots: int) -> None:
        if parts := self._parts(rows, slots):
            foreach_zero_(parts)
