"""Runs the higher-order operators, whose regions are plain Python functions here.

torch's own operators may trace a region, or call it on other shapes than it was compiled for.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.torch_internals.operators import find_higher_order
from ascir.torch_internals.pytree import tree_leaves

Function = Callable[..., Any]


def _cond(predicate: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _copies(values: Iterable[Any]) -> list[Any]:
    """Clone the tensors, since no result of a loop aliases an operand, even if it never ran."""
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in values]


def _while_loop(
    test: Function,
    body: Function,
    carried: Sequence[Any],
    fixed: Sequence[Any],
    mutated_arg_indices: str = "",
) -> Any:
    initial = carried
    while test(*carried, *fixed):
        carried = body(*carried, *fixed)
    return _copies(carried) if carried is initial else carried


def _rows(tensors: Sequence[torch.Tensor]) -> Iterable[tuple[torch.Tensor, ...]]:
    return zip(*(tensor.unbind() for tensor in tensors), strict=True)


def _stacked(rows: Sequence[Sequence[Any]]) -> list[Any]:
    columns = zip(*rows, strict=True)
    return [None if column[0] is None else torch.stack(column) for column in columns]


def _scan(
    body: Function,
    carried: Sequence[Any],
    scanned: Sequence[torch.Tensor],
    fixed: Sequence[Any],
    mutated_arg_indices: str = "",
    *,
    when_empty: Function | None = None,
) -> list[Any]:
    """Run a scan. `when_empty` gives the results of no rows, whose types the compiler knows."""
    count, outputs = len(carried), []
    for row in _rows(scanned):
        results = tree_leaves(body(*carried, *row, *fixed))
        carried = results[:count]
        outputs.append(results[count:])
    if outputs:
        return [*carried, *_stacked(outputs)]
    if when_empty is None:
        raise AscirError("a map or scan has no rows, so the sizes of its results are unknown")
    return [*_copies(carried), *when_empty()]


def _map(
    body: Function, mapped: Sequence[torch.Tensor], fixed: Sequence[Any], **options: Any
) -> list[Any]:
    return _scan(body, (), mapped, fixed, **options)


def _associative_scan(
    combine: Function, scanned: Sequence[torch.Tensor], fixed: Sequence[Any]
) -> list[Any]:
    totals: list[Sequence[Any]] = []
    for row in _rows(scanned):
        totals.append(tree_leaves(combine(*totals[-1], *row, *fixed)) if totals else row)
    return _stacked(totals) if totals else _copies(scanned)


_IMPLEMENTATIONS: dict[str, Function] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "map_impl": _map,
    "scan": _scan,
    "associative_scan": _associative_scan,
}


def higher_order(name: str) -> Function:
    if (operator := _IMPLEMENTATIONS.get(name) or find_higher_order(name)) is None:
        raise AscirError(f"torch {torch.__version__} has no higher-order operator '{name}'")
    return operator
