"""What a quantised checkpoint holds is implemented, or refused with its name and its file's."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pretrained_models import error_of
from quantized_folders import decoder
from safetensors.torch import load_file, save_file

from benchmarks.workloads.compressed import write_with_compressed_tensors

WRITTEN = Path(__file__).parents[2] / "fixtures" / "quantized"
DESCRIPTION, CONFIG = "quant_model_description.json", "config.json"
SHARD, WEIGHTS = "quant_model_weights-00001-of-00001.safetensors", "model.safetensors"
LAYER = "model.layers.0.self_attn.k_proj"
EXPERT = "model.layers.0.mlp.experts.2.up_proj"


def described(changes):
    def change(folder):
        entries = json.loads((folder / DESCRIPTION).read_text()) | changes
        (folder / DESCRIPTION).write_text(json.dumps({k: x for k, x in entries.items() if x}))

    return change


def configured(**changes):
    def change(folder):
        config = json.loads((folder / CONFIG).read_text())
        config["quantization_config"] |= changes
        (folder / CONFIG).write_text(json.dumps(config))

    return change


def stored(changes, kind=None):
    """Set or drop tensors. The description gets `kind` for those that are set."""

    def change(folder):
        (path,) = folder.glob("*.safetensors")
        save_file({k: x for k, x in (load_file(path) | changes).items() if x is not None}, path)
        if kind:
            described({name: x is not None and kind for name, x in changes.items()})(folder)

    return change


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


ONES, WRAPPED = torch.ones(64), torch.full((2, 4), 0x7777777F, dtype=torch.int32)
DYNAMIC, EXPERTS = "modelslim_w8a8_dynamic", "modelslim_experts_w8a8"
PARTS = ("weight", "weight_scale", "weight_offset")
CASES = {  # The folder, what happens to it, and what the message must name.
    "a missing shard": (DYNAMIC, lambda folder: (folder / SHARD).unlink(), SHARD, "is missing"),
    "a cut shard": (DYNAMIC, cut(SHARD), SHARD),
    "a cut file": ("awq", cut(WEIGHTS), WEIGHTS),
    "no weights": ("gptq", lambda folder: (folder / WEIGHTS).unlink(), WEIGHTS),
    "a cut description": (DYNAMIC, cut(DESCRIPTION), DESCRIPTION, "damaged"),
    "no description": (DYNAMIC, lambda folder: (folder / DESCRIPTION).unlink(), DESCRIPTION),
    "another type": (DYNAMIC, described({f"{LAYER}.weight": "W8A8"}), DESCRIPTION, LAYER),
    "four bits": (
        DYNAMIC,
        described({f"{LAYER}.{x}": "W4A8_DYNAMIC" for x in PARTS}),
        DESCRIPTION,
        SHARD,
    ),
    "called FLOAT": (DYNAMIC, described({f"{LAYER}.weight": "FLOAT"}), DESCRIPTION, LAYER),
    "floats called int8": (DYNAMIC, described({"lm_head.weight": "W8A16"}), DESCRIPTION, "lm_head"),
    "two types": (DYNAMIC, described({f"{LAYER}.weight": "W8A16"}), DESCRIPTION, LAYER),
    "only described": (DYNAMIC, stored({f"{LAYER}.weight_scale": None}), DESCRIPTION, "scale"),
    "sparse": (DYNAMIC, described({f"{LAYER}.weight": "W8A8SC"}), DESCRIPTION, "W8A8SC"),
    "a quantised cache": (DYNAMIC, described({"kv_cache_type": "C8"}), "kv_cache_type"),
    "its scales": (DYNAMIC, stored({f"{LAYER}.kv_cache_scale": ONES}, "C8"), "kv_cache_scale"),
    "a rotation": (DYNAMIC, stored({f"{LAYER}.heads_rotation": ONES}), SHARD, "heads_rotation"),
    "FlatQuant": (DYNAMIC, stored({f"{LAYER}.left_trans": ONES}, "FLOAT"), SHARD, "left_trans"),
    "a stray tensor": (DYNAMIC, stored({"model.rotation": ONES}, "FLOAT"), "model.rotation"),
    "a short bias": (DYNAMIC, stored({"model.norm.bias": ONES[:3]}, "FLOAT"), "model.norm.bias"),
    "a lost bias": (DYNAMIC, stored({f"{LAYER}.bias": None}, "FLOAT"), f"{LAYER}.bias"),
    "a lost expert": (EXPERTS, stored({f"{EXPERT}.{x}": None for x in PARTS}, "FLOAT"), "expert 2"),
    "unlike experts": (EXPERTS, described({f"{EXPERT}.{x}": "W8A16" for x in PARTS}), EXPERT),
    "three bits": ("gptq", configured(bits=3), CONFIG, "bits=3"),
    "other bits": ("gptq", configured(bits=8), WEIGHTS, "qweight"),
    "Marlin": ("gptq", configured(checkpoint_format="marlin"), CONFIG, "marlin"),
    "a new setting": ("gptq", configured(rotation="hadamard"), CONFIG, "rotation"),
    "no such group": ("gptq", stored({f"{LAYER}.g_idx": ONES.int() * 2}), WEIGHTS, "g_idx"),
    "a wrapped zero point": (
        "gptq",
        lambda folder: (
            configured(meta=None)(folder),
            stored({f"{LAYER}.qzeros": WRAPPED})(folder),
        ),
        WEIGHTS,
        "wrapped around",
    ),
    "GEMV": ("awq", configured(version="gemv"), CONFIG, "gemv"),
    "other groups": ("awq", configured(group_size=16), WEIGHTS, "qzeros"),
    "no scales": ("awq", stored({f"{LAYER}.scales": None}), WEIGHTS, f"{LAYER}.scales"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_cause(name, tmp_path, capsys):
    written, change, *named = CASES[name]
    change(folder := Path(shutil.copytree(WRITTEN / written, tmp_path / "model")))
    message = error_of(capsys, folder)
    assert all(word in message for word in named), message


def group(**changes):
    return {
        "config_groups": {
            "one": {"targets": ["Linear"], "weights": {"strategy": "channel"}} | changes
        }
    }


COMPRESSED = {
    "kv_cache_scheme": {"kv_cache_scheme": {"num_bits": 8}},
    "transform_config": {"transform_config": {"config_groups": {"u": {}}}},
    "sparse-24-bitmask": {"sparsity_config": {"format": "sparse-24-bitmask"}},
    "group_size=64": group(
        weights={"type": "float"},
        input_activations={"type": "float", "dynamic": True, "group_size": 64},
    ),
    "nvfp4": {"format": "nvfp4-pack-quantized"},
    "output_activations": group(output_activations={"num_bits": 8}),
    "strategy=tensor": group(input_activations={"dynamic": True}),
    "input_scale": group(input_activations={"strategy": "tensor"}),
    "leaves in floats": {"ignore": ["lm_head", "re:.*k_proj"]},
    "'lm_head' is quantised": {"ignore": []},
    "no pattern": {"ignore": ["re:("]},
}


def test_settings_of_compressed_tensors(tmp_path, capsys):
    write_with_compressed_tensors(tmp_path, decoder(), {"strategy": "channel"})
    original = (tmp_path / CONFIG).read_text()
    for word, changes in COMPRESSED.items():
        (tmp_path / CONFIG).write_text(original)
        configured(**changes)(tmp_path)
        assert word in error_of(capsys, tmp_path)
