"""The modules that compute quantised layers, in plain PyTorch that the compiler's rules fuse.

Whatever the format, their tensors lie as Huawei's matmuls read them, so loading copies none.
"""

import types
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ascir.checkpoints.models import Absent
from ascir.checkpoints.quantized.activations import Activations, rounded
from ascir.checkpoints.quantized.small_floats import FP8, scaled_linear

OF_INPUT = ("smoothing", "order", "input_scale", "input_zero")
PARTS = ("levels", "scale", "offset", "bias", *OF_INPUT)


class QuantizedLinear(nn.Module):
    """A linear layer, or one for each expert, whose tensors then have a leading axis.

    `levels` is int8 or fp8 `[outputs, inputs]`, or two fp4 in each uint8. Or it is int32
    `[inputs, outputs / 8]`, with eight int4 in each, the lowest first. `scale` and `offset` have
    its axes, with one element for a group. The weight is `(levels + offset) * scale`.

    The input is multiplied by `smoothing`, put in `order`, and rounded with `input_scale` and
    `input_zero`. All but `levels` and `scale` are optional.
    """

    bias: Tensor | None

    def __init__(
        self,
        activations: Activations,
        tensors: Mapping[str, Tensor],
        dtype: torch.dtype,
        name: str = "a layer",
    ) -> None:
        super().__init__()
        self.activations = activations
        for part, tensor in {"bias": None, **tensors}.items():
            self.register_buffer(part, tensor)
        # Models ask a weight for its dtype. One that computed with it would skip the scheme.
        self.weight: Any = Absent(f"the model's code reads the quantised weight of {name} itself")
        vars(self.weight).update(dtype=dtype, device=torch.device("cpu"))
        *_, rows, columns = (levels := tensors["levels"]).shape
        if levels.dtype is torch.int32:
            self.out_features, self.in_features = 8 * columns, rows
        else:
            self.out_features = rows
            self.in_features = 2 * columns if levels.dtype is torch.uint8 else columns

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, activations={self.activations.value!r}"

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Tensor:
        """Multiply, each row by the weight of its entry in `experts` if those are given."""
        own: dict[str, Any] = dict(self.named_buffers(remove_duplicate=False))
        own = own if experts is None else {name: tensor[experts] for name, tensor in own.items()}
        dtype, bias = x.dtype, own.get("bias")
        if "smoothing" in own:
            x = x * own["smoothing"].to(dtype)
        if "order" in own:
            x = x.index_select(-1, own["order"]) if experts is None else x.gather(1, own["order"])
        if own["levels"].dtype in (FP8, torch.uint8):
            return scaled_linear(x, own["levels"], own["scale"], bias, self.activations.value)
        if self.activations is not Activations.FLOAT:
            x = rounded(x, self.activations, own.get("input_scale"), own.get("input_zero"))
            # Matmuls of two int8 sum exactly. Any other takes the model's floats.
            is_exact = own["levels"].dtype is torch.int8 and own["scale"].shape[-1] == 1
            has_zero = self.activations is Activations.INT8_ASYMMETRIC or "offset" in own
            has_zero |= self.activations is Activations.STATIC and "input_zero" in own
            x = x if is_exact and (experts is None or not has_zero) else x.to(dtype)
        weight = _dequantized(own["levels"], own["scale"], own.get("offset")).to(x.dtype)
        bias = None if bias is None else bias.to(x.dtype)
        if experts is None:
            return F.linear(x, weight.mT, bias).to(dtype)
        product = torch.bmm(x.unsqueeze(1), weight).squeeze(1)
        return (product if bias is None else product + bias).to(dtype)


def _dequantized(levels: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    """Return `[inputs, outputs]` in fp32."""
    if levels.dtype is torch.int32:
        shifts = torch.arange(28, -4, -4, dtype=torch.int32, device=levels.device)
        levels = ((levels.unsqueeze(-1) << shifts) >> 28).flatten(-2)
    else:
        levels, scale, offset = levels.mT, scale.mT, None if offset is None else offset.mT
    groups: Tensor = levels.float().unflatten(-2, (scale.shape[-2], -1))
    groups = groups if offset is None else groups + offset.unsqueeze(-2)
    return (groups * scale.unsqueeze(-2)).flatten(-3, -2)


def install(model: nn.Module, name: str, layer: QuantizedLinear) -> None:
    """Put the layer in place of a linear layer, or of a weight of experts."""
    owner, _, attribute = name.rpartition(".")
    if isinstance(getattr(parent := model.get_submodule(owner), attribute), Tensor):
        parent.forward = types.MethodType(_forward_of_experts, parent)
    delattr(parent, attribute)
    parent.add_module(attribute, layer.eval())


def _forward_of_experts(self: Any, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Run transformers' module of experts, one or both of whose weights are now layers."""
    (tokens, count), experts = chosen.shape, chosen.reshape(-1)

    def project(rows: Tensor, weight: Any) -> Any:
        if isinstance(weight, nn.Module):
            return weight(rows, experts)
        matrices = weight[experts] if self.is_transposed else weight[experts].mT
        return torch.bmm(rows.unsqueeze(1), matrices).squeeze(1)

    # Rows are rounded after routing, since torch_npu 2.9.0 does not always route their scales.
    rows = x.repeat_interleave(count, 0)
    if self.has_gate:
        hidden = self._apply_gate(project(rows, self.gate_up_proj))
    else:
        hidden = self.act_fn(project(rows, self.up_proj))
    outputs: Tensor = project(hidden, self.down_proj).view(tokens, count, x.shape[1])
    return (outputs * weights.unsqueeze(-1)).sum(1).to(x.dtype)


def add_bias(norm: Any, inputs: Any, result: Tensor) -> Any:
    """A forward hook for an RMSNorm that gained a bias when outliers were smoothed."""
    return result + norm.bias


def schemes_of(model: nn.Module) -> dict[str, str]:
    """Return how each quantised layer rounds its input, which its tensors do not show."""
    layers = model.named_modules()
    return {name: x.activations.value for name, x in layers if isinstance(x, QuantizedLinear)}
