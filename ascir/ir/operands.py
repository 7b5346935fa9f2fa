"""These functions query and change operands more cheaply than xDSL's interface does."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue, SSAValues, Use

T = TypeVar("T")


def version_of(op: Operation) -> object:
    """Return an object that each change of operands replaces, as xDSL does its tuple of them."""
    operands: object = op._operands
    return object() if type(operands) is list else operands


def cached_per_op(fact: Callable[[Operation], T]) -> Callable[[Operation], T]:
    """Cache a fact that the operands' types decide, and that so outlasts a change of operands."""
    key = f"_{fact.__module__}.{fact.__name__}"

    @functools.wraps(fact)
    def recall(op: Operation) -> T:
        state = op.__dict__
        if key not in state or getattr(op, "REGIONS", 0) is None:  # Control flow changes inside.
            state[key] = fact(op)
        answer: T = state[key]
        return answer

    return recall


def rewire(use: Use, value: SSAValue) -> None:
    """Set one operand in constant time, where xDSL copies them all. `settle` must follow."""
    op: Any = use.operation
    if not isinstance(op._operands, list):
        op._operands = list(op._operands)
    op._operands[use.index].remove_use(use)
    op._operands[use.index] = value
    value.add_use(use)


def settle(op: Operation) -> None:
    """Give xDSL back the tuple that it expects."""
    op._operands = SSAValues(op._operands)
