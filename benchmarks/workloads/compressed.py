"""Quantises a model with compressed-tensors, the format's own package."""

import torch
from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.quantization.utils import calculate_qparams

INT8 = {"num_bits": 8, "strategy": "channel"}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 64}
TOKENS = {"num_bits": 8, "strategy": "token", "dynamic": True}
SCHEMES = {"W8A16": (INT8, None), "W8A8": (INT8, TOKENS), "W4A16": (INT4, None)}


@torch.no_grad()
def write_with_compressed_tensors(folder, model, weights, inputs=None, ignore=("lm_head",)):
    """Round to the nearest level, and save. A static input takes its range from 32 tokens."""
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=list(ignore))
    seen = {}
    layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear)]
    hooks = [x.register_forward_pre_hook(seen.__setitem__) for x in layers]
    model(torch.arange(3, 35)[None])
    for hook in hooks:
        hook.remove()
    quantization.apply_quantization_config(model, config)
    for layer in (x for x in layers if hasattr(x, "weight_scale")):
        own = layer.quantization_scheme
        blocks = layer.weight.float()
        for axis, count in reversed(list(enumerate((1, *layer.weight_scale.shape)[-2:]))):
            blocks = blocks.unflatten(axis, (count, -1))
        ranges = {"weight": (blocks.amin((1, 3)), blocks.amax((1, 3)), own.weights)}
        if hasattr(layer, "input_scale"):
            ranges["input"] = (*seen[layer][0].float().aminmax(), own.input_activations)
        for name, given in ranges.items():
            for part, value in zip(("scale", "zero_point"), calculate_qparams(*given), strict=True):
                if (tensor := getattr(layer, f"{name}_{part}", None)) is not None:
                    tensor.copy_(value.view_as(tensor))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
