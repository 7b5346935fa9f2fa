"""Models with latent attention, dense or sparse, compiled by name."""

import copy
from types import SimpleNamespace

import pytest
import torch
from pretrained_models import compiled, saved
from recording_device import RecordingDevice
from test_recurrent_models import errors

import ascir
from ascir.runtime import capture, loaded_module

LATENT = {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 2,
    "q_lora_rank": 32,
    "initializer_range": 0.06,
    "max_position_embeddings": 4096,
    "eos_token_id": None,
}
ONE_LAYER = {"num_hidden_layers": 1}
# With so many heads no score is exactly 0, so no tie decides which keys are picked.
INDEXED = LATENT | {"index_n_heads": 32, "index_topk": 8}
FAMILIES = {
    "DeepseekV3": LATENT | ONE_LAYER,
    "DeepseekV2": LATENT | ONE_LAYER | {"q_lora_rank": None},
    "MiniCPM3": LATENT | ONE_LAYER,
    "DeepseekV32": INDEXED | ONE_LAYER,
    "HYV4": INDEXED | ONE_LAYER | {"mlp_layer_types": ["dense"]},  # It has sinks.
    "GlmMoeDsa": INDEXED
    | {"num_attention_heads": 3, "num_key_value_heads": 3, "indexer_types": ["full", "shared"]},
}


def built(folder, family, *flags):
    model = saved(folder, family, **FAMILIES[family])
    program = compiled(folder, "--max-length", "48", *flags)
    applied, config = program["decode"].report.applied, model.config
    assert applied["latent_attention"] == config.num_hidden_layers
    assert applied.get("indexer", 0) == ("index_topk" in FAMILIES[family])
    return model, program


@pytest.mark.slow
@pytest.mark.parametrize("family", ["DeepseekV2", "GlmMoeDsa"])
def test_absorbed_steps_give_the_models_scores(tmp_path, family):
    model, program = built(tmp_path, family)
    for batch, length, steps in ((3, 20, 28), (1, 1, 12)):
        assert errors([program], model, batch, length, steps)[0] < 2e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "operator"),
    [
        ("DeepseekV3", "npu_sparse_flash_attention"),
        ("DeepseekV32", "npu_lightning_indexer"),
        ("HYV4", "npu_lightning_indexer"),
        ("MiniCPM3", "npu_fusion_attention"),
    ],
)
def test_in_half_precision_it_is_as_near_to_the_model_as_eager_is(tmp_path, family, operator):
    # A short cache is estimated to be as quick to expand.
    model, program = built(tmp_path, family, "--target", "ascend910b", "--max-length", "512")
    assert f"torch_npu.{operator}(" in program["decode"].source
    eager = type(model).from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
    for batch, length, steps in ((2, 12, 6), (1, 1, 2)):
        ours, theirs = errors([program, eager], copy.deepcopy(eager).float(), batch, length, steps)
        assert ours < 1.5 * theirs


@pytest.mark.slow
@pytest.mark.parametrize("family", ["DeepseekV3", "DeepseekV32"])
def test_a_replayed_step_follows_the_lengths(tmp_path, monkeypatch, family):
    # The stand-in records only torch's operators, so no kernel may do the work.
    _, program = built(tmp_path, family, "--target", "ascend910b", "--capture", "--no-kernels")
    monkeypatch.setattr(torch, "double_device", device := RecordingDevice(), raising=False)
    monkeypatch.setitem(capture._GRAPH_CLASSES, "double_device", "NPUGraph")
    place = SimpleNamespace(type="double_device")

    def captured(forward, _, *rest):
        return capture.CapturedForward(forward, place, *rest)

    monkeypatch.setattr(loaded_module, "CapturedForward", captured)
    replayed = ascir.load(tmp_path / "artifact", capture=True, simulate=True)
    assert all(errors([replayed], program, 2, length, 10)[0] == 0 for length in (5, 12))
    assert device.replays > 12
