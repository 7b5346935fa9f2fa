"""Decoding: one more layer of a step on `ascend910b`, and a trained model's tokens on `cpu`."""

import contextlib
import copy
import functools
import io
import itertools
import tempfile

import torch
import transformers

import ascir
from ascir.tools.cli import main as command
from ascir.tools.programs import DTYPES
from benchmarks.layers import counted
from benchmarks.measure import interleaved
from benchmarks.tables import Table
from benchmarks.workloads.serving import SERVING

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32
# Read from the source of vllm-ascend, which was not run here.
_BY_HAND = {
    "qwen3_decode": 10,
    "llama3_decode": 13,
    "qwen3_w8a8": 12,
    "qwen3_w8a16": 10,
    "qwen3_moe": 15,
}


def step_table() -> Table:
    launches = ["Eager's launches", "By hand", "ascir's"]
    estimates = ["Eager's device, ms", "ascir's device, ms", "Weights, MB"]
    table = Table("decoding-layers", ["Model", *launches, "Largest temporary, MB", *estimates])
    for name, build in SERVING.items():
        two, three = (counted(build, layers) for layers in (2, 3))
        eager, ours = (b - a for a, b in zip(two, three, strict=True))
        table.add(
            name,
            *(eager.launches, _BY_HAND.get(name, ""), ours.launches, three[1].largest / 1e6),
            *(eager.device_us / 1000, ours.device_us / 1000, ours.weight_bytes / 1e6),
        )
    return table


def prompt_and_options() -> tuple[torch.Tensor, dict]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    prompt = tokenizer("The three laws of motion are", return_tensors="pt").input_ids
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": NEW_TOKENS}
    return prompt, options


def compiled_from(source: str, *flags: str):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        assert command(["compile", "--from-pretrained", source, "-o", folder, *flags]) == 0
        return ascir.load(folder, simulate="--target" in flags)


def under_inductor(model):
    compiled = copy.deepcopy(model)
    compiled.forward = torch.compile(compiled.forward)
    return lambda *args, **kwargs: compiled.generate(*args, cache_implementation="static", **kwargs)


@torch.no_grad()
def token_table() -> Table:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    (prompt, options), program = prompt_and_options(), compiled_from(SMOL, "--dtype", "fp32")
    inductor = under_inductor(model)
    calls = {
        "`generate()`, eager": lambda: model.generate(prompt, **options),
        "`generate()` with a static cache, Inductor": lambda: inductor(prompt, **options),
        "ascir": lambda: program.generate(prompt, **options),
    }
    expected = model.generate(prompt, **options)
    assert expected.shape[1] == prompt.shape[1] + NEW_TOKENS
    for name, call in calls.items():
        assert torch.equal(call(), expected), f"{name} gives other tokens"
    weights = torch.cat([x.flatten() for x in model.parameters()])
    calls["Summing the weights once a token"] = lambda: [weights.sum() for _ in range(NEW_TOKENS)]
    seconds = interleaved(calls, seconds=30)
    table = Table("cpu-decoding", ["", "Tokens a second", "Time over ascir's"])
    for name, spent in seconds.items():
        table.add(name, NEW_TOKENS / spent, spent / seconds["ascir"])
    return table


@torch.no_grad()
def int8_table() -> Table:
    from torchao import quantization

    schemes = {
        "Weights": quantization.Int8WeightOnlyConfig(),
        "Weights and activations": quantization.Int8DynamicActivationInt8WeightConfig(),
    }
    speeds = ["Inductor, tokens a second", "ascir, tokens a second", "Speed over Inductor"]
    table, (prompt, options) = (
        Table("cpu-int8", ["In int8", "The rest", *speeds]),
        prompt_and_options(),
    )
    for (name, scheme), dtype in itertools.product(schemes.items(), ("fp32", "bf16")):
        torch._dynamo.reset()
        model = transformers.AutoModelForCausalLM.from_pretrained(
            SMOL,
            dtype=getattr(torch, DTYPES[dtype]),
            quantization_config=transformers.TorchAoConfig(scheme),
        )
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            program = compiled_from(folder, "--dtype", dtype)
        # Near ties fall otherwise, so the texts may part. None ends early.
        calls = {"inductor": under_inductor(model), "ascir": program.generate}
        calls = {key: functools.partial(call, prompt, **options) for key, call in calls.items()}
        for call in calls.values():
            assert call().shape[1] == prompt.shape[1] + NEW_TOKENS
        theirs, ours = interleaved(calls, seconds=10).values()
        table.add(name, dtype, NEW_TOKENS / theirs, NEW_TOKENS / ours, theirs / ours)
    return table
