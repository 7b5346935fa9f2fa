"""Keeps Python's cycle collector from walking torch and the model while IR is built."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 20_011


@contextlib.contextmanager
def collecting_only_young_cycles() -> Iterator[None]:
    """Suspend full collections. What rules throw away dies young, so memory stays level."""
    thresholds = gc.get_threshold()
    if thresholds[0] in (0, _YOUNG_OBJECTS):  # It is off, or another thread will restore it.
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, 1 << 30, 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
