"""Counts the device launches of one call from outside, without trusting the compiler's report.

A launch is a dispatched operator that moves or computes data, or one Triton kernel call in
Triton's interpreter. Views, allocations and assertions are free. On Ascend, cat and stack first
copy each non-contiguous operand, so each such operand is one more launch. The same is assumed of
the torch_npu operators other than matrix products, so that a fusion cannot hide a copy.
"""

import collections
import contextlib
import sys
from collections.abc import Callable
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

_FREE = {
    *("empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh", "detach"),
    *("_assert_tensor_metadata", "_assert_scalar", "sym_size", "alias", "split", "unbind"),
    "wait_tensor",
}


def is_launch(op) -> bool:
    is_free = op.is_view or op._schema.name.partition("::")[2] in _FREE
    return not is_free and op.namespace not in ("prim", "profiler")


def copied_operands(op, args) -> list[torch.Tensor]:
    name = op._schema.name.partition("::")[2]
    is_vendor = op.namespace == "npu" and not any(word in name for word in ("matmul", "_mm_"))
    operands = args[0] if name in ("cat", "stack") else args if is_vendor else ()
    return [x for x in operands if torch.is_tensor(x) and not x.is_contiguous()]


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: collections.Counter[str] = collections.Counter()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise torch.compile runs the model eagerly while this mode is on.

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen[op._schema.name] += is_launch(op)
        self.seen["operand copy"] += len(copied_operands(op, args))
        return op(*args, **(kwargs or {}))


def count_launches(call: Callable[[], object]) -> collections.Counter[str]:
    counter = _Counter()
    with contextlib.ExitStack() as stack:
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            launch = interpreter.GridExecutor.__call__

            def counted(self, *args, **kwargs):
                counter.seen["triton kernel"] += 1
                with _disable_current_modes():
                    return launch(self, *args, **kwargs)

            stack.enter_context(mock.patch.object(interpreter.GridExecutor, "__call__", counted))
        # Eager's fast path for transformer layers is one opaque CPU operator.
        fastpath = torch.backends.mha.get_fastpath_enabled()
        stack.callback(torch.backends.mha.set_fastpath_enabled, fastpath)
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad(), counter:
            call()
    return +counter.seen
