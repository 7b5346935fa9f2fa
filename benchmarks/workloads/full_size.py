"""Unmodified transformers and diffusers architectures at their published widths, in bf16.

Each builder takes a number of layers and returns (module, args, kwargs). Build them through
`dry_run.hollow`. With `small`, a model keeps its heads' size but has few of them, and few tokens.
"""

import torch

BF16 = torch.bfloat16


def _states(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=BF16).normal_()


def _decoder(model, layers: int, small: bool, intermediate: int):
    heads, tokens = (8, 16) if small else (32, 2048)
    config = model.config_class(
        vocab_size=2048,
        hidden_size=128 * heads,
        intermediate_size=intermediate * heads // 32,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        head_dim=128,
        use_cache=False,
    )
    return model._from_config(config, dtype=BF16).eval(), (torch.randint(2048, (1, tokens)),), {}


def qwen3(layers: int, small: bool = False):
    """Qwen3-8B, a prompt of 2,048 tokens."""
    from transformers import Qwen3Model

    return _decoder(Qwen3Model, layers, small, 12288)


def llama3(layers: int, small: bool = False):
    """Llama-3-8B, a prompt of 2,048 tokens."""
    from transformers import LlamaModel

    return _decoder(LlamaModel, layers, small, 14336)


def bert_large(layers: int, small: bool = False):
    """32 padded texts of 384 tokens."""
    from transformers import BertConfig, BertModel

    heads, batch = (4, (3, 16)) if small else (16, (32, 384))
    config = BertConfig(
        vocab_size=2048,
        hidden_size=64 * heads,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=256 * heads,
    )
    mask = torch.ones(batch, dtype=torch.long)
    mask[1, batch[1] * 3 // 4 :] = mask[2] = 0
    model = BertModel._from_config(config, dtype=BF16).eval()
    return model, (torch.randint(2048, batch),), {"attention_mask": mask}


def _flux(double: int, single: int, small: bool):
    from diffusers import FluxTransformer2DModel

    heads, patches, words = (4, 16, 8) if small else (24, 4096, 512)
    model = FluxTransformer2DModel(
        num_layers=double, num_single_layers=single, num_attention_heads=heads
    )
    inputs = {
        "hidden_states": _states(1, patches, 64),
        "encoder_hidden_states": _states(1, words, 4096),
        "pooled_projections": _states(1, 768),
        "timestep": _states(1),
        "img_ids": _states(patches, 3),
        "txt_ids": _states(words, 3),
        "return_dict": False,
    }
    return torch.nn.Module.to(model, BF16).eval(), (), inputs


def flux_double(layers: int, small: bool = False):
    """FLUX.1 at 1024 x 1024: its two-stream blocks."""
    return _flux(layers, 1, small)


def flux_single(layers: int, small: bool = False):
    return _flux(1, layers, small)


def wan(layers: int, small: bool = False):
    """Wan 2.1 14B, 81 frames of 480p: 32,760 tokens. As in a checkpoint, some weights stay fp32."""
    from diffusers import WanTransformer3DModel

    heads, video, words = (4, (2, 8, 8), 4) if small else (40, (21, 60, 104), 512)
    model = WanTransformer3DModel(
        num_layers=layers, num_attention_heads=heads, ffn_dim=1024 if small else 13824
    )
    for name, weight in model.named_parameters():
        if not any(kept in name for kept in model._keep_in_fp32_modules):
            weight.data = weight.data.to(BF16)
    inputs = {
        "hidden_states": _states(1, 16, *video),
        "timestep": torch.tensor([500]),
        "encoder_hidden_states": _states(1, words, 4096),
        "return_dict": False,
    }
    return model.eval(), (), inputs


FULL_SIZE = {x.__name__: x for x in (qwen3, llama3, bert_large, flux_double, flux_single, wan)}
