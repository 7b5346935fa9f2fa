"""Tells whether tensors on the CPU have been written, in any way.

torch's version counter misses writes through `.data`, by fused optimisers and in inference mode, so
this compares checksums of the memory. To spare most of them it marks a storage copy-on-write, with
no second owner: torch then drops the mark, at no cost, before it hands out a writable pointer.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
import time
import weakref
from collections.abc import Iterable

import torch
from xxhash import xxh3_128_intdigest

from ascir.hosts import LARGE_WEIGHT_BYTES
from ascir.runtime.memory import storage_key
from ascir.torch_internals.dispatch import DisableTorchDispatch
from ascir.torch_internals.storage import is_copy_on_write, lazy_clone, storage_address

_SETTLING_SECONDS = 2.0
"""The time that a storage must stay unchanged, if a thread may have had its pointer unmarked."""
_marking = threading.RLock()


def _memory(tensor: torch.Tensor) -> memoryview:
    """Return a view of the whole storage, which is valid as long as that does not move."""
    array = ctypes.c_char * tensor.untyped_storage().nbytes()
    return memoryview(array.from_address(storage_address(tensor)))


def _mark(tensor: torch.Tensor) -> bool:
    try:
        with DisableTorchDispatch():  # It is no operator of the program.
            lazy_clone(tensor)
    except RuntimeError:
        return False
    return True


def is_allocated_by_torch(tensor: torch.Tensor) -> bool:
    """Return whether torch allocated the tensor, and not a file or a library. It drops any mark."""
    if found := _mark(tensor):
        tensor.data_ptr()  # Drops the mark again.
    return found


def _wants_a_mark(tensor: torch.Tensor) -> bool:
    """Return whether a mark pays and is safe. `numpy()` allows later writes, and fixes the size."""
    storage = tensor.untyped_storage()
    return storage.nbytes() >= LARGE_WEIGHT_BYTES and storage.resizable()


def is_slow_to_watch(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() >= LARGE_WEIGHT_BYTES and not _wants_a_mark(tensor)


def _time_of_threads() -> dict[int, int]:
    """Return the processor time of each Python thread."""
    times = {}
    for number in filter(None, (thread.native_id for thread in threading.enumerate())):
        # This is Linux's clock for it. `pthread_getcpuclockid` may crash if it has just ended.
        with contextlib.suppress(OSError):
            times[number] = time.clock_gettime_ns(~number << 3 | 6)
    return times


class _Mark:
    """The mark on one storage, which all its watches share, and the checksum that it stands for."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._checksum = tensor, 0
        self._watches: weakref.WeakSet[WriteWatch] = weakref.WeakSet()
        self._times: dict[int, int] = {}
        self._settles_at: float | None = None

    def checksum(self, watch: WriteWatch) -> int | None:
        """Return the checksum, or None if the storage takes no mark, as shared memory does not."""
        if not self._watches:
            self._times, self._settles_at = _time_of_threads(), None
        if not (self._watches and is_copy_on_write(self._tensor)):
            for other in self._watches:  # They could no longer see that the mark was gone.
                other.is_outdated = True
            if not _mark(self._tensor):
                return None
            self._read(may_be_written=bool(self._watches) and self._did_others_run())
        elif self._settles_at is not None:
            self._read(may_be_written=False)
        watch.is_outdated |= self._settles_at is not None
        self._watches.add(watch)
        return self._checksum

    def _did_others_run(self) -> bool:
        """Return whether other threads ran. One may still be in the write that dropped the mark."""
        before, self._times = self._times, _time_of_threads()
        others = self._times.keys() - {threading.get_native_id()}
        return any(self._times[number] != before.get(number) for number in others)

    def _read(self, may_be_written: bool) -> None:
        start, old = time.monotonic(), self._checksum
        self._checksum = xxh3_128_intdigest(_memory(self._tensor))
        if may_be_written or (self._settles_at is not None and self._checksum != old):
            self._settles_at = time.monotonic() + _SETTLING_SECONDS
        elif self._settles_at is not None and start > self._settles_at:
            self._settles_at = None

    def __del__(self) -> None:
        if is_copy_on_write(self._tensor):
            self._tensor.data_ptr()


_marks: weakref.WeakValueDictionary[int | None, _Mark] = weakref.WeakValueDictionary()


class WriteWatch:
    """A watch on tensors, which must keep their storages and addresses while it is in use."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self.is_outdated = False
        self.checksums: dict[int | None, int] = {}
        self._marks: list[_Mark] = []
        self._marked: list[torch.Tensor] = []
        self._unmarked: dict[int | None, memoryview] = {}
        with _marking:
            for key, tensor in {storage_key(tensor): tensor for tensor in tensors}.items():
                mark = _marks.get(key) or _Mark(tensor)
                if _wants_a_mark(tensor) and (checksum := mark.checksum(self)) is not None:
                    self._marks.append(mark)
                    self._marked.append(tensor)
                    _marks[key], self.checksums[key] = mark, checksum
                else:
                    self._unmarked[key] = memory = _memory(tensor)
                    self.checksums[key] = xxh3_128_intdigest(memory)
        self._expected = [self.checksums[key] for key in self._unmarked]
        self.bytes_read = sum(memory.nbytes for memory in self._unmarked.values())
        """The number of bytes that each call of `is_unwritten` reads."""

    def is_unwritten(self) -> bool:
        """Return whether surely nothing was written. If not, a new watch's checksums decide."""
        return (
            all(map(is_copy_on_write, self._marked))
            and not self.is_outdated
            and list(map(xxh3_128_intdigest, self._unmarked.values())) == self._expected
        )
