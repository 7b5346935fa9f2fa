"""What triton-ascend adds to the language, for an interpreter that may be upstream's."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import triton.language as tl
from triton.language import semantic
from triton.runtime.interpreter import TensorHandle, interpreter_builder

from ascir.errors import AscirError


def _tile(data: Any, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _window(whole: Any, offsets: Sequence[int], sizes: Sequence[int], strides: Any) -> Any:
    axes = zip(offsets, sizes, strides, strict=True)
    ends = [start + (size - 1) * stride + 1 for start, size, stride in axes]
    inside = all(end <= size for end, size in zip(ends, whole.handle.data.shape, strict=True))
    assert inside, f"{sizes} at {offsets} is no part of {whole.shape}"
    return tuple(map(slice, offsets, ends, strides))


def _extract_slice(whole: Any, *place: Any) -> Any:
    return _tile(whole.handle.data[_window(whole, *place)].copy(), whole.dtype)


def _insert_slice(whole: Any, part: Any, *place: Any) -> Any:
    data, window = whole.handle.data.copy(), _window(whole, *place)
    assert (data[window].shape, whole.dtype) == (part.handle.data.shape, part.dtype)
    data[window] = part.handle.data
    return _tile(data, whole.dtype)


def _number(x: int, dtype: Any) -> Any:
    """Return a loop's counter, which the interpreter keeps as a Python integer, as a scalar."""
    import triton.language as tl

    return tl.full([], int(x), tl.int64).to(dtype)


def _cast(x: Any, dtype: Any, overflow_mode: str | None = None) -> Any:
    if overflow_mode == "saturate":
        x = _tile(x.handle.data.clip(-128, 127), x.dtype)
    return _number(x, dtype) if isinstance(x, int) else x.to(dtype)


def _arange(semantic: Any, start: int, end: int) -> Any:
    handle = interpreter_builder.create_make_range(None, start, end)
    tile = _tile(handle.data, handle.dtype)
    tile.handle = handle
    return tile


def _elements(shape: Sequence[Any]) -> int:
    return math.prod(map(int, shape))


def _within_24_bits(name: str) -> Any:
    stock = getattr(interpreter_builder, name)

    def divide(*operands: Any) -> Any:
        for data in (x.data for x in operands if x.data.itemsize == 8):
            if data.max() > 2**24 or data.min() < -(2**24):
                raise AscirError("an Ascend chip divides int64 exactly only within 2^24")
        return stock(*operands)

    return divide


@contextlib.contextmanager
def ascend_language() -> Iterator[None]:
    """Add slices of a tile, a saturating cast to int8, and sizes that are no power of two."""
    with contextlib.ExitStack() as stack:
        slices: dict[str, Any] = {"extract_slice": _extract_slice, "insert_slice": _insert_slice}
        stack.enter_context(mock.patch.multiple(tl, create=True, **slices, cast=_cast))
        dividing = {name: _within_24_bits(name) for name in ("create_srem", "create_sdiv")}
        stack.enter_context(mock.patch.dict(vars(interpreter_builder), dividing))
        if hasattr(semantic, "TritonSemantic"):  # triton-ascend 3.2 takes such sizes already.
            stack.enter_context(mock.patch.object(semantic.TritonSemantic, "arange", _arange))
            stack.enter_context(mock.patch.object(tl.core, "validate_block_shape", _elements))
        yield
