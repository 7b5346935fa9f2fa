"""Symbolic sizes. Importing this loads sympy. Read against torch 2.13."""

from collections.abc import Mapping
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
