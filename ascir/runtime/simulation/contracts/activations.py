"""Contracts of the activations, plain and gated."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import Invocation, contract


@contract("(Tensor input) -> Tensor", has_legacy_form=True)
def npu_fast_gelu(call: Invocation) -> Any:
    call.require(call.series != "310P", "310P has another formula, which is not simulated")
    call.require_series("A2", "A3")
    call.operand("input", may_be_empty=True)
    return call.compute()


@contract('(Tensor input, *, str approximate="none") -> Tensor')
def npu_gelu(call: Invocation) -> Any:
    call.require_series("A2", "310P")
    call.operand("input")
    call.require(call["approximate"] in ("none", "tanh"), "approximate must be 'none' or 'tanh'")
    return call.compute()


def _gated(call: Invocation) -> Tensor:
    x, dim = call.operand("input", 1), call["dim"]
    call.require(-x.dim() <= dim < x.dim(), "dim is out of range")
    call.require(x.shape[dim] % 2 == 0, "the size along dim must be even")
    return x


@contract("(Tensor input, int dim=-1) -> Tensor")
def npu_swiglu(call: Invocation) -> Any:
    call.require_series("A2", "A3", "950")
    call.require(_gated(call).is_contiguous(), "input must be contiguous")
    return call.compute()


@contract("(Tensor grad_output, Tensor input, int dim=-1) -> Tensor")
def npu_swiglu_backward(call: Invocation) -> Any:
    call.require_series("A2", "A3", "950")
    x = _gated(call)
    gate, linear = x.float().chunk(2, call["dim"])
    dy = call.typed("grad_output", x.dtype, gate.shape, "be like half of the input")
    call.require_contiguous("input", "grad_output")
    opened = gate.sigmoid()
    halves = dy * linear * opened * (1 + gate * (1 - opened)), dy * gate * opened
    return torch.cat(halves, call["dim"]).to(x.dtype)


@contract(
    "(Tensor input, int dim=-1, int approximate=1, bool activate_left=False) -> (Tensor, Tensor)"
)
def npu_geglu(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P")
    _gated(call)
    call.require(call["approximate"] in (0, 1), "approximate must be 0 or 1")
    return call.compute()
