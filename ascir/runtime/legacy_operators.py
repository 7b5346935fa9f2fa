"""Switches off torch_npu's legacy operators, which an NPU graph refuses.

Two of its settings select them. They are the default on 310P, and for convolutions on a 910B under
torch_npu 2.9.0.
"""

import contextlib
import importlib
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_users = 0
_before = (False, False)


@contextlib.contextmanager
def without_legacy_operators() -> Iterator[None]:
    """Switch them off. The settings are the process's, so the last thread out restores them."""
    global _users, _before
    torch_npu = importlib.import_module("torch_npu")
    with _lock:
        if not _users:
            internal = torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT") != b"disable"
            _before = internal, not torch_npu.npu.is_jit_compile_false()
            _switch(torch_npu, False)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _switch(torch_npu, True)


def _switch(torch_npu: Any, on: bool) -> None:
    allowed_internal_formats, compiled_just_in_time = _before
    if allowed_internal_formats:
        torch_npu.npu.config.allow_internal_format = on
    if compiled_just_in_time:
        torch_npu.npu.set_compile_mode(jit_compile=on)
