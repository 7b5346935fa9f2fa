"""Typical calls of the operations that have a choice, for questions asked without a program."""

from collections.abc import Callable, Sequence

from ascir.ir import DType, TensorType
from ascir.ir.terms import Call, Placeholder, Term

Sampler = Callable[[DType], Sequence[Call]]
_SAMPLERS: list[Sampler] = []


def tensor(dtype: DType, *shape: int) -> Term:
    return Placeholder(TensorType.of(shape, dtype))


def samples(sampler: Sampler) -> Sampler:
    """Register calls that show how an operation's implementations differ."""
    _SAMPLERS.append(sampler)
    return sampler


def sample_calls(operation: str, dtype: DType) -> Sequence[Call]:
    return [call for sampler in _SAMPLERS for call in sampler(dtype) if call.key == operation]
