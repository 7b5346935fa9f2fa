"""Shares a language model's one cache of keys, values and states among requests."""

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
    """Tensors of `[rows, heads, slots, ...]` that are all zeros outside their owner's part.

    A recurrent state has one slot, which every step writes.
    A mask does not hide a NaN in the values, so nothing may be left for a later request.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._tensors = tensors
        self.lock = threading.RLock()
        """Holding it across steps spares swaps. No caller's code may run meanwhile."""
        self._owner: Request | None = None
        self.direct = Request()
        """The request that stands for direct calls of the entries, outside `generate`."""

    @contextlib.contextmanager
    def step(self, request: Request, rows: int, slots: int, is_prompt: bool) -> Iterator[None]:
        """Give the cache to a request for one call, which writes within these rows and slots."""
        with self.lock:
            if self._owner is not request:
                self._swap_in(request)
            if is_prompt:
                self._clear(request, rows)
            request.rows, request.slots = max(request.rows, rows), max(request.slots, slots)
            yield

    def release(self, request: Request) -> None:
        with self.lock:
            if self._owner is request:
                self._clear(request, request.rows)
                self._owner = None

    def _parts(self, rows: int, slots: int) -> list[torch.Tensor]:
        return [tensor[:rows, :, :slots] for tensor in self._tensors] if rows and slots else []

    @torch.inference_mode(False)
    def _swap_in(self, request: Request) -> None:
        if (owner := self._owner) is not None:
            owner.swapped_out = [part.clone() for part in self._parts(owner.rows, owner.slots)]
            self._zero(owner.rows, owner.slots)
        self._owner = request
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
