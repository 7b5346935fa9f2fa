"""One decoding step of unmodified transformers models, at their published widths, in bf16.

Each builder takes a number of layers and returns (module, args, kwargs). Build it through `hollow`,
or with `small=True`, which gives a size that can be run.
"""

import torch
import transformers

_STATE = ("keys", "values", "cumulative_length")
_SMALL = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


class Step(torch.nn.Module):
    """A causal language model over a `StaticCache` that it owns, with left padding."""

    def __init__(self, model, batch: int, length: int) -> None:
        super().__init__()
        self.model, config = model, model.config
        self.cache = transformers.StaticCache(config=config, max_cache_len=length)
        depth = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        if rank := getattr(config, "kv_lora_rank", None):  # It caches two latents.
            latents = [
                torch.empty(batch, 1, 0, n, dtype=model.dtype)
                for n in (rank, config.qk_rope_head_dim)
            ]
            for layer in self.cache.layers:
                layer.lazy_initialization(*latents)
        else:
            self.cache.early_initialization(batch, heads, depth, model.dtype, model.device)
        for index, layer in enumerate(self.cache.layers):
            for name in _STATE:
                self.register_buffer(f"{name}{index}", getattr(layer, name), persistent=False)

    def forward(self, tokens, positions, mask):
        for index, layer in enumerate(self.cache.layers):  # So that export sees buffers.
            for name in _STATE:
                setattr(layer, name, getattr(self, f"{name}{index}"))
        given = {"input_ids": tokens, "position_ids": positions, "attention_mask": mask}
        return self.model(**given, cache=self.cache, use_cache=True, logits_to_keep=1).logits


class DynamicInt8(torch.nn.Module):
    """W8A8: a scale for each token, and one for each output channel."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        scale = linear.weight.detach().float().abs().amax(1) / 127
        self.register_buffer("weight", (linear.weight / scale[:, None]).round().to(torch.int8))
        self.register_buffer("scale", scale)

    def forward(self, x):
        rows = x.flatten(0, -2).float()
        scale = rows.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
        sums = torch._int_mm(
            (rows / scale).round().clamp(-128, 127).to(torch.int8), self.weight.t()
        )
        return (sums * scale * self.scale).to(x.dtype).unflatten(0, x.shape[:-1])


class WeightOnlyInt8(DynamicInt8):
    def forward(self, x):
        weight = self.weight.to(x.dtype) * self.scale.to(x.dtype)[:, None]
        return torch.nn.functional.linear(x, weight)


def decode(
    family: str, layers: int, small: bool, dtype=torch.bfloat16, options=None, linear=None, **widths
):
    """One token for each of 32 sequences, over a cache of 8,192."""
    tokens = {"vocab_size": 2048, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    if small and "moe_intermediate_size" in widths:
        widths["moe_intermediate_size"] = 64
    config = getattr(transformers, f"{family}Config")(
        num_hidden_layers=layers, **tokens, **widths | (_SMALL if small else {})
    )
    if family == "DeepseekV3":
        config.num_key_value_heads = config.num_attention_heads
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **options or {})
    for parent in list(model.model.layers.modules()) if linear else ():
        for name, child in parent.named_children():
            if type(child) is torch.nn.Linear:
                setattr(parent, name, linear(child))
    batch, length = (2, 32) if small else (32, 8192)
    inputs = torch.randint(3, 2048, (batch, 1)), torch.zeros(batch, 1, dtype=torch.long)
    return (
        Step(model.eval(), batch, length),
        (*inputs, torch.ones(batch, length, dtype=torch.long)),
        {},
    )


def qwen3_decode(layers: int, small: bool = False):
    return decode("Qwen3", layers, small, head_dim=128, **QWEN3_8B)


def llama3_decode(layers: int, small: bool = False):
    return decode("Llama", layers, small, head_dim=128, **QWEN3_8B | {"intermediate_size": 14336})


def qwen3_w8a8(layers: int, small: bool = False):
    return decode("Qwen3", layers, small, linear=DynamicInt8, head_dim=128, **QWEN3_8B)


def qwen3_w8a16(layers: int, small: bool = False):
    return decode("Qwen3", layers, small, linear=WeightOnlyInt8, head_dim=128, **QWEN3_8B)


def qwen3_moe(layers: int, small: bool = False):
    """Qwen3-30B-A3B."""
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    widths = {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4}
    options = {"experts_implementation": "grouped_mm"}
    return decode(
        "Qwen3Moe",
        layers,
        small,
        options=options,
        head_dim=128,
        norm_topk_prob=True,
        **experts,
        **widths,
    )


def deepseek_mla(layers: int, small: bool = False):
    """DeepSeek-V2-Lite's attention, with dense feed-forward layers."""
    widths = {"hidden_size": 2048, "intermediate_size": 10944, "num_attention_heads": 16}
    return decode(
        "DeepseekV3", layers, small, first_k_dense_replace=layers, num_key_value_heads=16, **widths
    )


SERVING = {
    build.__name__: build
    for build in (qwen3_decode, llama3_decode, qwen3_w8a8, qwen3_w8a16, qwen3_moe, deepseek_mla)
}
