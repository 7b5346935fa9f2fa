"""Diffusion models whose tokens are split among ranks, against the unsharded model."""

import copy
import json

import diffusers
import pytest
import torch
from rank_pool import alike_on_ranks, called, counting_flops, world_of

import ascir
from ascir.pretrained.denoisers import denoiser_inputs
from ascir.tools.cli import main

pytestmark = pytest.mark.slow
HEADS = {"num_attention_heads": 3, "attention_head_dim": 16, "num_layers": 1}
MODELS = {
    "Flux": HEADS
    | {"num_single_layers": 1, "in_channels": 8, "axes_dims_rope": (4, 4, 8)}
    | {"joint_attention_dim": 16, "pooled_projection_dim": 8},
    "Wan": HEADS
    | {"num_attention_heads": 4, "num_layers": 2, "in_channels": 4, "out_channels": 4}
    | {"text_dim": 16, "freq_dim": 16, "ffn_dim": 128, "rope_max_seq_len": 32},
    # diffusers has no plan for these.
    "SD3": HEADS
    | {"num_layers": 2, "sample_size": 16, "pos_embed_max_size": 16, "qk_norm": "rms_norm"}
    | {"joint_attention_dim": 16, "caption_projection_dim": 48, "pooled_projection_dim": 8},
    "DiT": HEADS | {"sample_size": 16, "num_embeds_ada_norm": 10},
    "PixArt": HEADS | {"sample_size": 16, "cross_attention_dim": 48, "caption_channels": 16},
}
SAMPLE = [("Flux", 2, "ascend910b"), ("Wan", 4, "cpu"), ("SD3", 2, "cpu")]


def pytest_generate_tests(metafunc):
    if "family" in metafunc.fixturenames:
        every = [(x, n, target) for x in MODELS for n in (2, 4) for target in ("cpu", "ascend910b")]
        chosen = every if metafunc.config.getoption("whole") else SAMPLE
        metafunc.parametrize(("family", "ranks", "target"), chosen)


def uneven(family, inputs):
    """Return inputs with fewer tokens, which divide among no ranks."""
    cuts = {
        "Flux": {"hidden_states": (1, 7), "img_ids": (7,), "txt_ids": (3,)},
        "Wan": {"hidden_states": (1, 4, 1, 6, 10)},
        "SD3": {"hidden_states": (1, 16, 6, 10)},
    }
    if family not in cuts:
        return inputs
    cuts = cuts[family] | {"encoder_hidden_states": (1, 3)}
    return {k: x[tuple(map(slice, cuts.get(k, (1,))))].contiguous() for k, x in inputs.items()}


def error(got, expected):
    return float((got.float() - expected).norm() / expected.norm())


@torch.no_grad()
def test_each_rank_returns_the_whole_result(tmp_path, capsys, family, ranks, target):
    kind = getattr(diffusers, f"{family}Transformer{3 if family == 'Wan' else 2}DModel")
    kind(**MODELS[family]).save_pretrained(source := tmp_path / "model")
    dtype, split = torch.float32 if target == "cpu" else torch.bfloat16, tmp_path / "split"
    flags = f"--target={target}", f"--sequence-parallel={ranks}", "-o", str(split), "--json"
    counted = "--disable=packed_linear,unpacked_linear"  # torch's counter does not know these.
    assert main(["compile", "--from-pretrained", str(source), counted, *flags]) == 0
    report = json.loads(capsys.readouterr().out)["report"]
    remarks = [x["message"] for x in report["remarks"] if x["rule"] == "sequence_parallel"]
    assert any("by heads" in message for message in remarks)

    model = kind.from_pretrained(source, torch_dtype=dtype).eval()
    golden = torch.nn.Module.float(copy.deepcopy(model))
    inputs = {name: x for name, (x, _) in denoiser_inputs(model, 2).items()}
    calls = [((), uneven(family, inputs)), ((), inputs)]
    results, flops = alike_on_ranks(ranks, called, split, target != "cpu", calls)
    for (ours,), (_, given) in zip(results, calls, strict=True):
        wide = {name: x.float() if x.is_floating_point() else x for name, x in given.items()}
        expected = golden(**wide).sample
        assert error(ours, expected) <= 2 * error(model(**given).sample, expected) + 1e-5
    if target == "cpu":
        with counting_flops() as whole:
            model(**inputs)
        assert 1 / ranks <= flops / whole.get_total_flops() <= 0.7
    else:
        assert report["applied"]["attention"] == sum("attention is" in x for x in remarks)
        with world_of(ranks):  # This process records the kernels for the vendor's compiler.
            assert "@triton.jit" in ascir.load(split, simulate=True).source
