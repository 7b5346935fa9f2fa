"""Architectures that the patterns were not written against, unmodified, with random weights.

Each builder returns (module, args, kwargs), ready for torch.export.export.
"""

import torch
from torch import nn

from benchmarks.workloads import zoo

_TOKENS = {"vocab_size": 128, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
_WIDTHS = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 2}


def _transformers(name: str, **options):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**options)).eval()


def _language(name: str, **options):
    model = _transformers(name, use_cache=False, **_TOKENS, **options)
    return model, (torch.randint(1, 128, (2, 16)),), {}


def _decoder(name: str, layers: int, **options):
    return _language(name, num_hidden_layers=layers, **_WIDTHS, **options)


def _vision(name: str, **options):
    return _transformers(name, **options), (torch.randn(2, 3, 32, 32),), {}


def _diffusion(model: nn.Module, latents: torch.Tensor, **conditions):
    return (
        model.eval(),
        (latents,),
        {"timestep": torch.tensor([500]), **conditions, "return_dict": False},
    )


def gemma2(layers: int = 2):
    return _decoder("Gemma2ForCausalLM", layers, num_key_value_heads=1, head_dim=64)


def qwen3(layers: int = 2):
    return _decoder("Qwen3ForCausalLM", layers, num_key_value_heads=1, head_dim=64)


def phi3(layers: int = 2):
    return _decoder("Phi3ForCausalLM", layers)


def gpt_neox(layers: int = 2):
    return _decoder("GPTNeoXForCausalLM", layers)


def gptj(layers: int = 2):
    return _language("GPTJForCausalLM", n_embd=128, n_head=2, n_layer=layers, rotary_dim=32)


def cohere(layers: int = 2):
    return _decoder("CohereForCausalLM", layers)


def deepseek_v3(layers: int = 2):
    heads = {"qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 64}
    ranks = {"q_lora_rank": 32, "kv_lora_rank": 32}
    dense = {"num_key_value_heads": 2, "first_k_dense_replace": layers}
    return _decoder("DeepseekV3ForCausalLM", layers, **heads, **ranks, **dense)


def bloom(layers: int = 2):
    return _language("BloomForCausalLM", hidden_size=128, n_head=2, n_layer=layers)


def deberta(layers: int = 2):
    return _decoder("DebertaModel", layers)


def t5_encoder(layers: int = 2):
    widths = {"d_model": 128, "d_ff": 192, "num_heads": 2}
    return _language("T5EncoderModel", num_layers=layers, feed_forward_proj="gated-gelu", **widths)


def clip_text(layers: int = 2):
    model = _transformers("CLIPTextModel", num_hidden_layers=layers, **_TOKENS, **_WIDTHS)
    return model, (torch.randint(1, 128, (2, 16)),), {}


def vit(layers: int = 2):
    return _vision("ViTModel", image_size=32, patch_size=8, num_hidden_layers=layers, **_WIDTHS)


def resnet(layers: int = 2):
    model, args, kwargs = _vision(
        "ResNetModel", embedding_size=16, hidden_sizes=[64], depths=[layers]
    )
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):  # As initialised, it is nearly the identity.
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 2)
    return model, args, kwargs


def convnext(layers: int = 2):
    stage = {"num_stages": 1, "hidden_sizes": [64], "depths": [layers]}
    return _vision("ConvNextModel", layer_scale_init_value=0.5, **stage)


def unet(layers: int = 2):
    from diffusers import UNet2DModel

    model = UNet2DModel(
        block_out_channels=(64,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=layers,
        attention_head_dim=64,
        norm_num_groups=8,
    )
    return _diffusion(model, torch.randn(1, 3, 8, 8))


def pixart(layers: int = 2):
    from diffusers import PixArtTransformer2DModel

    model = PixArtTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=64,
        num_layers=layers,
        cross_attention_dim=128,
        caption_channels=32,
        sample_size=8,
    )
    return _diffusion(model, torch.randn(1, 4, 8, 8), encoder_hidden_states=torch.randn(1, 8, 32))


def sd3(layers: int = 2):
    from diffusers import SD3Transformer2DModel

    model = SD3Transformer2DModel(
        sample_size=8,
        num_layers=layers,
        num_attention_heads=2,
        attention_head_dim=64,
        joint_attention_dim=32,
        caption_projection_dim=128,
        pooled_projection_dim=32,
        pos_embed_max_size=8,
        qk_norm="rms_norm",
    )
    text = {
        "encoder_hidden_states": torch.randn(1, 8, 32),
        "pooled_projections": torch.randn(1, 32),
    }
    return _diffusion(model, torch.randn(1, 16, 8, 8), **text)


class MMoE(nn.Module):
    """Multi-gate mixture of experts: each task has its own blend of shared experts."""

    def __init__(
        self, layers: int, fields: int = 4, width: int = 64, experts: int = 4, tasks: int = 2
    ):
        super().__init__()

        def block():
            return nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()

        def expert():
            return nn.Sequential(*(part for _ in range(layers) for part in block()))

        self.tables = nn.ModuleList(nn.Embedding(100, width // fields) for _ in range(fields))
        self.experts = nn.ModuleList(expert() for _ in range(experts))
        self.gates = nn.ModuleList(nn.Linear(width, experts) for _ in range(tasks))
        self.towers = nn.ModuleList(nn.Linear(width, 1) for _ in range(tasks))

    def forward(self, ids):
        x = torch.cat([table(ids[:, field]) for field, table in enumerate(self.tables)], 1)
        opinions = torch.stack([expert(x) for expert in self.experts], 1)
        blends = ((gate(x).softmax(-1).unsqueeze(-1) * opinions).sum(1) for gate in self.gates)
        return [tower(blend).sigmoid() for tower, blend in zip(self.towers, blends, strict=True)]


def mmoe(layers: int = 2):
    return MMoE(layers).eval(), (torch.randint(100, (64, 4)),), {}


_DECODERS = (gemma2, qwen3, phi3, gpt_neox, gptj, cohere, deepseek_v3, bloom)
_ENCODERS = (deberta, t5_encoder, clip_text)
_IMAGES = (vit, resnet, convnext, unet, pixart, sd3)
OTHERS = {make.__name__: make for make in (*_DECODERS, *_ENCODERS, *_IMAGES, mmoe)}


def build(name: str, dtype: torch.dtype = torch.float32, device: str = "cpu", layers: int = 2):
    """One of these models with the same weights and inputs each time, in a dtype on a device."""
    return zoo.seeded(OTHERS[name], dtype, device, layers)
