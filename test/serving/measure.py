"""Prints the tables of docs/vllm.md: launches in simulation, and times on this CPU."""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time

import conftest  # noqa: F401
from engines import ASCEND, EXPERTS, OWN_LLAMA, engine, generate, launches_of_a_layer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {
    "max_model_len": 512,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 256,
    "kv_cache_memory_bytes": 1 << 28,
}
_FAMILIES = [
    *((name, {}, {}) for name in ("llama", "qwen2", "phi3", "gemma", "olmo2", "stablelm")),
    ("llama", {}, OWN_LLAMA),
    *((name, {}, {}) for name in ("qwen3", "mistral", "gemma3_text", "granite", "glm4")),
    ("qwen3_moe", EXPERTS, {}),
]
_ROUNDS = 5


def launches():
    yield "| Family | Eager | ascir, one token | ascir, three |"
    for family, config, settings in _FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            count = functools.partial(launches_of_a_layer, folder, family, config, **settings)
            (_, eager), ours = count(None), count(ASCEND)
        name = f"{family}, vLLM's own" if settings else family
        yield f"| {name} | {eager.total()} | {ours[0].total()} | {ours[1].total()} |"


def _seconds_to_start(mode, cache):
    command, environment = (
        [sys.executable, __file__, mode],
        {**os.environ, "ASCIR_CACHE_DIR": cache},
    )
    start = time.monotonic()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.monotonic() - start


def starts():
    """Time whole processes. The first fills vLLM's own caches, and does not count."""
    rounds = []
    for _ in range(4):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([_seconds_to_start(mode, cache) for mode in ("eager", "ascir", "ascir")])
    eager, first, second = map(statistics.median, zip(*rounds[1:], strict=True))
    yield f"Seconds to start: {eager:.0f} in eager, {first:.0f} at first, and then {second:.0f}"


def speeds():
    """One engine runs with and without its compiled `forward` in turn, under the same noise."""
    yield "| dtype | Sequences | Eager, tokens/s | ascir | Ratio |"
    for dtype in ("float32", "bfloat16"):
        with engine(MODEL, {}, dtype=dtype, **_SIZES) as llm:
            (decoder,) = llm.apply_model(lambda model: model.model)
            forwards = decoder.forward.__wrapped__, decoder.forward
            for sequences in (1, 8):
                prompts, rates = [[n + 10, 20, 30, 40] for n in range(sequences)], ([], [])
                for _ in range(_ROUNDS):
                    for decoder.forward, own in zip(forwards, rates, strict=True):
                        start = time.perf_counter()
                        generate(llm, prompts, 32)
                        own.append(32 * sequences / (time.perf_counter() - start))
                eager, ours = map(statistics.median, rates)
                yield f"| {dtype} | {sequences} | {eager:.1f} | {ours:.1f} | {ours / eager:.2f} |"


def main():
    tables = {table.__name__: table for table in (launches, starts, speeds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=[*tables, "eager", "ascir"])
    only = parser.parse_args().only
    if only in ("eager", "ascir"):
        with engine(MODEL, {} if only == "ascir" else None, **_SIZES) as llm:
            generate(llm, [[1, 2]], 2)
        return
    for name in [only] if only else tables:
        for line in tables[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
