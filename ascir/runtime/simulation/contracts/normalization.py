"""Contracts of the normalization operators."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import Invocation, contract


def _trailing(call: Invocation, name: str, x: Tensor) -> Tensor:
    """Return a parameter, whose shape says which axes of `x` are normalised."""
    parameter: Tensor = call[name]
    covers = parameter.dim() and parameter.shape == x.shape[-parameter.dim() :]
    call.require(covers, f"{name} must have the shape of the trailing axes")
    return parameter


def _addend(call: Invocation, *parameters: str) -> Tensor:
    x = call.operand("x1", 1)
    call.require(call["x2"].shape == x.shape, "x1 and x2 must have one shape")
    for name in ("x2", *parameters):
        call.require(call[name].dtype is x.dtype, f"{name} must have the dtype of x1")
    for name in parameters:
        _trailing(call, name, x)
    return x


@contract(
    "(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)", has_legacy_form=True
)
def npu_rms_norm(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P", "950")
    x = call.operand("input", 2, may_be_empty=True)
    gamma = _trailing(call, "gamma", x)
    if call.series == "310P":
        call.require(gamma.dtype is x.dtype, "on 310P gamma must have the input's dtype")
        wide = x.shape[-1] * x.element_size() >= 32
        call.require(wide, "on 310P the last axis must hold at least 32 bytes")
    call.require(gamma.dtype in (x.dtype, torch.float32), "gamma must be float32 or like the input")
    return call.compute()


@contract(
    "(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)",
    has_legacy_form=True,
)
def npu_add_rms_norm(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P", "950")
    _addend(call, "gamma")
    result, rstd, total = call.compute()
    if call.series == "310P":
        rstd.fill_(torch.nan)
    return result, rstd, total


@contract(
    "(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, float epsilon=1e-05, "
    "bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)",
    has_legacy_form=True,
)
def npu_add_layer_norm(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P")
    _addend(call, "gamma", "beta")
    # With more axes, the device and the shape function disagree on the rank of the statistics.
    call.require(call["gamma"].dim() == call["beta"].dim() == 1, "gamma and beta must be 1-D")
    result, mean, rstd, total = call.compute()
    if not call["additional_output"]:
        total = total.new_full((), torch.nan).expand(total.shape)  # The device writes none of it.
    return result, mean, rstd, total


def _gradient_of(call: Invocation, x: Tensor, name: str) -> Tensor:
    return call.typed(name, x.dtype, x.shape, "have the shape and dtype of the input").float()


def _statistic(call: Invocation, x: Tensor, name: str) -> Tensor:
    call.require(call["gamma"].shape == x.shape[-1:], "gamma is simulated for the last axis only")
    return call.typed(name, torch.float32, (*x.shape[:-1], 1), "be one float32 for each row")


@contract("(Tensor dy, Tensor input, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)")
def npu_rms_norm_backward(call: Invocation) -> Any:
    call.require_series("A2", "A3", "950")
    x, gamma = call.operand("input", 2), call["gamma"]
    call.require(gamma.dtype in (x.dtype, torch.float32), "gamma must be float32 or like the input")
    dy, rstd = _gradient_of(call, x, "dy"), _statistic(call, x, "rstd")
    normal = x * rstd
    dx = (dy * gamma - normal * (dy * gamma * normal).mean(-1, keepdim=True)) * rstd
    return dx.to(x.dtype).contiguous(), (dy * normal).flatten(0, -2).sum(0)


@contract(
    "(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, Tensor mean, Tensor gamma, "
    "Tensor? dsum_opt) -> (Tensor, Tensor, Tensor, Tensor)",
    has_legacy_form=True,
)
def npu_add_layer_norm_backward(call: Invocation) -> Any:
    """Require both gradients, since torch_npu would fill a missing one in a launch of its own."""
    call.require_series("A2", "A3")
    x = _addend(call, "gamma")
    call.require(x.dim() >= 2, "x1 must have rank 2 to 8")
    dy, dsum = (_gradient_of(call, x, name) for name in ("dy_opt", "dsum_opt"))
    mean, rstd = (_statistic(call, x, name) for name in ("mean", "rstd"))
    call.require(all(y.is_contiguous() for y in call.arguments.values()), "it takes no strides")
    normal, scaled = (x.float() + call["x2"] - mean) * rstd, dy * call["gamma"]
    along = scaled.mean(-1, keepdim=True) + normal * (scaled * normal).mean(-1, keepdim=True)
    dx = ((scaled - along) * rstd + dsum).to(x.dtype)
    return dx, dx, (dy * normal).flatten(0, -2).sum(0), dy.flatten(0, -2).sum(0)


@contract(
    "(Tensor input, Tensor? weight, Tensor? bias, int group, float eps=1e-05) -> (Tensor, Tensor, "
    "Tensor)"
)
def npu_group_norm_silu(call: Invocation) -> Any:
    require, group = call.require, call["group"]
    call.require_series("A2", "310P")
    x = call.operand("input", 2)
    require(group > 0 and x.shape[1] % group == 0, "group must be a divisor of the channels")
    require(call["eps"] > 0, "eps must be positive")
    parameters = [call[name] for name in ("weight", "bias") if call[name] is not None]
    require(all(p.shape == x.shape[1:2] for p in parameters), "weight and bias must be [C]")
    dtypes = {p.dtype for p in parameters}
    require(len(dtypes) <= 1, "weight and bias must have one dtype")
    require(dtypes <= {x.dtype, torch.float32}, "weight and bias must be float32 or like the input")
    result, mean, rstd = call.compute()
    if dtypes - {x.dtype}:
        # The manual and the shape function then disagree on the dtype of the statistics.
        mean.fill_(torch.nan)
        rstd.fill_(torch.nan)
    return result, mean, rstd
