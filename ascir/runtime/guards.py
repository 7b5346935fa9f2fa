"""Checks the inputs, and each operand that a kernel is about to read through a raw pointer."""

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.runtime.formats import base_format
from ascir.runtime.memory import has_memory, overlap, without_broadcast
from ascir.torch_internals.dispatch import FakeTensor


def _not_a_tensor(value: object, name: str) -> AscirError:
    return AscirError(f"input '{name}' must be a tensor, not {type(value).__name__}")


def size_of(value: Any, name: str, axis: int, rank: int) -> int:
    if not isinstance(value, torch.Tensor):
        raise _not_a_tensor(value, name)
    if len(shape := value.shape) != rank:
        raise AscirError(f"input '{name}' has shape {list(shape)}; expected rank {rank}")
    return shape[axis]


def integer_of(value: Any, name: str) -> int:
    if type(value) is not int:
        raise AscirError(f"input '{name}' must be an int, not {type(value).__name__}")
    return value


def check_tensor(
    value: Any, name: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    if not isinstance(value, torch.Tensor):
        raise _not_a_tensor(value, name)
    if value.layout is not torch.strided or value.is_nested:
        raise AscirError(f"input '{name}' must be a dense tensor")
    if value.shape != shape:
        raise AscirError(f"input '{name}' has shape {list(value.shape)}; expected {list(shape)}")
    if value.dtype is not dtype:
        raise AscirError(f"input '{name}' has dtype {value.dtype}; expected {dtype}")
    if value.device != device:
        raise AscirError(f"input '{name}' is on device {value.device}; expected {device}")


def check_value(value: Any, name: str, expected: Any) -> None:
    # By repr, since 1 == 1.0 == True and 0.0 == -0.0, yet each gives another result.
    if type(value) is not type(expected) or repr(value) != repr(expected):
        shown = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
        raise AscirError(f"input '{name}' is {shown}; the program was exported for {expected!r}")


class SizeOutOfRange(AscirError):
    """A size of a call is outside the range that it was compiled for. Nothing of it has run."""


def check_range(size: int, name: str, symbol: str, low: float, high: float) -> None:
    if not low <= size <= high:
        allowed = f"at least {low}" if math.isinf(high) else f"{low} to {high}"
        raise SizeOutOfRange(
            f"input '{name}' makes {symbol} = {size}; it was exported for {allowed}"
        )


class BrokenGuard(AscirError):
    """The sizes of a call are not among those that export assumed."""


def check_guard(holds: object, names: Sequence[str], meaning: str) -> None:
    if not holds:
        inputs = " and ".join(f"'{name}'" for name in names)
        raise BrokenGuard(f"the sizes of input {inputs} break what export assumed: {meaning}")


def check_extents(*extents: int) -> None:
    if min(extents) < 0:
        raise AscirError(
            f"these inputs make a size of the program {min(extents)}; "
            "export assumes that dynamic sizes are at least 2"
        )


def fit(
    value: torch.Tensor, shape: tuple[int, ...], strides: tuple[int | None, ...], dtype: torch.dtype
) -> torch.Tensor:
    """Return the tensor with these strides, copied if need be. A stride of None may be anything."""
    if not has_memory(value):
        value = _with_memory(value)
    value = base_format(value)
    if value.shape != shape or value.dtype is not dtype:
        raise AscirError(
            f"an operator gave {value.dtype} {list(value.shape)} where the exported program has "
            f"{dtype} {list(shape)}. Export assumes that dynamic sizes are at least 2, and "
            "that the fake implementations of custom operators are right"
        )
    if value.is_neg():  # As in `z.conj().imag`: the sign is in a flag, which a kernel cannot see.
        value = value.resolve_neg()
    actual = value.stride()
    if actual == strides or (strides == (None, 1) and actual[1] == 1):
        return value
    axes = zip(shape, strides, actual, strict=True)
    if 0 in shape or all(size == 1 or wanted in (None, have) for size, wanted, have in axes):
        return value
    if None in strides:
        return value.contiguous()
    layer = without_broadcast(value, strides)
    steps = [wanted or 1 for wanted in strides]
    copy = torch.empty_strided(layer.shape, steps, dtype=dtype, device=value.device)
    return copy.copy_(layer).expand(shape)


def _with_memory(value: torch.Tensor) -> torch.Tensor:
    if hasattr(value, "trigger_wait"):  # The result of an eager collective.
        return _with_memory(value.trigger_wait())
    if value._is_zerotensor():
        return torch.zeros(value.shape, dtype=value.dtype, device=value.device)
    if has_memory(value) or not value.numel():
        return value
    if isinstance(value, FakeTensor):
        raise AscirError("a kernel cannot read a fake tensor; pass one that has data")
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        raise AscirError(
            f"a kernel cannot read a {type(value).__name__}; pass a plain tensor, such as a "
            "DTensor's to_local(), or use torch.compile"
        )
    raise AscirError(
        "a kernel cannot read a tensor that has no memory of its own, as under torch.func or "
        "after its storage was freed; pass a plain tensor"
    )


def as_complex(pairs: torch.Tensor) -> torch.Tensor:
    """Call `view_as_complex`, after a copy if the pairs are not adjacent and aligned."""
    *outer, inner = pairs.stride()
    if inner != 1 or any(stride % 2 for stride in (*outer, pairs.storage_offset())):
        pairs = pairs.clone(memory_format=torch.contiguous_format)
    return torch.view_as_complex(pairs)


class FailedAssertion(AscirError, RuntimeError):
    """A failed assertion of the model's. It is also a RuntimeError, as in eager."""


def check_assertion(holds: object, message: str, test: str = "", *values: object) -> None:
    if not holds:
        raise FailedAssertion(f"{message}: {test.format(*values)} is false" if test else message)


def float_bits(number: float) -> int:
    """Return a float's bits for a kernel, since Triton would lose the sign of a float zero."""
    return ctypes.c_int32.from_buffer(ctypes.c_float(number)).value


@contextlib.contextmanager
def in_place(tensor: torch.Tensor, fitted: torch.Tensor, *read: torch.Tensor) -> Iterator[Any]:
    """Yield a kernel's output buffer: the tensor, or a copy if it is unfit or overlaps an input."""
    if any(overlap(fitted, x) for x in read):
        fitted = fitted.new_empty_strided(fitted.shape, fitted.stride()).copy_(fitted)
    yield fitted
    if fitted is tensor:
        torch.autograd.graph.increment_version(tensor)
    else:
        tensor.copy_(fitted)
