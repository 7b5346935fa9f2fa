"""One call of a simulated operator, and the checks that several families share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError
from ascir.hosts import OLDEST_TORCH_NPU
from ascir.runtime import vendor_fallback
from ascir.runtime.formats import ND
from ascir.runtime.simulation.formats import FRACTAL_NZ, format_of
from ascir.torch_internals.pytree import tree_leaves

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)


class ContractError(AscirError):
    """A torch_npu call that the vendor's documentation forbids, or that is not simulated."""


@dataclass(frozen=True)
class Invocation:
    name: str
    series: str
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def args(self, *names: str) -> list[Any]:
        return [self.arguments[name] for name in names]

    def changed(self, **arguments: Any) -> "Invocation":
        return replace(self, arguments={**self.arguments, **arguments})

    def require(self, fact: object, complaint: str) -> None:
        if not fact:
            raise ContractError(f"{self.name}: {complaint}")

    def allow_only(self, *names: str) -> None:
        for name, default in self.defaults.items():
            value = self.arguments[name]
            is_default = not isinstance(value, Tensor) and value == default
            self.require(name in names or is_default, f"'{name}' is not simulated")

    def require_series(self, *listed: str) -> None:
        self.require(self.series in listed, f"{self.series} does not have it")

    def require_contiguous(self, *names: str) -> None:
        is_dense = all(x.is_contiguous() for x in self.args(*names))
        self.require(is_dense, "the operands must be contiguous")

    def operand(self, name: str, min_rank: int = 0, *, may_be_empty: bool = False) -> Tensor:
        """Return an argument, after checking that it is a tensor that the vector operators take."""
        x: Tensor = self[name]
        self.require(x.dtype in FLOATS, f"{name} cannot be {x.dtype}")
        lacking = self.series == "310P" and x.dtype is torch.bfloat16
        self.require(not lacking, f"on 310P {name} cannot be {x.dtype}")
        self.require(min_rank <= x.dim() <= 8, f"{name} must have rank {min_rank} to 8")
        self.require(may_be_empty or x.numel(), f"{name} must not be empty")
        return x

    def typed(self, name: str, dtype: torch.dtype, shape: Sequence[int], form: str) -> Tensor:
        """Return an argument, after checking its dtype and shape. `form` puts those in words."""
        x: Tensor = self[name]
        self.require(x is not None and (x.dtype, x.shape) == (dtype, shape), f"{name} must {form}")
        return x

    def compute(self) -> Any:
        return getattr(vendor_fallback, self.name)(**self.arguments)


@dataclass(frozen=True)
class Contract:
    signature: str
    """The vendor's schema, after the name."""
    run: Callable[[Invocation], Any]
    since: str = OLDEST_TORCH_NPU
    first_newer: str | None = None
    """The argument before which the oldest release's schema ends."""
    oldest_results: Callable[[Mapping[str, Any], Any], Any] | None = None
    """A function from the arguments and the results to what the oldest release gives."""
    has_legacy_form: bool = False
    """Whether it takes operands in any format."""
    nz_weight: str | None = None

    def __call__(self, call: Invocation) -> Any:
        for name, value in () if self.has_legacy_form else call.arguments.items():
            allowed = (ND, FRACTAL_NZ) if name == self.nz_weight else (ND,)
            tensors = (x for x in tree_leaves(value) if isinstance(x, Tensor))
            fits = all(format_of(x) in allowed for x in tensors)
            call.require(fits, f"{name} must not be in a private format")
        return self.run(call)


def contract(signature: str, **facts: Any) -> Callable[[Callable[[Invocation], Any]], Contract]:
    """Simulate the operator of the function's name, which checks a call and gives its results."""
    return lambda run: Contract(signature, run, **facts)
