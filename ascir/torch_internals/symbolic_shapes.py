"""Symbolic sizes. Importing this loads sympy. Read against torch 2.13."""

from torch.fx.experimental.symbolic_shapes import (
    PropagateUnbackedSymInts,
    free_symbols,
    free_unbacked_symbols,
    guard_float,
    guard_or_false,
)
