"""Models that keep a recurrent state, alone or beside attention, compiled by name."""

import copy
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from pretrained_models import compiled, greedy, padded, saved
from recording_device import RecordingDevice

import ascir
from ascir.pretrained.recurrences import Recurrences
from ascir.runtime import capture, loaded_module

MIXED = {"layer_types": ["linear_attention", "full_attention"]}
DELTA = MIXED | {
    "head_dim": 16,
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 16, "mamba_chunk_size": 16}
FAMILIES = {
    # The recurrences that each has, in a prompt and in a step.
    "Qwen3_5Text": (DELTA, 2, 2),
    "OlmoHybrid": (DELTA | {"linear_key_head_dim": 24}, 2, 2),
    "KimiLinear": (
        MIXED
        | {"linear_num_heads": 2, "linear_head_dim": 16, "mlp_layer_types": ["dense"] * 2}
        | {"num_key_value_heads": 4, "kv_lora_rank": 32},
        2,
        2,
    ),
    "Mamba": ({"num_hidden_layers": 1}, 2, 1),
    "Bamba": (MAMBA2 | {"attn_layer_indices": [1]}, 2, 1),
    "FalconH1": (MAMBA2 | {"mamba_d_ssm": 128, "num_hidden_layers": 1}, 2, 1),
    "Lfm2": ({"layer_types": ["conv", "full_attention"], "conv_bias": True}, 1, 1),
}
LONG = {"max_position_embeddings": 128, "eos_token_id": None}


def built(folder, family, *flags):
    model = saved(folder, family, **FAMILIES[family][0] | LONG)
    return model, compiled(folder, "--max-length", "96", *flags)


def scores(generator, tokens, mask, text):
    """Return the scores of each step, while it follows `text`."""
    seen = []

    def follow(so_far, now):
        seen.append(now.clone())
        return torch.full_like(now, -torch.inf).scatter(1, text[:, len(seen) - 1, None], 0.0)

    processors = transformers.LogitsProcessorList([follow])
    greedy(generator, tokens, mask, max_new_tokens=text.shape[1], logits_processor=processors)
    return torch.stack(seen)


def errors(generators, reference, batch, length, steps):
    (tokens, mask), text = padded(batch, length), torch.randint(3, 97, (batch, steps))
    expected = scores(reference, tokens, mask, text)
    return [(scores(x, tokens, mask, text) - expected).norm() / expected.norm() for x in generators]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return built(tmp_path_factory.mktemp("qwen"), "Qwen3_5Text")


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_one_artifact_serves_every_length(tmp_path, family):
    model, program = built(tmp_path, family)
    applied = [program[name].report.applied["recurrence"] for name in ("prefill", "decode")]
    assert applied == list(FAMILIES[family][1:])
    for batch, length, steps in ((3, 70, 24), (1, 1, 6), (2, 64, 2), (1, 3, 3)):
        assert errors([program], model, batch, length, steps)[0] < 2e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "target"),
    [("Qwen3_5Text", "ascend910b"), ("Bamba", "ascend910b"), ("Qwen3_5Text", "ascend310p")],
)
def test_in_half_precision_it_is_as_near_to_the_model_as_eager_is(tmp_path, family, target):
    model, program = built(tmp_path, family, "--target", target)
    half = torch.float16 if target == "ascend310p" else torch.bfloat16
    eager = type(model).from_pretrained(tmp_path / "model", dtype=half)
    for batch, length, steps in ((2, 66, 8), (1, 1, 2)):
        ours, theirs = errors([program, eager], copy.deepcopy(eager).float(), batch, length, steps)
        assert ours < 1.5 * theirs


def test_a_request_keeps_its_state_while_another_runs(qwen):
    (model, program), (tokens, mask), (other, _) = qwen, padded(2, 6), padded(1, 9)

    def interrupt(_, now):
        assert torch.equal(greedy(program, other, max_new_tokens=3), expected)
        return now

    expected = greedy(model, other, max_new_tokens=3)
    interrupted = greedy(program, tokens, mask, max_new_tokens=5, logits_processor=interrupt)
    assert torch.equal(interrupted, greedy(model, tokens, mask, max_new_tokens=5))


def test_a_state_is_neither_saved_nor_left_behind(qwen, tmp_path):
    (_, program), (tokens, mask) = qwen, padded(2, 6)

    def states(x):
        return [y for name, y in x._artifact.weights.values.items() if not name.startswith("model")]

    program["prefill"](tokens, torch.arange(6).repeat(2, 1), mask.bool())
    assert all(x.any() for x in states(program))
    program.save(tmp_path / "saved")
    greedy(program, tokens, mask, max_new_tokens=2)
    assert not any(x.any() for x in (*states(program), *states(ascir.load(tmp_path / "saved"))))


def test_a_replayed_step_advances_the_state_once(tmp_path, monkeypatch):
    # The stand-in records only torch's operators, so no kernel may do the work.
    model, _ = built(tmp_path, "Qwen3_5Text", "--capture", "--no-kernels")
    monkeypatch.setattr(torch, "double_device", device := RecordingDevice(), raising=False)
    monkeypatch.setitem(capture._GRAPH_CLASSES, "double_device", "NPUGraph")
    place = SimpleNamespace(type="double_device")

    def captured(forward, _, *rest):
        return capture.CapturedForward(forward, place, *rest)

    monkeypatch.setattr(loaded_module, "CapturedForward", captured)
    program = ascir.load(tmp_path / "artifact", capture=True)
    assert all(errors([program], model, 2, 6, 8)[0] < 2e-5 for _ in range(3))
    assert device.replays > 12


def test_a_function_is_known_by_its_results_and_not_by_its_name(monkeypatch):
    from transformers.models.qwen3_5 import modeling_qwen3_5 as source

    stock = source.torch_chunk_gated_delta_rule

    def variant(gain, length=1):
        def rule(
            query,
            key,
            value,
            g,
            beta,
            initial_state,
            output_final_state,
            use_qk_l2norm_in_kernel,
            **kwargs,
        ):
            given = {"initial_state": initial_state, "output_final_state": output_final_state}
            return stock(
                query,
                key * length if use_qk_l2norm_in_kernel else key,  # As with another epsilon.
                value,
                g,
                beta * gain,
                **given,
                use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
            )

        return rule

    module = type(source)("own_model")
    vars(module).update(renamed=variant(1), torch_chunk_gated_delta_rule=variant(1.01))
    vars(module).update(other_epsilon=variant(1, length=10))
    monkeypatch.setitem(sys.modules, "own_model", module)
    before = dict(vars(module))
    with Recurrences(
        type("Model", (torch.nn.Module,), {"__module__": "own_model"})()
    ).substituted():
        assert [name for name, x in vars(module).items() if x is not before[name]] == ["renamed"]
    assert vars(module) == before
