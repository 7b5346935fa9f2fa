"""These functions query and change operands more cheaply than xDSL's interface does."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xdsl.ir import Block, Operation, SSAValue, SSAValues, Use

T = TypeVar("T")

operands_of: Callable[[Operation], Sequence[SSAValue]] = operator.attrgetter("_operands")
"""Return the operands, without the view that `op.operands` builds each time.

xDSL replaces this tuple at each change. Between `rewire` and `settle` it is a list."""


def operations_in(block: Block) -> list[Operation]:
    """Return `list(block.ops)`, which takes two calls for each operation."""
    found, op = [], block.first_op
    while op is not None:
        found.append(op)
        op = op._next_op
    return found


def cached_per_op(fact: Callable[[Operation], T]) -> Callable[[Operation], T]:
    """Cache a fact that the operands' types decide, and that so outlasts a change of operands."""
    key = f"_{fact.__module__}.{fact.__name__}"

    @functools.wraps(fact)
    def recall(op: Operation) -> T:
        state = op.__dict__
        if key in state:
            return state[key]  # type: ignore[no-any-return]
        answer = fact(op)
        if getattr(op, "REGIONS", 0) is not None:  # Control flow changes inside.
            state[key] = answer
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
