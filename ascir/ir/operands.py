"""Facts that hold while an operation keeps its operands, and a cheap way to change one of many."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue, SSAValues, Use

T = TypeVar("T")


def memo_of(op: Operation) -> dict[Any, Any]:
    """Room for what follows from the operation alone. New operands bring a new, empty one."""
    # xDSL makes a new operand tuple on each change, so identity tells whether this is current.
    state = op.__dict__
    if state.get("_memo_operands") is not op._operands:
        state["_memo_operands"], state["_memo"] = op._operands, {}
    memo: dict[Any, Any] = state["_memo"]
    return memo


def remembered(fact: Callable[[Operation], T]) -> Callable[[Operation], T]:
    """Every pass asks these of every operation. The caller must not change the answer."""

    @functools.wraps(fact)
    def recall(op: Operation) -> T:
        memo = memo_of(op)
        if fact not in memo or op.regions:
            memo[fact] = fact(op)
        answer: T = memo[fact]
        return answer

    return recall


def rewire(use: Use, value: SSAValue) -> None:
    """Sets one operand in constant time, where xDSL copies them all. `settle` must follow."""
    op: Any = use.operation
    if not isinstance(op._operands, list):
        op._operands = list(op._operands)
    op._operands[use.index].remove_use(use)
    op._operands[use.index], op._memo_operands = value, None
    value.add_use(use)


def settle(op: Operation) -> None:
    """Gives xDSL back the tuple that it expects."""
    op._operands = SSAValues(op._operands)
