"""Writes a model as a quantised checkpoint, by rounding to the nearest level.

A scheme takes a layer's weight and bias in fp32. It returns the layer's tensors in its format, and
the layer that those mean. `test/fixtures/quantized` has folders from the formats' own writers.
"""

import functools
import json
import types
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

FP8 = torch.float8_e4m3fn


class Meant(nn.Module):
    def __init__(self, weight, bias, activations=lambda x: x):
        super().__init__()
        self.register_buffer("weight", weight.float())
        self.register_buffer("bias", None if bias is None else bias.float())
        self.activations = activations

    def forward(self, x):
        return F.linear(self.activations(x.float()), self.weight, self.bias).to(x.dtype)


def by_token(x, steps=127):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / steps
    return (x / scale).round() * scale


def rounded(weight, steps, group=None, zeros=(0, 1)):
    """Return signed levels, the scale and zero point of each group, and the weight they mean."""
    grouped = weight.unflatten(1, (-1, group or weight.shape[1]))
    scale = (grouped.abs().amax(2, keepdim=True) / steps).bfloat16().float()
    zero = torch.randint(*zeros, scale.shape)
    levels = ((grouped / scale).round() + zero).clamp(-steps - 1, steps)
    meant = ((levels - zero) * scale).flatten(1)
    return levels.flatten(1).to(torch.int8), scale[..., 0], zero[..., 0], meant


