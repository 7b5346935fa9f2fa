"""Quantised checkpoints by name: a layer's launches on Ascend, and tokens a second on `cpu`."""

import functools
import itertools
import tempfile

import torch
import transformers

from ascir.tools.programs import DTYPES
from benchmarks.by_name import one_more_layer
from benchmarks.decoding import NEW_TOKENS, SMOL, compiled_from, prompt_and_options
from benchmarks.measure import interleaved
from benchmarks.tables import Table
from benchmarks.workloads import checkpoints as made
from benchmarks.workloads.by_name import qwen3, qwen3_moe
from benchmarks.workloads.checkpoints import AWQ, BLOCK_FP8, GPTQ, modelslim, with_settings
from benchmarks.workloads.compressed import SCHEMES, write_with_compressed_tensors

_LAYERS = {
    "bf16": (qwen3, None),
    "msModelSlim W8A8_DYNAMIC": (qwen3, modelslim("W8A8_DYNAMIC")),
    "msModelSlim W8A8": (qwen3, modelslim("W8A8")),
    "msModelSlim W8A16": (qwen3, modelslim("W8A16")),
    "compressed-tensors W8A8": (
        qwen3,
        lambda *x: write_with_compressed_tensors(*x, *SCHEMES["W8A8"]),
    ),
    "compressed-tensors W4A16": (
        qwen3,
        lambda *x: write_with_compressed_tensors(*x, *SCHEMES["W4A16"]),
    ),
    "AWQ": (qwen3, with_settings(made.awq, AWQ)),
    "GPTQ": (qwen3, with_settings(made.gptq, GPTQ)),
    "GPTQ with a shuffled `g_idx`": (qwen3, with_settings(made.gptq, GPTQ, shuffles=True)),
    "Block FP8, on `ascend950`": (qwen3, with_settings(made.fp8, BLOCK_FP8), "ascend950"),
    "Experts in bf16": (qwen3_moe, None),
    "Experts in W8A8_DYNAMIC": (qwen3_moe, modelslim("W8A8_DYNAMIC")),
    "Experts in W8A8": (qwen3_moe, modelslim("W8A8")),
    "Experts in W4A8_DYNAMIC": (qwen3_moe, modelslim("W8A8", "W4A8_DYNAMIC")),
    "Experts in AWQ": (qwen3_moe, with_settings(made.awq, AWQ)),
}


def layer_table() -> Table:
    columns = [
        "Launches of a step",
        "Launches of a prompt",
        "Estimated step, us",
        "Estimated prompt, us",
    ]
    table = Table("quantized-layers", ["Checkpoint", *columns])
    for name, given in _LAYERS.items():
        step, prompt = one_more_layer(*given)
        table.add(name, step.launches, prompt.launches, step.device_us, prompt.device_us)
    return table


@torch.no_grad()
def token_table() -> Table:
    speeds = ["ascir, tokens a second", "Speed over ascir in floats", "Speed over transformers"]
    table = Table("cpu-quantized", ["Scheme", "The rest", *speeds], texts=2)
    (prompt, options), load = (
        prompt_and_options(),
        transformers.AutoModelForCausalLM.from_pretrained,
    )
    in_floats = functools.cache(lambda dtype: compiled_from(SMOL, "--dtype", dtype))
    for dtype, (name, scheme) in itertools.product(("fp32", "bf16"), SCHEMES.items()):
        with tempfile.TemporaryDirectory() as folder:
            write_with_compressed_tensors(folder, load(SMOL), *scheme)
            models = {
                "ascir": compiled_from(folder, "--dtype", dtype),
                "floats": in_floats(dtype),
                "transformers": load(folder, dtype=getattr(torch, DTYPES[dtype])),
            }
        given = {**options, "min_new_tokens": NEW_TOKENS}
        calls = {key: functools.partial(x.generate, prompt, **given) for key, x in models.items()}
        ours, floats, theirs = interleaved(calls, seconds=20).values()
        table.add(name, dtype, NEW_TOKENS / ours, floats / ours, theirs / ours)
    return table
