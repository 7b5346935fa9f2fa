"""Checks each load and store of a simulated kernel against the operand that its pointer came from.

Masks count as Huawei's compiler takes them. It keeps upper bounds on an `arange`, joined by `&`.
It drops any other mask, and then touches the memory of every lane.
The gaps inside a strided operand count as part of it, so an access to one goes unnoticed.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from triton.runtime import interpreter

from ascir.errors import AscirError
from ascir.runtime.formats import ND
from ascir.runtime.memory import extent
from ascir.runtime.simulation.formats import format_of

# What is known of a value travels in its handle's attributes: an operand, or one of these.
_KEY = "ascir"
_ARANGE, _UPPER_BOUND = "arange", "upper bound"


class OutOfBounds(AscirError):
    """An access of a simulated kernel outside its operand."""


@dataclass(frozen=True)
class _Operand:
    name: str
    tensor: torch.Tensor
    span: int
    others: Sequence[tuple[int, int]] = ()
    """The start and the span of each other table that is reached from this one."""


def _known(handle: Any) -> Any:
    return handle.attr.get(_KEY)


def _marked(handle: Any, fact: Any) -> Any:
    handle.attr[_KEY] = fact
    return handle


def _check(kernel: str, verb: str, pointers: Any, mask: Any) -> None:
    operand = _known(pointers)
    if not isinstance(operand, _Operand):
        raise OutOfBounds(f"{kernel} {verb} through a pointer that comes from no operand")
    is_kept = _known(mask) is _UPPER_BOUND
    touched = pointers.data[mask.data] if is_kept else pointers.data
    for address in (touched.min(), touched.max()) if touched.size else ():
        offset = int(address) - operand.tensor.data_ptr()
        element = offset // operand.tensor.element_size()
        if not any(0 <= element - start < n for start, n in ((0, operand.span), *operand.others)):
            is_dropped = not is_kept and not mask.data.all()
            why = "; Ascend drops a mask that is not upper bounds joined by &" if is_dropped else ""
            place = f"element {element} of '{operand.name}', which spans {operand.span}"
            raise OutOfBounds(f"{kernel} {verb} {place}{why}")


@contextlib.contextmanager
def checked_addresses(
    kernel: str, names: Sequence[str], arguments: Sequence[Any] = ()
) -> Iterator[None]:
    """Check each access of one launch before it happens, so that a wrong one harms nothing."""
    builder, convert = interpreter.interpreter_builder, interpreter._implicit_cvt
    stock, remaining = type(builder), iter(names)
    tables = [span for x in arguments for span in getattr(x, "spans", ())]

    def argument(value: Any) -> Any:
        name, converted = next(remaining), convert(value)
        if isinstance(value, torch.Tensor):
            if format_of(value) != ND:
                raise AscirError(f"{kernel} would scramble '{name}', which is in a private format")
            others = tables if name == names[0] else ()
            _marked(converted.handle, _Operand(name, value, extent(value), others))
        return converted

    def deriving(name: str, fact: Callable[..., Any]) -> Callable[..., Any]:
        create = getattr(builder, name)
        return lambda *given: _marked(create(*given), fact(*given))

    def inherited(*given: Any) -> Any:
        return next(_known(x) for x in given if isinstance(x, interpreter.TensorHandle))

    def less_than(left: Any, right: Any) -> Any:
        is_bound = _known(left) is _ARANGE and right.data.min() == right.data.max()
        return _UPPER_BOUND if is_bound else None

    def both(left: Any, right: Any) -> Any:
        return _UPPER_BOUND if _known(left) is _known(right) is _UPPER_BOUND else None

    def load(pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
        _check(kernel, "loads", pointers, mask)
        if other is None:
            # A device leaves masked lanes undefined. These bits are NaN in every float type.
            element = pointers.get_element_ty()
            junk = np.full(pointers.data.shape, -1, f"i{element.primitive_bitwidth // 8}")
            other = interpreter.TensorHandle(junk.view(interpreter._get_np_dtype(element)), element)
        return stock.create_masked_load(builder, pointers, mask, other, *rest)

    def store(pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        _check(kernel, "stores", pointers, mask)
        return stock.create_masked_store(builder, pointers, value, mask, *rest)

    facts: dict[str, Callable[..., Any]] = {
        "addptr": inherited,
        "splat": inherited,
        "broadcast": inherited,
        "expand_dims": inherited,
        "make_range": lambda *bounds: _ARANGE,
        "icmpSLT": less_than,
        "and": both,
    }
    methods = {f"create_{name}": deriving(f"create_{name}", fact) for name, fact in facts.items()}
    methods |= {"create_masked_load": load, "create_masked_store": store}
    with (
        mock.patch.dict(vars(builder), methods),
        mock.patch.object(interpreter, "_implicit_cvt", argument),
    ):
        try:
            yield
        except interpreter.InterpreterError as error:
            if isinstance(error.__cause__, OutOfBounds):
                raise error.__cause__ from None
            raise
