"""Holds a checkpoint's settings against those that ascir implements."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ascir.errors import AscirError

Allowed = tuple[Any, ...] | Callable[[Any], bool]


def anything(value: Any) -> bool:
    """Accept a setting that changes no result, or that the tensors spell out."""
    return True


def is_group_size(value: Any) -> bool:
    return type(value) is int and (value > 0 or value == -1)


def is_block(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return is_pair and all(type(x) is int and x > 0 for x in value)


OF_AWQ_AND_GPTQ: dict[str, Allowed] = {
    **dict.fromkeys(("quant_method", "method", "meta", "provider", "autoround_version"), anything),
    # How it was calibrated.
    **dict.fromkeys(("dataset", "tokenizer", "batch_size", "pad_token_id", "nsamples"), anything),
    **dict.fromkeys(("damp_percent", "damp_auto_increment", "true_sequential", "mse"), anything),
    **dict.fromkeys(("model_seqlen", "seqlen", "cache_block_outputs", "iters", "lr"), anything),
    **dict.fromkeys(("model_name_or_path", "model_file_base_name", "act_group_aware"), anything),
    **dict.fromkeys(("amp", "minmax_lr", "enable_minmax_tuning", "enable_quanted_input"), anything),
    **dict.fromkeys(("gradient_accumulate_steps", "low_gpu_mem_usage", "scale_dtype"), anything),
    # What the tensors show: which layers are quantised, their zero points and their groups.
    **dict.fromkeys(("modules_to_not_convert", "modules_in_block_to_quantize"), anything),
    **dict.fromkeys(("block_name_to_quantize", "module_name_preceding_first_block"), anything),
    **dict.fromkeys(("lm_head", "sym", "zero_point", "desc_act", "static_groups"), anything),
    # Which CUDA kernels transformers is to use.
    **dict.fromkeys(
        ("use_exllama", "disable_exllama", "exllama_config", "use_cuda_fp16"), anything
    ),
    **dict.fromkeys(("backend", "do_fuse", "fuse_max_seq_len", "modules_to_fuse"), anything),
    "max_input_length": anything,
    "group_size": is_group_size,
    "data_type": ("int",),
    "act_bits": (16, 32),
    "pack_dtype": ("int32",),
}


def check_settings(given: Any, known: Mapping[str, Allowed], path: Path, at: str) -> None:
    """Refuse a value that `known` does not allow. A setting that it lacks must be off or empty."""
    if not isinstance(given, dict):
        raise AscirError(f"{path} is damaged: {at} is no JSON object")
    for name, value in given.items():
        allowed = known.get(name, (False, {}, [], ""))
        if not (value is None or (allowed(value) if callable(allowed) else value in allowed)):
            setting = f"{at}.{name}" if at else name
            raise AscirError(f"{path} has {setting}={value!r:.80}, which ascir does not implement")


def group_size(stated: int | None, inputs: int) -> int:
    """Return the number of inputs that share a scale. Formats write -1 for all of them."""
    return inputs if stated is None or stated == -1 else min(stated, inputs)
