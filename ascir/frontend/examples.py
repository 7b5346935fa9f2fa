"""What `torch.export` asks for and IR does not hold: example inputs, and their dynamic axes."""

import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import Dim
from xdsl.dialects.func import FuncOp

from ascir.errors import AscirError
from ascir.frontend.fx_graph import identifier, torch_dtype, torch_value
from ascir.ir import IntType, Polynomial, Size, TensorType, sizes
from ascir.ir.function import Argument, Free, arguments_of, bounds_of, guards_in
from ascir.ir.literals import Device, to_text

_ATTEMPTS = 4096


class Examples:
    def __init__(self, function: FuncOp, device: torch.device) -> None:
        self._device = device
        self._ranges, guards = bounds_of(function).ranges, guards_in(function.attributes)
        self._values = example_sizes(function)
        self._dims: dict[str, Any] = {}
        taken = {name for name in self._ranges if name.isidentifier()}
        # Export refuses a named Dim on which the program has a condition besides its range.
        for name in sorted(self._ranges.keys() - sizes.symbols_of(*guards)):
            spelled = name if name.isidentifier() else identifier(name)
            while spelled != name and spelled in taken:
                spelled += "_"
            taken.add(spelled)
            self._dims[name] = Dim(spelled, **self._limits(name))

    def value(self, argument: Argument) -> Any:
        kind = argument.ssa.type
        if isinstance(kind, TensorType):
            shape = [evaluate(size, self._values) for size in kind.shape]
            order = argument.order or range(len(shape))
            # Tracing reads no element, so the pages are never touched.
            return torch.empty_permuted(
                shape,
                [*order],
                dtype=torch_dtype(kind.dtype),
                device=torch_value(Device(kind.device), self._device),
            )
        if isinstance(argument.value, Polynomial):
            return evaluate(argument.value, self._values)
        if argument.value is Free and isinstance(kind, IntType):
            return 2
        if argument.value is None or isinstance(argument.value, int | float | str):
            return argument.value
        raise AscirError(
            f"input '{argument.name}' is a {kind} of no fixed value, which export cannot keep open"
        )

    def dynamic(self, argument: Argument) -> Any:
        """Return the argument's entry in `dynamic_shapes`."""
        if isinstance(argument.ssa.type, TensorType):
            axes = enumerate(argument.sizes)
            return {axis: self._dim(size) for axis, size in axes if isinstance(size, Polynomial)}
        if isinstance(argument.value, Polynomial):
            return self._unnamed(argument.value)  # A number takes no named Dim.
        return Dim.DYNAMIC if argument.value is Free else None

    def _dim(self, size: Polynomial) -> Any:
        """Return a named Dim if the size is `scale * symbol + offset`, or else an unnamed one."""
        offset = dict(size.terms).get((), 0)
        match sizes.terms_of(size - offset):
            case [((str(name),), scale)] if scale > 0 and name in self._dims:
                dim = self._dims[name] if scale == 1 else scale * self._dims[name]
                return dim + offset if offset else dim
        return self._unnamed(size)

    def _unnamed(self, size: Polynomial) -> Any:
        name = sizes.name_of(size)
        return Dim.DYNAMIC if name is None else Dim.DYNAMIC(**self._limits(name))

    def _limits(self, name: str) -> dict[str, int]:
        limits = zip(("min", "max"), self._ranges[name], strict=True)
        return {key: int(limit) for key, limit in limits if 0 < limit < math.inf}


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    value = sizes.substitute(size, values.__getitem__)
    assert isinstance(value, int)
    return value


def example_sizes(function: FuncOp) -> dict[str, int]:
    """Return values that meet every guard and make no size 0 or 1, which export would fix."""
    ranges, guards = bounds_of(function).ranges, guards_in(function.attributes)
    shapes = [size for argument in arguments_of(function) for size in argument.sizes]
    symbolic = [size for size in dict.fromkeys(shapes) if isinstance(size, Polynomial)]
    if unknown := sorted(sizes.symbols_of(*guards) - ranges.keys()):
        raise AscirError(f"a guard uses the size '{unknown[0]}', which no input has")
    generator = random.Random(0)

    def sample(low: float, high: float, spread: int) -> int:
        lowest = int(min(max(low, 2), high))
        if spread > 16 and generator.random() < 0.25:  # Guards often ask for a round number.
            return int(min(-(-lowest // spread) * spread, high))
        return generator.randint(lowest, int(min(lowest + spread, high)))

    spreads = itertools.cycle([16 << shift for shift in range(13) for _ in range(64)])
    for spread in itertools.islice(spreads, _ATTEMPTS):
        values = {name: sample(*limits, spread) for name, limits in ranges.items()}
        try:
            fits = all(evaluate(size, values) > 1 for size in symbolic)
            if fits and all(evaluate(guard, values) for guard in guards):
                return values
        except ZeroDivisionError:
            continue
    conditions = f" and the guards {to_text(tuple(guards))}" if guards else ""
    raise AscirError(f"found no example sizes above 1 that meet the ranges{conditions}")
