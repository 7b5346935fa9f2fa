"""Typical calls of the operations that have a choice, for questions asked without a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ascir.ir.dtypes import DType
from ascir.ir.terms import Call, Placeholder, Term
from ascir.ir.types import TensorType

Sampler = Callable[[DType], Sequence[Call]]
_SAMPLERS: dict[str, Sampler] = {}


def tensor(dtype: DType, *shape: int) -> Term:
    return Placeholder(TensorType.of(shape, dtype))


def samples(*operations: str) -> Callable[[Sampler], Sampler]:
    """Registers the calls that show how the operations' implementations differ."""

    def register(sampler: Sampler) -> Sampler:
        _SAMPLERS.update(dict.fromkeys(operations, sampler))
        return sampler

    return register


def sample_calls(operation: str, dtype: DType) -> Sequence[Call]:
    calls = _SAMPLERS[operation](dtype) if operation in _SAMPLERS else ()
    return [call for call in calls if call.key == operation]
