"""Runs the higher-order operators, whose regions are plain Python functions here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ascir.errors import AscirError

Function = Callable[..., Any]


def _cond(predicate: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(
    test: Function, body: Function, carried: Sequence[Any], fixed: Sequence[Any]
) -> Any:
    if not test(*carried, *fixed):
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in carried]
    while True:
        carried = body(*carried, *fixed)
        if not test(*carried, *fixed):
            return carried


_OWN: dict[str, Function] = {"cond": _cond, "while_loop": _while_loop}


def higher_order(name: str) -> Function:
    if name in _OWN:
        return _OWN[name]
    import torch._higher_order_ops  # Registers them, at a cost that most programs need not pay.

    operator = torch._ops._higher_order_ops.get(name)
    if operator is None:
        raise AscirError(f"torch {torch.__version__} has no higher-order operator '{name}'")
    return operator
