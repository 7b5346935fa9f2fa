"""Models with experts or sinks, compiled by name."""

import copy

import pytest
import torch
from pretrained_models import compiled, replaying, saved
from test_recurrent_models import errors

ONE_LAYER = {"num_hidden_layers": 1, "initializer_range": 0.06, "eos_token_id": None}
GPT_OSS = ONE_LAYER | {
    "layer_types": ["sliding_attention"],
    "sliding_window": 6,
    "head_dim": 16,
    "num_local_experts": 8,
    "swiglu_limit": 0.5,
}


def gpt_oss(folder, *flags):
    """With sinks and biases that matter, which a new model's do not."""
    model = saved(folder, "GptOss", **GPT_OSS)
    for name, parameter in model.named_parameters():
        if name.endswith(("sinks", "bias")):
            torch.nn.init.normal_(parameter, std=2 if "sinks" in name else 0.2)
    model.save_pretrained(folder / "model")
    return model, compiled(folder, "--max-length", "40", *flags)


@pytest.mark.slow
def test_steps_past_the_window_give_the_models_scores(tmp_path):
    model, program = gpt_oss(tmp_path)
    assert program["decode"].report.applied["sink_softmax"] == 1
    for batch, length, steps in ((3, 12, 24), (1, 1, 10)):
        assert errors([program], model, batch, length, steps)[0] < 2e-5


@pytest.mark.slow
def test_with_the_vendors_operators_it_is_as_near_to_the_model_as_eager_is(tmp_path):
    model, program = gpt_oss(tmp_path, "--target", "ascend910b")
    for entry in ("prefill", "decode"):
        report = program[entry].report
        assert all(report.applied[x] == 1 for x in ("attention_sinks", "experts", "expert_gate"))
        assert report.estimate.device_us < report.estimate.eager.device_us
    assert program["decode"].source.count("read_on_host(") == 1
    eager = type(model).from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
    for batch, length, steps in ((2, 12, 10), (1, 1, 8)):
        ours, theirs = errors([program, eager], copy.deepcopy(eager).float(), batch, length, steps)
        assert ours < 1.5 * theirs


@pytest.mark.slow
def test_a_replayed_step_follows_the_window(tmp_path, monkeypatch):
    # The stand-in records only torch's operators, so no kernel may do the work.
    _, program = gpt_oss(tmp_path, "--target", "ascend910b", "--capture", "--no-kernels")
    replayed, device = replaying(tmp_path, monkeypatch)
    assert "softmax_lse_flag=True" in program["decode"].source
    assert all(errors([replayed], program, 2, length, 10)[0] == 0 for length in (5, 12))
    assert device.replays > 12
