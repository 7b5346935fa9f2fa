"""Today's kinds of layer, as unmodified transformers models in bf16.

A builder takes the number of layers of its kind. Attention, or what stands in its place, has its
published width. Feed-forward layers and experts are narrowed, so that a checkpoint is under 1 GB.
"""

import torch
import transformers

_COMMON = {
    "vocab_size": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
    "intermediate_size": 1024,
    "max_position_embeddings": 16384,
}


def _causal(family: str, **settings):
    config = getattr(transformers, f"{family}Config")(**_COMMON | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _before_full_attention(kind: str, layers: int) -> dict:
    return {"num_hidden_layers": layers + 1, "layer_types": [kind] * layers + ["full_attention"]}


def qwen3_5(layers: int):
    """Qwen3.5-9B: a causal convolution and the gated delta rule."""
    return _causal("Qwen3_5Text", **_before_full_attention("linear_attention", layers))


def deepseek_v3(layers: int):
    """Latent attention."""
    return _causal("DeepseekV3", num_hidden_layers=layers, first_k_dense_replace=layers)


def deepseek_v32(layers: int):
    """Latent attention over the keys that an indexer picks."""
    return _causal("DeepseekV32", num_hidden_layers=layers, first_k_dense_replace=layers)


def gpt_oss(layers: int):
    """Sinks, a sliding window, and experts with biases and a clamped gate."""
    kinds = _before_full_attention("sliding_attention", layers)
    return _causal("GptOss", **kinds, num_local_experts=8, intermediate_size=512)


def qwen3(layers: int):
    """Qwen3-4B, with its whole feed-forward layers."""
    widths = {"hidden_size": 2560, "intermediate_size": 9728, "num_key_value_heads": 8}
    return _causal("Qwen3", num_hidden_layers=layers, **widths)


def qwen3_32b(layers: int):
    """Qwen3-32B, with its whole vocabulary too."""
    widths = {"hidden_size": 5120, "intermediate_size": 25600, "vocab_size": 151936}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    return _causal("Qwen3", num_hidden_layers=layers, **widths, **heads)


def qwen3_moe(layers: int):
    """Qwen3-30B-A3B, with 16 of its 128 experts."""
    return _causal("Qwen3Moe", num_hidden_layers=layers, num_experts=16, head_dim=128)


BY_NAME = {build.__name__: build for build in (qwen3_5, deepseek_v3, deepseek_v32, gpt_oss)}