def words(levels, bits=4, order=None):
    """Pack along the last axis, after adding half the range."""
    fields = (levels.int() + (1 << bits - 1)).unflatten(-1, (-1, 32 // bits))
    shifted = (fields[..., order] if order else fields) << torch.arange(0, 32, bits).int()
    return shifted.sum(-1, dtype=torch.int32)


def dynamic(weight, bias, steps=127, input_steps=127, group=None):
    levels, scale, _, meant = rounded(weight, steps, group)
    tensors = {"weight": levels, "weight_scale": scale, "weight_offset": 0 * scale}
    return tensors, Meant(meant, bias, functools.partial(by_token, steps=input_steps))


def static(weight, bias, step=0.04, offset=3.0):
    levels, scale, *_ = rounded(weight, 127)
    both = step * scale[:, 0]
    folded = ((0 if bias is None else bias / both) - offset * levels.float().sum(1)).round().int()
    tensors = {"weight": levels, "deq_scale": both, "quant_bias": folded}
    tensors |= {"input_scale": torch.tensor([step]), "input_offset": torch.tensor([offset])}
    return tensors, Meant(
        levels * both[:, None],
        folded * both,
        lambda x: (x / step + offset).round().clamp(-128, 127),
    )


def weight_only(weight, bias, group=None, zeros=(0, 1)):
    levels, scale, zero, meant = rounded(weight, 127, group, zeros)
    tensors = {"weight": levels, "weight_scale": scale, "weight_offset": zero.float()}
    return tensors, Meant(meant, bias)


def w4a8(weight, bias):
    tensors, meant = dynamic(weight, bias, steps=7)
    pairs = tensors["weight"][::2] & 15 | tensors["weight"][1::2] << 4
    return tensors | {"weight": pairs, "scale_bias": 8 * meant.weight.sum(1, keepdim=True)}, meant


def awq(weight, bias, group=128):
    levels, scale, zero, meant = rounded(weight, 7, group, (-2, 3))
    pack = functools.partial(words, order=[0, 2, 4, 6, 1, 3, 5, 7])
    tensors = {"qweight": pack(levels.T), "qzeros": pack(zero.T), "scales": scale.T.half()}
    return tensors, Meant(meant, bias)


def gptq(weight, bias, group=128, bits=4, zeros=(0, 1), shuffles=False, less=1):
    inputs, seeded = weight.shape[1], torch.Generator().manual_seed(0)
    order = torch.randperm(inputs, generator=seeded) if shuffles else torch.arange(inputs)
    padded, back = F.pad(weight[:, order], (0, -inputs % group)), order.argsort()
    levels, scale, zero, meant = rounded(padded, (1 << bits - 1) - 1, group, zeros)
    tensors = {"qweight": words(levels[:, back], bits).T, "qzeros": words(zero.T - less, bits)}
    tensors |= {"scales": scale.T.half(), "g_idx": (back // group).int()}
    return tensors, Meant(meant[:, back], bias)


def fp8_blocks(x, height, width):
    """Return the codes, the scale of each block, and the matrix that they mean."""
    scale = F.max_pool2d(x.abs()[None], (height, width), ceil_mode=True)[0].clamp(min=1e-12) / 448
    spread = torch.kron(scale, torch.ones(height, width))[: len(x), : x.shape[1]]
    codes = (x / spread).clamp(-448, 448).to(FP8)
    return codes, scale, codes.float() * spread


def fp8(weight, bias, block=(128, 128), name="weight_scale_inv"):
    height, width = block or (1, weight.shape[1])
    codes, scale, meant = fp8_blocks(weight, height, width)
    return {"weight": codes, name: scale}, Meant(
        meant, bias, lambda x: fp8_blocks(x.flatten(0, -2), 1, width)[2].view_as(x)
    )


def _run_experts(self, x, chosen, weights):
    total = torch.zeros_like(x, dtype=torch.float32)
    for number in chosen.unique().tolist():
        tokens, places = torch.where(chosen == number)
        gate, up, down = self.get_submodule(str(number)).children()
        rows = down(self.act_fn(gate(x[tokens])) * up(x[tokens]))
        total.index_add_(0, tokens, rows.float() * weights[tokens, places, None])
    return total.to(x.dtype)


def _split_experts(model, names):
    """Give each expert linear layers of its own, as checkpoints store them."""
    for module in [
        x for x in model.modules() if hasattr(x, "gate_up_proj") and hasattr(x, "has_gate")
    ]:
        for number, (both, down) in enumerate(
            zip(module.gate_up_proj, module.down_proj, strict=True)
        ):
            module.add_module(str(number), expert := nn.Module())
            for name, weight in zip(names, (*both.chunk(2), down), strict=True):
                expert.add_module(name, layer := nn.Linear(*weight.shape[::-1], False, "meta"))
                layer.weight = nn.Parameter(weight.detach().clone())
        del module.gate_up_proj, module.down_proj
        module.forward = types.MethodType(_run_experts, module)


@torch.no_grad()
def write(folder, model, choose, settings=None, experts=("gate_proj", "up_proj", "down_proj")):
    """Write the folder, and return the model that it means.

    `choose` gives a layer's scheme by its name, or None for floats. For msModelSlim's format there
    are no `settings`, and it gives the layer's type.
    """
    _split_experts(model, experts)
    state, kinds = dict(model.state_dict()), {}
    for name, layer in list(model.named_modules()):
        is_projection = name.endswith(("_proj", "_proj_with_mqa", *experts))
        if isinstance(layer, nn.Linear) and is_projection and (chosen := choose(name)):
            bias = None if layer.bias is None else layer.bias.float()
            tensors, meant = MODELSLIM.get(chosen, chosen)(
                state.pop(f"{name}.weight").float(), bias
            )
            state |= {f"{name}.{part}": tensor.contiguous() for part, tensor in tensors.items()}
            kinds |= {f"{name}.{part}": chosen for part in tensors}
            model.set_submodule(name, meant)
    if model.config.tie_word_embeddings:
        del state["lm_head.weight"]
    model.config.architectures = [type(model).__name__]
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    config = model.config.to_dict() | ({"quantization_config": settings} if settings else {})
    (folder / "config.json").write_text(json.dumps(config))
    save_file(state, folder / f"{'model' if settings else 'quant_model_weights'}.safetensors")
    if not settings:
        description = {"version": "1.0.0"} | {name: kinds.get(name, "FLOAT") for name in state}
        (folder / "quant_model_description.json").write_text(json.dumps(description))
    return model


MODELSLIM = {
    "W8A8_DYNAMIC": dynamic,
    "W8A8": static,
    "W8A16": weight_only,
    "W4A8_DYNAMIC": w4a8,
    "W4A4_DYNAMIC": functools.partial(dynamic, steps=7, input_steps=7),
    "WFP8AFP8_DYNAMIC": functools.partial(fp8, block=None, name="weight_scale"),
}


def modelslim(kind, experts=None):
    """Return a writer of layers of this type, and of experts of that one."""
    return functools.partial(
        write, choose=lambda name: (experts if ".experts." in name else None) or kind
    )


def with_settings(scheme, settings, **options):
    chosen = functools.partial(scheme, **options)
    return functools.partial(write, choose=lambda name: chosen, settings=settings)


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
BLOCK_FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
