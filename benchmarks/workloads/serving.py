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


def decode(family: str, layers: int, small: bool, dtype=torch.bfloat16, options=None, **widths):
    """One token for each of 32 sequences, over a cache of 8,192."""
    tokens = {"vocab_size": 2048, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(
        num_hidden_layers=layers, **tokens, **widths | (_SMALL if small else {})
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **options or {})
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


SERVING = {build.__name__: build for build in (qwen3_decode, llama3_decode)}
