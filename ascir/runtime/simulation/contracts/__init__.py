"""The documented preconditions of each simulated operator, checked on real tensors.

They are written apart from the inventory's predicates on purpose, so that each checks the other.
A result that the vendor does not document is NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ascir.runtime.simulation.contracts import (
    activations,
    attention,
    collective,
    matmul,
    normalization,
    rotary,
)
from ascir.runtime.simulation.contracts.invocation import ContractError, Invocation

__all__ = ["CONTRACTS", "ContractError", "Invocation"]

CONTRACTS: dict[str, Callable[[Invocation], Any]] = {
    name: contract
    for family in (activations, attention, collective, matmul, normalization, rotary)
    for name, contract in vars(family).items()
    if name.startswith("npu_")
}
