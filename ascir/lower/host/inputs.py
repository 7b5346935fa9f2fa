"""Starts each call by reading the symbolic sizes and checking the inputs."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ascir.dialects import host
from ascir.dialects.torch import BindOp
from ascir.dialects.torch.ops import ScalarOp
from ascir.errors import AscirError
from ascir.ir import Call, Device, IntType, Size, TensorType, Term, guards_in, sizes
from ascir.ir.function import Argument, Free, bounds_of
from ascir.lower.host.stages import HostPass, Stages
from ascir.rewrite import Edit, Insert, option
from ascir.targets.catalog import Target


@dataclass(frozen=True)
class CheckInputs(HostPass):
    """Read each symbolic size from an input, and check the inputs, their ranges and the guards."""

    name = "check-inputs"

    tensors: bool = option(True, "check each tensor's type, which in training torch has done")

    def edits_of(self, stages: Stages, target: Target) -> Iterator[Edit]:
        start = stages.forward.body.first_op
        assert start is not None
        return (Insert(call, start, stages.function) for call in self._calls(stages))

    def _calls(self, stages: Stages) -> Iterator[Call]:
        inputs = [argument for argument in stages.arguments if not argument.is_weight]
        ranges, owners = bounds_of(stages.function).ranges, dict[str, str]()
        yield from _bindings(inputs, owners)
        if unbound := sorted(ranges.keys() - owners.keys()):
            raise AscirError(f"the size '{unbound[0]}' cannot be read off any input")
        for x in inputs:
            if isinstance(kind := x.ssa.type, TensorType) and self.tensors:
                device = Device(kind.device)
                yield host.CheckTensorOp.plan(x.ssa, x.name, kind.shape, kind.dtype, device)
            elif x.value is not Free:
                yield host.CheckValueOp.plan(x.ssa, x.name, x.value)
        numbers = sizes.symbols_of(*(x.value for x in inputs))
        for name, (low, high) in ranges.items():
            if low > 0 or high < math.inf or name in numbers:
                yield host.CheckRangeOp.plan(sizes.symbol(name), owners[name], name, low, high)
        for guard in guards_in(stages.function.attributes):
            names = tuple(sorted({owners[name] for name in sizes.symbols_of(guard)}))
            yield host.CheckGuardOp.plan(guard, names)


def _bindings(inputs: Sequence[Argument], owners: dict[str, str]) -> Iterator[Call]:
    """Yield a binding for each symbol, and note in `owners` the input that it is read from."""
    # A size that is a bare symbol defines it best; the later rounds solve for the others.
    for wants_bare in (True, False, False):
        for argument in inputs:
            for axis, size in enumerate(argument.sizes):
                if (solved := _solve(size, owners)) is None:
                    continue
                name, scale, rest = solved
                if wants_bare and (scale, rest) != (1, 0):
                    continue
                owners[name], number = argument.name, _read(argument, axis)
                number = number if rest == 0 else _scalar("sub", number, rest)
                number = number if scale == 1 else _scalar("floordiv", number, scale)
                yield Call(BindOp, {"number": number, "size": sizes.symbol(name)}, [])


def _solve(size: Size, known: Collection[str]) -> tuple[str, int, Size] | None:
    """If the size is `scale * symbol + rest` in just one unknown symbol, return those three."""
    unknown = [name for name in sizes.symbols_of(size) if name not in known]
    if len(unknown) != 1:
        return None
    (name,) = unknown
    scale, rest = sizes.linear_in(size, name)
    return None if name in sizes.symbols_of(rest) else (name, scale, rest)


def _read(x: Argument, axis: int) -> Term:
    if isinstance(x.ssa.type, TensorType):
        return host.SizeOfOp.plan(x.ssa, x.name, axis, len(x.sizes), gives=IntType()).result
    return host.IntegerOfOp.plan(x.ssa, x.name, gives=IntType()).result


def _scalar(function: str, left: Term, right: Size) -> Term:
    return Call(ScalarOp, {"function": function, "operands": (left, right)}, [IntType()]).result
