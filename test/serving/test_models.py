"""The logits and the launches of models in vLLM's engine, beside its eager mode."""

import contextlib

import pytest
from engines import (
    ASCEND,
    EXPERTS,
    OWN_LLAMA,
    as_on_ascend,
    engine,
    error_of,
    launches_of_a_layer,
    logits_of,
    nothing_compiles,
    save_model,
)

MODELS = {
    "llama": ("llama", {}, {}),
    "llama, own": ("llama", {}, OWN_LLAMA),
    "llama, ascend's operators": ("llama", {}, {}),
    "qwen3": ("qwen3", {}, {}),
    "qwen3, transformers": ("qwen3", {}, {"model_impl": "transformers"}),
    "qwen3, ascend's operators": ("qwen3", {}, {}),
    "gemma3, ascend's operators": ("gemma3_text", {"sliding_window": 16}, {}),
    "phi3": ("phi3", {"partial_rotary_factor": 0.75}, {}),
    "qwen3_moe": ("qwen3_moe", EXPERTS, {}),
}


@pytest.fixture(params=MODELS)
def model(request):
    family, config, settings = MODELS[request.param]
    is_ascends = request.param.endswith("operators")
    with as_on_ascend() if is_ascends else contextlib.nullcontext():
        yield (
            family,
            config,
            settings | ({"compilation_config": {"custom_ops": ["all"]}} if is_ascends else {}),
        )


def test_logits_match_eager(model, tmp_path):
    family, config, settings = model
    folder = save_model(tmp_path, family, **config)
    with engine(folder, **settings) as llm:
        expected = logits_of(llm)
    for options in ({}, ASCEND):
        with engine(folder, options, **settings) as llm, nothing_compiles():
            assert error_of(logits_of(llm), expected) < 1e-5


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_half_precision_is_as_accurate_as_eager(family, tmp_path):
    folder, found = save_model(tmp_path, family), []
    for options, dtype in [
        (None, "float32"),
        (None, "bfloat16"),
        ({}, "bfloat16"),
        (ASCEND, "bfloat16"),
    ]:
        with engine(folder, options, dtype=dtype) as llm:
            found.append(logits_of(llm))
    eager, *ours = ((x - found[0]).square().mean().sqrt() for x in found[1:])
    assert max(ours) < 1.1 * eager


def test_a_decoding_layer_takes_at_most_9_launches(model, tmp_path):
    family, config, settings = model
    for layer in launches_of_a_layer(tmp_path, family, config, ASCEND, **settings):
        assert layer["vllm::unified_attention_with_output"] == 1
        assert layer.total() <= 9, layer
        assert "vllm::unquantized_gemm" not in layer
