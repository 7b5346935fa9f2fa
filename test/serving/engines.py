"""Small models with random weights, and vLLM engines in this process that run them."""

import contextlib
import gc
from unittest import mock

import ascend_operators
import cpu_platform.worker  # noqa: F401  This process shuts down as a worker does.
import torch
import transformers
from torch._dynamo.utils import counters
from vllm import LLM, ModelRegistry, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from benchmarks.launches import count_launches

ASCEND = {"target": "ascend910b", "simulate": True}
OWN_LLAMA = {"hf_overrides": {"architectures": ["OwnLlamaForCausalLM"]}}
"""vLLM has a Llama of its own, though it gives that name to transformers."""
ModelRegistry.register_model(
    "OwnLlamaForCausalLM", "vllm.model_executor.models.llama:LlamaForCausalLM"
)

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_PUBLISHED = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_SHARED_PREFIX = [(7 * n + 3) % 250 for n in range(40)]
PROMPTS = [[*_SHARED_PREFIX, 11, 52], [9, 41, 5], [*_SHARED_PREFIX, 60, 61, 62, 17], [8]]


def save_config(folder, family, **settings):
    small = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "num_hidden_layers": 3,
        "vocab_size": 256,
        "max_position_embeddings": 256,
        "initializer_range": 0.05,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    }
    config = transformers.AutoConfig.for_model(family, **{**small, **settings})
    names = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    config.architectures = [names[family]]
    config.save_pretrained(folder)
    return config


def save_model(folder, family, seed=0, **settings):
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(save_config(folder, family, **settings))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1:  # Or a norm's weight could be left out unseen.
                weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


@contextlib.contextmanager
def engine(folder, options=None, **settings):
    """Yield an engine with ascir and these options, or an eager one if they are None."""
    chosen = (
        {"enforce_eager": True}
        if options is None
        else {"load_format": "ascir", "model_loader_extra_config": options}
    )
    small = {
        "skip_tokenizer_init": True,
        "max_model_len": 128,
        "block_size": 16,
        "max_num_seqs": 4,
        "max_num_batched_tokens": 32,
        "kv_cache_memory_bytes": 64 << 20,
        "dtype": "float32",
    }
    try:
        yield (llm := LLM(str(folder), **{**small, **chosen, **settings}))
        llm.llm_engine.engine_core.shutdown()
    finally:
        cleanup_dist_env_and_memory()
        gc.collect()


def generate(llm, prompts, count):
    greedy = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, detokenize=False)
    return llm.generate([{"prompt_token_ids": x} for x in prompts], greedy, use_tqdm=False)


def logits_of(llm):
    """Return the logits of mixed batches, chunked prompts, cached prefixes and single tokens."""
    assert llm.reset_prefix_cache()
    llm.collective_rpc("record_logits")
    generate(llm, PROMPTS, 3)
    (again,) = generate(llm, PROMPTS[:1], 3)
    assert again.num_cached_tokens >= 32
    return torch.cat([*map(torch.tensor, llm.collective_rpc("recorded_logits")[-1])])


def error_of(found, expected):
    return (found - expected).abs().max() / expected.abs().max()


@contextlib.contextmanager
def nothing_compiles():
    """Fail if Dynamo traces, or if ascir warns, as it does of a step that it leaves to eager."""
    with mock.patch("ascir.vllm.decoder.CompiledDecoder._warn_of_eager") as warn:
        before = torch._dynamo.convert_frame.FRAME_COUNTER, dict(counters["stats"])
        yield
        assert (torch._dynamo.convert_frame.FRAME_COUNTER, dict(counters["stats"])) == before
    warn.assert_not_called()


def _launches_of_a_step(llm, sequences):
    """Count a decoding step. Attention is one launch, with its write to the cache."""
    prompts = [[n + 1, 2, 3] for n in range(sequences)]
    two, three = (count_launches(lambda n=n: generate(llm, prompts, n)) for n in (2, 3))
    step = three - two
    del step["vllm::unified_kv_cache_update"]
    return step


def launches_of_a_layer(folder, family, config, options, **settings):
    """Count what a third layer adds to a step of one token, and of three, at Qwen3-8B's widths."""
    settings |= {"dtype": "bfloat16", "max_num_batched_tokens": 12}
    # Random weights, so that only the configuration is saved.
    if options is None:
        settings["load_format"] = "dummy"
    else:
        options = {**options, "load_format": "dummy"}
    steps = []
    for layers in (2, 3):
        save_config(folder, family, num_hidden_layers=layers, **_PUBLISHED, **config)
        with engine(folder, options, **settings) as llm:
            steps.append([_launches_of_a_step(llm, sequences) for sequences in (1, 3)])
    return [three - two for two, three in zip(*steps, strict=True)]


@contextlib.contextmanager
def as_on_ascend():
    """Make vLLM's layers call the operators that vllm-ascend's call."""
    ascend_operators.register()
    ops = torch.ops

    def gemm(self, layer, x, bias=None):
        return ops.vllm.unquantized_gemm(x, layer.weight, bias)

    def norm(self, x, residual=None):
        if residual is None:
            return ops.npu.npu_rms_norm(x, self.weight, self.variance_epsilon)[0]
        given = x, residual, self.weight, None, self.variance_epsilon
        return ops._C_ascend.npu_add_rms_norm_bias(*given)[::2]

    def gemma_norm(self, x, residual=None):
        if residual is None:
            return ops._C_ascend.npu_gemma_rms_norm(x, self.weight, self.variance_epsilon)[0]
        return ops.npu.npu_add_rms_norm(x, residual, 1.0 + self.weight, self.variance_epsilon)[::2]

    def rope(self, positions, query, key):
        given = self.cos_sin_cache, self.head_size, self.rotary_dim, self.is_neox_style
        return ops.vllm.npu_rotary_embedding(positions, query, key, *given)

    with (
        mock.patch.object(UnquantizedLinearMethod, "apply", gemm),
        mock.patch.object(RMSNorm, "forward_oot", norm),
        mock.patch.object(GemmaRMSNorm, "forward_oot", gemma_norm),
        mock.patch.object(SiluAndMul, "forward_oot", lambda self, x: ops.npu.npu_swiglu(x)),
        mock.patch.object(RotaryEmbedding, "forward_oot", rope),
    ):
        yield
