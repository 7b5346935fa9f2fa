"""Seeded values for the arguments of a function of IR, on which eager runs and gives numbers.

IR does not say that an integer is an index, or that a float is a variance. So each argument has
several candidates, from the most varied to the safest, and gets the first that eager takes.
"""

import collections
import contextlib
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ascir.dialects.torch import TorchOp
from ascir.errors import AscirError, first_line
from ascir.frontend.examples import Examples, evaluate, example_sizes
from ascir.frontend.fx_graph import graph_module
from ascir.ir import TensorType, arguments_of, effects
from ascir.torch_internals.pytree import tree_leaves
from ascir.verification.reference import eager_call
from ascir.verification.state import CPU, State, seeded

_BYTES_PER_ELEMENT = 64
"""A comparison holds about eight copies in fp64."""


def random_inputs(function: FuncOp, are_small: bool = False) -> list[Any]:
    """Return a value for each argument, weights included. They are the same in every run.

    With `are_small`, floats lie in [-1, 1] and bytes fit in four bits.
    """
    _check_memory(function)
    examples, arguments = Examples(function, CPU), arguments_of(function)
    blanks, run = list(map(examples.value, arguments)), eager_call(graph_module(function, CPU))
    extents = {size for x in blanks if isinstance(x, Tensor) for size in x.shape}
    limits = sorted({1, 2, *extents} - {0}, reverse=True)

    def candidates(blank: Any, value: SSAValue) -> list[Any]:
        if not isinstance(blank, Tensor):
            return [blank]
        samples = _candidates(blank, limits, value, are_small)
        return [torch.empty_like(blank).copy_(x) for x in samples]

    with seeded(CPU):
        return _choose(list(map(candidates, blanks, function.body.block.args)), run)


def _check_memory(function: FuncOp) -> None:
    """Refuse sizes that were never meant to be allocated, as a test of a limit may have."""
    known = collections.defaultdict(lambda: 1, example_sizes(function))
    values = (*function.body.block.args, *(x for op in function.walk() for x in op.results))
    shapes = (x.type.shape for x in values if isinstance(x.type, TensorType))
    largest = max((math.prod(evaluate(n, known) for n in shape) for shape in shapes), default=0)
    if largest * _BYTES_PER_ELEMENT > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise AscirError(f"a tensor has {largest} elements, too many to compare in this memory")


def _candidates(like: Tensor, limits: Sequence[int], value: SSAValue, small: bool) -> list[Tensor]:
    """Return values to try. The last two are safest: 0 is always in range, and 1 divides."""
    shape, count = like.shape, like.numel()
    if like.dtype is torch.bool:
        return [torch.rand(shape) < 0.7, *[torch.ones(shape)] * 2]
    if _is_float(like):
        normal = torch.randn(shape, dtype=like.dtype if like.is_complex() else torch.float64)
        varied = [normal.tanh()] if small else [normal, normal.abs() + 0.5]
        return [*varied, *[torch.rand(shape) / 2 + 0.25] * 2]
    # Indices repeat only if they must, since it is not defined which of two writes wins.
    candidates = [torch.randperm(limit).repeat(count // limit + 1)[:count] for limit in limits]
    if _are_offsets(value):
        candidates = [x.sort().values.index_fill(0, torch.arange(count)[:1], 0) for x in candidates]
        return [*(x.view(shape) for x in candidates), *[torch.zeros(shape)] * 2]
    if like.element_size() == 1:
        kind = torch.iinfo(like.dtype)
        sample = torch.randint(kind.min, kind.max + 1, (count,))
        candidates.insert(0, sample // 16 if small else sample)
    candidates.append(torch.randint(1, 8, (count,)))
    return [*(x.view(shape) for x in candidates), torch.zeros(shape), torch.ones(shape)]


def _are_offsets(value: SSAValue) -> bool:
    """Return whether these are a bag's offsets, which must rise from 0 and may go unchecked."""
    users = [use.operation for use in value.uses if isinstance(use.operation, TorchOp)]
    views = (result for op in users if effects.may_alias(op) for result in op.results)
    is_given = any(op.arguments().get("offsets") is value for op in users)
    return is_given or any(map(_are_offsets, views))


@contextlib.contextmanager
def _filling_with_nan() -> Iterator[None]:
    """Fill new tensors with NaN, since a bad index may leave rows unwritten without an error."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _choose(candidates: Sequence[Sequence[Any]], run: Callable[..., Any]) -> list[Any]:
    errors: list[Exception] = []

    def count_nans(values: Sequence[Any]) -> float:
        """Count the NaNs in the results. The count is infinite if eager raises."""
        copies = State(values, {}, frozenset()).copy(CPU, CPU).inputs
        try:
            with torch.no_grad(), _filling_with_nan(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = tree_leaves((run(*copies), copies))
        except Exception as error:
            errors.append(error)
            return math.inf
        return sum(int(x.to_dense().isnan().sum()) for x in results if isinstance(x, Tensor))

    if count_nans(chosen := [own[0] for own in candidates]) == 0:
        return chosen
    chosen = min(([own[-2:][end] for own in candidates] for end in (0, -1)), key=count_nans)
    if (fewest := count_nans(chosen)) == math.inf:
        raise AscirError(f"eager fails on every random input: {first_line(errors[0])}")
    # Masks and indices go first. While they are uniform, they hide the faults of a float.
    for index in sorted(range(len(candidates)), key=lambda index: _is_float(chosen[index])):
        trials = ([*chosen[:index], x, *chosen[index + 1 :]] for x in candidates[index])
        chosen = next(itertools.dropwhile(lambda trial: count_nans(trial) > fewest, trials), chosen)
    return chosen
