"""Runs Triton kernels in Triton's interpreter, from either distribution.

`TRITON_INTERPRET` is read when Triton is first imported and holds for the whole process, so it is
left alone: other kernels in the process still compile.
"""

import contextlib
import os
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from ascir.errors import AscirError, first_line

# The interpreter keeps its grid in a global and patches `triton.language` while it runs.
_ONE_AT_A_TIME = threading.RLock()
os.register_at_fork(
    before=_ONE_AT_A_TIME.acquire,
    after_in_parent=_ONE_AT_A_TIME.release,
    after_in_child=_ONE_AT_A_TIME.release,
)


def simulated_triton(is_ascend: bool = True) -> types.ModuleType:
    """Return a `triton` for an emitted module."""
    try:
        import triton.language
        import triton.runtime.interpreter
    except ImportError as error:
        hint = "install ascir[simulate]"
        raise AscirError(f"simulation needs Triton ({first_line(error)}); {hint}") from None

    def jit(function: Callable[..., None] | None = None, **options: Any) -> Any:
        return jit if function is None else _SimulatedKernel(function, is_ascend)

    stand_in = types.ModuleType("triton")
    vars(stand_in).update(jit=jit, language=triton.language)
    return stand_in


class _SimulatedKernel:
    def __init__(self, function: Callable[..., None], is_ascend: bool) -> None:
        self.fn, self._is_ascend = function, is_ascend
        self._names = list(function.__code__.co_varnames[: function.__code__.co_argcount])

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        from triton.runtime import interpreter

        from ascir.runtime.simulation.addresses import checked_addresses
        from ascir.runtime.simulation.extensions import ascend_language

        def launch(*arguments: Any) -> None:
            checked = checked_addresses(self.fn.__name__, self._names, arguments)
            language = ascend_language() if self._is_ascend else contextlib.nullcontext()
            with _ONE_AT_A_TIME, _exact_interpreter(), _less_overhead(), language, checked:
                interpreter.GridExecutor(self.fn, self._names, grid)(*arguments)

        return launch


@contextlib.contextmanager
def _less_overhead() -> Iterator[None]:
    """Skip work of the interpreter's that changes no result.

    It builds its table of dtypes anew for each operation. It also tests each integer operation for
    overflow, and then drops the answer unless it is debugging.
    """
    from triton.runtime import interpreter

    stock, options = interpreter._get_np_dtype, interpreter.interpreter_builder.options
    known: dict[str, Any] = {}

    def numpy_dtype(kind: Any) -> Any:
        if (name := kind.scalar.name) not in known:
            known[name] = stock(kind)
        return known[name]

    with (
        mock.patch.object(interpreter, "_get_np_dtype", numpy_dtype),
        mock.patch.dict(vars(options), sanitize_overflow=options.debug),
    ):
        yield


@contextlib.contextmanager
def _exact_interpreter() -> Iterator[None]:
    """Treat bf16 as devices do.

    The stock interpreter truncates to it, misreads subnormals, and takes its bits in `dot`.
    """
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    stock, stock_patch = interpreter._convert_float, interpreter._patch_lang_tensor
    stock_dot = interpreter.InterpreterBuilder.create_dot

    def convert(data: Any, source: Any, result: Any, rounding: Any) -> Any:
        if (source, result) == (tl.float32, tl.bfloat16):
            return torch.tensor(data).bfloat16().view(torch.uint16).numpy()
        if (source, result) == (tl.bfloat16, tl.float32):
            return data.astype(np.uint32) << 16
        return stock(data, source, result, rounding)

    def dot(builder: Any, *arguments: Any) -> Any:
        wide = (
            interpreter.TensorHandle(
                convert(x.data, x.dtype, tl.float32, None).view(np.float32), tl.float32
            )
            if x.dtype == tl.bfloat16
            else x
            for x in arguments[:2]
        )
        return stock_dot(builder, *wide, *arguments[2:])

    def patch_tensor(tensor: Any, *scope: Any) -> None:
        stock_patch(tensor, *scope)
        # Older Tritons call int() on an array, which NumPy 2.4 refuses.
        tensor.__index__ = lambda self: int(self.handle.data.item())

    # These are themselves kernels, and interpretable only if TRITON_INTERPRET was set.
    reductions: dict[str, Any] = {
        "sum": lambda row, axis: tl.reduce(row, axis, tl.standard._sum_combine),
        "max": lambda row, axis: tl.reduce(row, axis, tl.standard._elementwise_max),
        "min": lambda row, axis: tl.reduce(row, axis, tl.standard._elementwise_min),
        "cumsum": lambda row, axis: tl.associative_scan(row, axis, tl.standard._sum_combine),
    }
    with (
        mock.patch.multiple(interpreter, _convert_float=convert, _patch_lang_tensor=patch_tensor),
        mock.patch.object(interpreter.InterpreterBuilder, "create_dot", dot),
        mock.patch.multiple(tl, **reductions),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "All-NaN")
        yield
