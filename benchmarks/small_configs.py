"""Shrinks any configuration of transformers, by the names that its settings usually have.

Widths and numbers of heads shrink by one factor, so a head keeps its depth.
"""

import copy
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

HEADS, EXPERTS, VOCABULARY = 4, 8, 256
_WIDEST = 1024

_DEPTH = re.compile(
    r"(num|n)_(hidden_|decoder_|encoder_)?(layers?|blocks)|(de|en)coder_layers|depth"
)
# An indexer keeps its heads. With few, many of its scores tie at 0, and any pick is right.
_HEADS = re.compile(r"^(?!index).*heads$|^n_head$|^(mamba_)?n_?groups$")
_WIDTH = re.compile(
    r"(hidden|intermediate|embedding|ffn|ff|inner|embed|proj|input|output)_(size|dim|width)(_mlp)?$"
    r"|^(d_model|d_ff|d_inner|dff|n_embd|n_inner|emb_dim|dim_ff|lru_width|mamba_d_ssm)$"
)
_FEED_FORWARD = re.compile(r"intermediate|ffn|_ff|dff")
_MOST = {
    r"(num|n)_(local_|routed_|sparse_)?experts$|^zero_expert_num$": EXPERTS,
    r"experts_per_tok|^(moe_top_?k|moe_k|top_k_experts|n_group|num_expert_group)$": 2,
    r"^topk_group$|^encoder_sparse_step$|^decoder_sparse_step$": 1,
    r"^first_k_dense|^(num|n)_dense_layers$|^moe_layer_start_index$|kv_shared_layers$": 0,
    r"_layer_period$": 2,
    r"_layer_offset$": 1,
    r"vocab": VOCABULARY,
}
_REACH = re.compile(r"window(_size)?$|attention_chunk_size|index_topk")
_TOKEN = re.compile(r"(token|start|end)_(ids?|index)$")
_LEFT_OPEN: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [9, 18, 27]},
    "dbrx": {"attn_config": {"rope_theta": 5e5, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "dots1": {"n_routed_experts": 128, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "gpt_neo": {"attention_types": [[["global"], 1], [["local"], 1]] * 12},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 16},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 64, "moe_topk": 8},
    "lfm2": {"full_attn_idxs": [2, 10, 18, 26]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"] * 13},
    "xmod": {"default_language": "en_XX"},
}
"""Settings without which a family's defaults give no model, or none with each kind of layer."""


def small_config(family: str, periods: int, reach: int | None = None) -> PreTrainedConfig:
    """Return a small configuration, with `periods` layers of each kind. `reach` limits windows."""
    default = AutoConfig.for_model(family, **copy.deepcopy(_LEFT_OPEN.get(family, {})))
    return _shrunk(default, periods, reach)


def _shrunk(config: PreTrainedConfig, periods: int, reach: int | None) -> PreTrainedConfig:
    private = ("_", "ignore_keys")
    values = {k: copy.deepcopy(x) for k, x in vars(config).items() if not k.startswith(private)}
    heads = _first(config, "num_attention_heads", "num_heads", "n_head")
    width = _first(config, "hidden_size", "d_model")
    factor = min(Fraction(HEADS, heads) if heads else Fraction(512, width or 512), Fraction(1))
    picks, depth = kinds_of_layer(config) * periods, _depth(config)

    def small(name: str, value: Any) -> Any:
        if isinstance(value, PreTrainedConfig):
            return _shrunk(value, periods, reach)
        if isinstance(value, list | tuple):
            if _lists_layers(name, value, depth):
                return [place for place, index in enumerate(picks) if index in value]
            if len(value) == depth and "token" not in name:
                return [small(name, value[index]) for index in picks]
            return type(value)(small(name, x) for x in value)
        if type(value) is not int or value <= 0:
            return value
        if _DEPTH.fullmatch(name):
            return len(picks)
        if _TOKEN.search(name):
            return value % VOCABULARY
        if _HEADS.search(name):
            scaled = value * factor
            return int(scaled) if scaled.denominator == 1 else 1 << int(math.log2(max(scaled, 1)))
        if _WIDTH.search(name):
            scaled = min(value * factor, _WIDEST if _FEED_FORWARD.search(name) else value)
            return int(scaled) if scaled % 16 == 0 else min(32 * math.ceil(scaled / 32), value)
        if reach and _REACH.search(name):
            return min(value, reach)
        return min([value, *(most for known, most in _MOST.items() if re.search(known, name))])

    return type(config)(**{name: small(name, value) for name, value in values.items()})


def kinds_of_layer(config: PreTrainedConfig) -> list[int]:
    """Return the first layer of each kind that recurs in the later half, past dense ones."""
    depth = _depth(config)
    settings = vars(config) | {"": layer_types(config)}
    lists = {name: x for name, x in settings.items() if isinstance(x, list | tuple)}
    named = [x for x in lists.values() if len(x) == depth and all(type(y) is str for y in x)]
    chosen = [x for name, x in lists.items() if _lists_layers(name, x, depth)]
    kinds = [(*(x[n] for x in named), *(n in x for x in chosen)) for n in range(depth)]
    return sorted({kinds.index(kind) for kind in kinds[depth // 2 if depth > 8 else 0 :]}) or [0]


def layer_types(config: PreTrainedConfig) -> list[str] | None:
    return getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None)


def _lists_layers(name: str, value: Sequence[Any], depth: int) -> bool:
    """Return whether the setting holds layers' numbers, and not a value for each layer."""
    is_numbers = re.search("layer|idxs", name) and all(type(x) is int for x in value)
    return bool(is_numbers and (len(value) != depth or list(value) == list(range(depth))))


def _depth(config: PreTrainedConfig) -> int:
    return _first(config, "num_layers", "num_hidden_layers") or len(layer_types(config) or ())


def _first(config: PreTrainedConfig, *names: str) -> int | None:
    found = (vars(config).get(config.attribute_map.get(name, name)) for name in names)
    return next((x for x in found if type(x) is int and x > 0), None)
