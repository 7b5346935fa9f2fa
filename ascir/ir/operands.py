"""Cheap ways to ask about an operation's operands and to change them, past xDSL's interface."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue, SSAValues, Use

T = TypeVar("T")


def version_of(op: Operation) -> object:
    """Another object after each change of operands, which xDSL keeps as a new tuple each time."""
    operands: object = op._operands
    return object() if type(operands) is list else operands


def cached_per_op(fact: Callable[[Operation], T]) -> Callable[[Operation], T]:
    """For a fact that the operands' types decide, and that so outlasts any change of operands."""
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
    """Sets one operand in constant time, where xDSL copies them all. `settle` must follow."""
    op: Any = use.operation
    if not isinstance(op._operands, list):
        op._operands = list(op._operands)
    op._operands[use.index].remove_use(use)
    op._operands[use.index] = value
    value.add_use(use)


def settle(op: Operation) -> None:
    """Gives xDSL back the tuple that it expects."""
    op._operands = SSAValues(op._operands)
