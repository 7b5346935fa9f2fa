"""Prints the start of `forward`: it reads the symbolic sizes and checks every input."""

import math
from collections.abc import Callable, Mapping, Sequence

from ascir.codegen.python_values import python_string, python_tuple, python_value
from ascir.codegen.source import Lines, python_size
from ascir.errors import AscirError
from ascir.ir import Bounds, Device, Polynomial, Size, TensorType, sizes
from ascir.ir.function import Argument, Free


def _solve(size: Size, known: Mapping[str, str]) -> tuple[str, int, Size] | None:
    """For a size that is `scale * symbol + rest` in just one unknown symbol, those three."""
    unknown = [name for name in sizes.symbols_of(size) if name not in known]
    if len(unknown) != 1:
        return None
    (name,) = unknown
    scale = dict(sizes.terms_of(size)).get((name,), 0)
    rest = size - scale * sizes.symbol(name)
    return None if name in sizes.symbols_of(rest) else (name, scale, rest)


def print_signature(lines: Lines, variables: Sequence[str], box: str | None) -> None:
    """With a `box`, the inputs come in that one list, which the function empties."""
    lines.add_wrapped("def forward(", [box] if box else variables, "):")
    lines.depth += 1
    if box:
        lines.add_wrapped("(", variables, f") = {box}", single=",")
        lines.add(f"{box}.clear()")


def print_entry(
    lines: Lines,
    inputs: Sequence[tuple[Argument, str]],
    bounds: Bounds,
    guards: Sequence[Size],
    symbol_name: Callable[[str], str],
    checks_tensors: bool,
) -> None:
    def text(value: object) -> str:
        return python_value(value, lambda size: python_size(size, symbol_name))

    owners: dict[str, str] = {}
    # A size that is a bare symbol defines it best; the later rounds solve for the others.
    for wants_bare in (True, False, False):
        for argument, variable in inputs:
            for axis, size in enumerate(argument.sizes):
                if (solved := _solve(size, owners)) is None or (
                    wants_bare and solved[1:] != (1, 0)
                ):
                    continue
                name, scale, rest = solved
                owners[name] = argument.name
                code = _read_size(argument, variable, axis)
                code = code if rest == 0 else f"({code} - ({text(rest)}))"
                lines.add(f"{symbol_name(name)} = {code}" + f" // {scale}" * (scale != 1))
    if unbound := sorted(bounds.ranges.keys() - owners.keys()):
        raise AscirError(f"the size '{unbound[0]}' cannot be read off any input")

    for argument, variable in inputs:
        kind, label = argument.ssa.type, python_string(argument.name)
        if isinstance(kind, TensorType) and checks_tensors:
            shape = python_tuple([text(size) for size in kind.shape])
            expected = f"{shape}, {text(kind.dtype)}, {text(Device(kind.device))}"
            lines.add(f"check_tensor({variable}, {label}, {expected})")
        elif argument.value is not Free:
            lines.add(f"check_value({variable}, {label}, {text(argument.value)})")
    numbers = sizes.symbols_of(*(argument.value for argument, _ in inputs))
    for name, (low, high) in bounds.ranges.items():
        if low > 0 or high < math.inf or name in numbers:
            limits = f"{python_string(name)}, {text(low)}, {text(high)}"
            lines.add(f"check_range({symbol_name(name)}, {python_string(owners[name])}, {limits})")
    for guard in guards:
        involved = sorted({owners[name] for name in sizes.symbols_of(guard)})
        meaning = python_string(_describe(guard))
        lines.add(f"check_guard({text(guard)}, {text(tuple(involved))}, {meaning})")


def _read_size(argument: Argument, variable: str, axis: int) -> str:
    label = python_string(argument.name)
    if isinstance(argument.ssa.type, TensorType):
        return f"size_of({variable}, {label}, {axis}, {len(argument.sizes)})"
    return f"integer_of({variable}, {label})"


def _describe(guard: Size) -> str:
    negated = 1 - guard
    if isinstance(negated, Polynomial) and len(negated.terms) == 1:
        return f"not {python_size(negated, str)}"
    return python_size(guard, str)
