"""Contracts of the activations, plain and gated."""

from __future__ import annotations

from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import Invocation


def npu_fast_gelu(call: Invocation) -> Tensor:
    call.require(call.series != "310P", "310P has another formula, which is not simulated")
    call.require_series("A2", "A3")
    call.operand("input", may_be_empty=True)
    result: Tensor = call.compute()
    return result


def npu_gelu(call: Invocation) -> Tensor:
    call.require_series("A2", "310P")
    call.operand("input")
    call.require(call["approximate"] in ("none", "tanh"), "approximate must be 'none' or 'tanh'")
    result: Tensor = call.compute()
    return result


def _gated(call: Invocation) -> Tensor:
    x, dim = call.operand("input", 1), call["dim"]
    call.require(-x.dim() <= dim < x.dim(), "dim is out of range")
    call.require(x.shape[dim] % 2 == 0, "the size along dim must be even")
    return x


def npu_swiglu(call: Invocation) -> Tensor:
    call.require_series("A2", "A3", "950")
    call.require(_gated(call).is_contiguous(), "input must be contiguous")
    result: Tensor = call.compute()
    return result


def npu_geglu(call: Invocation) -> tuple[Tensor, Tensor]:
    call.require_series("A2", "A3", "310P")
    _gated(call)
    call.require(call["approximate"] in (0, 1), "approximate must be 0 or 1")
    result, activated = call.compute()
    return result, activated
