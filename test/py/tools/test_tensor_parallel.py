"""Language models that are compiled by name for several ranks, against the unsharded model."""

import copy
import functools
import json
import re

import pytest
import torch
from pretrained_models import padded
from quantized_folders import decoder
from rank_pool import alike_on_ranks, language_model, scores, world_of
from test_latent_models import LATENT
from test_recurrent_models import DELTA

import ascir
from ascir.tools.cli import main
from benchmarks.workloads import checkpoints

pytestmark = pytest.mark.slow
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
ROUTED = {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
FAMILIES = {
    "Qwen3": {"vocab_size": 32768},
    "GPT2": {"vocab_size": 32769},
    "Phi3": {},
    "Qwen2": {"num_key_value_heads": 1},
    "Llama": {"num_attention_heads": 8, "num_key_value_heads": 8},
    "GPTNeoX": {},
    "Bloom": {},
    "Gemma2": {},
    "Qwen3Moe": EXPERTS,
    "Qwen2Moe": EXPERTS | {"shared_expert_intermediate_size": 64},
    "GptOss": {"num_local_experts": 8, "num_experts_per_tok": 2, "sliding_window": 6},
    "DeepseekV3": LATENT
    | ROUTED
    | {"num_experts_per_tok": 2, "moe_intermediate_size": 64, "kv_lora_rank": 32, "head_dim": 64},
    "Qwen3_5Text": DELTA | {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "Qwen3Next": DELTA
    | EXPERTS
    | {
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 8,
        "shared_expert_intermediate_size": 64,
    },
    "Lfm2": {"layer_types": ["conv", "full_attention"]},
}
WRITERS = {
    "W8A8_DYNAMIC": checkpoints.modelslim("W8A8_DYNAMIC"),
    "W8A8": checkpoints.modelslim("W8A8"),
    "W8A16": checkpoints.modelslim("W8A16"),
    "W4A8": checkpoints.modelslim("W8A8_DYNAMIC", "W4A8_DYNAMIC"),
    "AWQ": checkpoints.with_settings(checkpoints.awq, checkpoints.AWQ),
    "GPTQ": checkpoints.with_settings(checkpoints.gptq, checkpoints.GPTQ),
    "FP8": checkpoints.with_settings(checkpoints.fp8, checkpoints.BLOCK_FP8),
}
ASCEND, BY_EXPERT = "--target=ascend910b", "--expert-parallel"
SAMPLE = [
    ("Qwen3", None, 4, ASCEND),
    ("GPT2", None, 2, ""),
    ("Phi3", None, 4, ""),
    ("Qwen3_5Text", None, 2, ASCEND),
    ("DeepseekV3", None, 2, ""),
    ("GptOss", None, 2, f"{ASCEND} {BY_EXPERT}"),
    ("Qwen2Moe", None, 4, BY_EXPERT),
    ("Qwen3Moe", "W4A8", 4, f"{ASCEND} {BY_EXPERT}"),
    ("Qwen2", "AWQ", 2, ""),
]


def cases():
    models = [(family, None) for family in FAMILIES]
    models += [("Qwen2", name) for name in WRITERS if name not in ("W4A8", "FP8")]
    models += [("Qwen3Moe", name) for name in ("W8A8_DYNAMIC", "W8A8", "W4A8", "AWQ")]
    yield "Llama", "FP8", 2, "--target=ascend950"
    for family, writer in models:
        for target in ("", ASCEND):
            splits = ["", BY_EXPERT] if "num_experts_per_tok" in FAMILIES[family] else [""]
            for ranks, split in ((n, x) for n in (2, 4) for x in splits):
                yield family, writer, ranks, f"{target} {split}".strip()


def pytest_generate_tests(metafunc):
    if "flags" in metafunc.fixturenames:
        chosen = list(cases()) if metafunc.config.getoption("whole") else SAMPLE
        metafunc.parametrize(("family", "writer", "ranks", "flags"), chosen)


def compile_to(capsys, folder, name, *flags):
    """Return the reports by entry."""
    limits = "--max-batch", "3", "--max-length", "24", "-o", str(folder / name), "--json"
    status = main(["compile", "--from-pretrained", str(folder / "model"), *limits, *flags])
    found = json.loads(capsys.readouterr().out)
    assert status == 0, found["error"]
    return found["entries"]


def written(folder, family, writer, dtype):
    model = decoder(family, dtype, **FAMILIES[family])
    if writer:
        return WRITERS[writer](folder / "model", model)
    model.save_pretrained(folder / "model")
    return model


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


def test_ranks_give_the_models_scores(tmp_path, capsys, request, family, writer, ranks, flags):
    is_simulated = "--target" in flags
    dtype = torch.bfloat16 if is_simulated or writer else torch.float32
    model = written(tmp_path, family, writer, dtype)
    reports = compile_to(capsys, tmp_path, "split", f"--tensor-parallel={ranks}", *flags.split())
    requests = [(*padded(b, n), torch.randint(3, 97, (b, 3))) for b, n in ((3, 9), (1, 1))]
    given = tmp_path / "split", is_simulated, requests
    found, collectives, sizes = alike_on_ranks(ranks, language_model, *given)

    golden = copy.deepcopy(model).float()
    for ours, each in zip(found, requests, strict=True):
        expected = scores(golden, *each)
        # A router's choice may flip at one token, in eager too.
        errors = (
            sorted(map(error, x.flatten(0, 1), expected.flatten(0, 1)))
            for x in (ours, scores(model, *each))
        )
        mine, eager = (x[len(x) // 2 if dtype is torch.bfloat16 else -1] for x in errors)
        assert mine <= 2 * eager + (5e-3 if dtype is torch.bfloat16 else 2e-5)
    assert 2 < collectives <= 2 * 2 + 3

    if is_simulated and BY_EXPERT in flags:
        with world_of(ranks):  # This process records the kernels and calls for the vendor's tools.
            program = ascir.load(tmp_path / "split", simulate=True)
            assert program.generate([[5, 6]], max_new_tokens=2).shape == (1, 4)

    if family in ("Qwen3", "Phi3", "Qwen3_5Text"):
        keys = next(n for name, n in sizes.items() if name.startswith("keys"))
        assert keys == 4 * 24 * model.config.head_dim * dtype.itemsize  # One of the two key heads.
    if family == "Qwen3_5Text":
        assert sizes["state_0_0"] == 4 * (4 // ranks) * 16 * 16 * 4

    in_layers = functools.partial(re.search, r"\.(layers|h)\.\d")
    if not writer:
        whole = sum(x.nbytes for name, x in model.state_dict().items() if in_layers(name))
        assert sum(n for name, n in sizes.items() if in_layers(name)) <= 0.65 * whole

    if is_simulated and (request.config.getoption("whole") or family == "Qwen3"):
        single = compile_to(capsys, tmp_path, "single", flags.split()[0])
        # An all-reduce cuts the kernel that adds shared experts to the residual.
        more = 2 * (
            ("shared" in str(FAMILIES[family]) or family == "DeepseekV3") * 2 + (BY_EXPERT in flags)
        )
        for name, report in reports.items():
            assert report["launches_after"] <= single[name]["launches_after"] + 2 * 2 + 1 + more
            lost = {
                k for k, n in single[name]["applied"].items() if report["applied"].get(k, 0) < n
            }
            # These three only spare launches, and a rank's heads may leave them nothing to do.
            assert lost <= {"generated_kernel", "row_selection", "repeated_heads"}
