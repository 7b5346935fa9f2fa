"""Symbolic sizes. Importing this loads sympy. Read against torch 2.13."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import (
    PropagateUnbackedSymInts,
    ShapeEnv,
    free_symbols,
    free_unbacked_symbols,
    guard_float,
    guard_or_false,
    statically_known_true,
)
from torch.utils._sympy.printers import PythonPrinter


def print_guard(condition: Any, sources: Mapping[Any, str]) -> str:
    """Return a sympy condition as Python, with each symbol spelled as `sources` has it."""
    names = {size: type(size)(source) for size, source in sources.items() if size.is_Symbol}
    return str(PythonPrinter().doprint(condition.xreplace(names)))


def guards_as_function(sizes: Sequence[Any]) -> Callable[[Sequence[int]], bool]:
    """Return a test of whether values for these symbolic sizes meet all that has been assumed."""
    environment = sizes[0].node.shape_env
    source = environment.produce_guards_expression(
        sizes, guards=environment.get_pruned_guards(sizes)
    )
    code = compile(source or "True", "<guards>", "eval")
    return lambda values: bool(environment.evaluate_guards_expression(code, values))
