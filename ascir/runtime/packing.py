"""Runs matmuls on a CPU by the library that suits them, and packs a weight once if that pays."""

import functools
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from ascir.errors import AscirError
from ascir.runtime.guards import fit
from ascir.runtime.memory import has_memory

Linear = Callable[[torch.Tensor], torch.Tensor]
_IN_PLACE: dict[str, Linear] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "silu": functools.partial(F.silu, inplace=True),
    "gelu": torch.ops.aten.gelu_.default,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_.default, approximate="tanh"),
}
# oneDNN's own ReLU turns NaN into 0.
_ONEDNN_EPILOGUES = {"silu": ("swish", ""), "gelu": ("gelu", "none"), "gelu_tanh": ("gelu", "tanh")}
_MIN_MACS_FOR_ONEDNN = 1 << 22
"""The multiply-adds from which oneDNN pays, since its call costs about 25 us more."""
_LARGE_WEIGHT_ELEMENTS = 1 << 18
"""The size from which oneDNN pays for a single row, which MKL gives to one thread."""
_MAX_EXACT_ROW_COUNTS = 16
_exact_row_counts: set[int] = set()


def _by_onednn(x: torch.Tensor, *given: object) -> torch.Tensor:
    """Multiply any number of rows. oneDNN keeps half a megabyte of code for each shape.

    So after the first few row counts, rows are padded to the next of four counts in each doubling.
    """
    matmul: Callable[..., torch.Tensor] = torch.ops.mkldnn._linear_pointwise.default
    *outer, inner = x.shape
    rows = math.prod(outer)
    if len(_exact_row_counts) < _MAX_EXACT_ROW_COUNTS:
        _exact_row_counts.add(rows)
    padding = -rows % (1 << max(rows.bit_length() - 3, 0))
    if not padding or rows in _exact_row_counts:
        return matmul(x, *given)
    return matmul(F.pad(x.reshape(rows, inner), (0, 0, 0, padding)), *given)[:rows].view(*outer, -1)


@functools.cache
def _prefers_mkl() -> bool:
    """Return whether MKL is faster than oneDNN, as it is only on Intel's processors."""
    info = Path("/proc/cpuinfo")
    is_intel = info.exists() and "GenuineIntel" in info.read_text()
    return is_intel and hasattr(torch.ops.mkl, "_mkl_linear")


def packed_linear(
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str,
    rows: int | None,
    packs: bool = True,
) -> Linear:
    """Return a layer whose results are new and contiguous. `rows` is each call's, if known."""
    activate, (columns, inner) = _IN_PLACE[activation], weight.shape

    def plain(x: torch.Tensor) -> torch.Tensor:
        shape = (*x.shape[:-1], columns)
        if rows not in (None, math.prod(shape[:-1])):
            raise AscirError(f"an operator gave {list(x.shape)} where the program has {rows} rows")
        result = activate(F.linear(x, weight, bias))
        if _is_plain(result):
            return result.contiguous()
        return fit(result, shape, torch.empty(shape, device="meta").stride(), x.dtype)

    fewest = (
        max(_MIN_MACS_FOR_ONEDNN // columns, 1) if weight.numel() < _LARGE_WEIGHT_ELEMENTS else 1
    )
    are_plain = all(x is None or _is_plain(x) for x in (weight, bias))
    if not (are_plain and torch.backends.mkldnn.is_available()):
        return plain
    addend = None if bias is None else bias.contiguous()
    if not packs and (_prefers_mkl() or not (weight.is_contiguous() or weight.t().is_contiguous())):
        return plain
    if rows is not None and _prefers_mkl():
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight.contiguous(), rows)
        given: tuple[object, ...] = packed, weight, addend, rows
        matmul: Callable[..., torch.Tensor] = torch.ops.mkl._mkl_linear.default
        finish = activate
    elif rows is None or rows * inner >= fewest:
        packed = (
            torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows) if packs else weight
        )
        name, algorithm = _ONEDNN_EPILOGUES.get(activation, ("none", ""))
        matmul = _by_onednn if rows is None else torch.ops.mkldnn._linear_pointwise.default
        given = packed, addend, name, [], algorithm
        finish = activate if name == "none" else _IN_PLACE["none"]
    else:
        return plain
    counts = range(fewest, sys.maxsize) if rows is None else (rows * inner,)
    return lambda x: finish(matmul(x, *given)) if x.numel() in counts and _is_plain(x) else plain(x)


def library_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """Multiply by a large weight that changes between calls, and so cannot be packed."""
    weight, bias = weight.detach(), None if bias is None else bias.detach()  # Not as Parameters.
    return packed_linear(weight, bias, "none", None, packs=False)(x)


def float_matmul(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `x @ weight.T` for matrices in fp32."""
    if len(x) < 2 or _prefers_mkl() or not torch.backends.mkldnn.is_available():
        return F.linear(x, weight)
    return _by_onednn(x, weight, None, "none", [], "")


def _is_plain(x: torch.Tensor) -> bool:
    return type(x) is torch.Tensor and has_memory(x)
