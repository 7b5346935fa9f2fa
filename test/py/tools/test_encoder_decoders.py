"""An encoder-decoder by name gives the tokens of transformers' `generate`."""

import collections
import concurrent.futures
import copy
import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import SMALL, compiled, save_tokenizer, without
from recording_device import RecordingDevice

import ascir
from ascir.runtime import capture, loaded_module
from ascir.runtime.weights import stored_bytes
from ascir.tools.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Using the model-agnostic")

TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
HALF = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
LIKE_BART = {f"{half}_{name}": x for half in ("encoder", "decoder") for name, x in HALF.items()}
LIKE_BART |= {"vocab_size": 97, "d_model": 32, "init_std": 0.3, "encoder_layers": 1, **TOKENS}
LIKE_T5 = {"vocab_size": 97, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, **TOKENS}
LIKE_T5 |= {"num_layers": 2}
SPARSE = {"num_decoder_layers": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}


def saved(folder, family, options, **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**options)
    model = getattr(transformers, f"{family}ForConditionalGeneration")(config).eval()
    model.generation_config = transformers.GenerationConfig(**TOKENS, **settings)
    model.save_pretrained(folder / "model")
    return model


def texts(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(3, 97, mask.shape) * mask, "attention_mask": mask}


def assert_same(model, program, **given):
    results = []
    for generator in (model, program):
        torch.manual_seed(1)
        results.append(generator.generate(**given))
    assert results[1].tolist() == results[0].tolist()
    return results[0]


def count_calls(program, monkeypatch):
    counts = collections.Counter()
    for name, forward in program._forwards.items():

        def counted(*inputs, name=name, forward=forward):
            counts[name] += 1
            return forward(*inputs)

        monkeypatch.setitem(program._forwards, name, counted)
    return counts


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    model = saved(folder := tmp_path_factory.mktemp("t5"), "T5", LIKE_T5)
    save_tokenizer(folder)
    return model, compiled(folder, "--max-length", "80"), folder


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """A model that asks for beams. The double of a device sees no kernels, so it has none."""
    beams = {"num_beams": 3, "max_length": 14, "min_length": 6, "no_repeat_ngram_size": 2}
    model = saved(folder := tmp_path_factory.mktemp("bart"), "Bart", LIKE_BART, **beams)
    save_tokenizer(folder)
    return model, compiled(folder, "--capture", "--no-kernels"), folder


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    own = {
        "lang_to_id": {"<|en|>": 80, "<|fr|>": 81},
        "task_to_id": {"transcribe": 82, "translate": 83},
        "is_multilingual": True,
        "prev_sot_token_id": 84,
        "no_timestamps_token_id": 86,
    }
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24}
    model = saved(folder := tmp_path_factory.mktemp("whisper"), "Whisper", LIKE_BART | sizes, **own)
    return model, compiled(folder), folder


@pytest.mark.parametrize("shape", [(3, 7), (1, 1), (2, 80)])
def test_one_artifact_serves_every_batch_and_length_as_its_cache_grows(t5, shape):
    given = {"min_new_tokens": 80, "max_new_tokens": 80, **texts(*shape)}
    given |= {"return_dict_in_generate": True, "output_logits": True}
    theirs, ours = (generator.generate(**given) for generator in t5[:2])
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_close(torch.stack(ours.logits), torch.stack(theirs.logits))


@pytest.mark.parametrize(
    "given",
    [
        {"num_beams": 4, "num_return_sequences": 2},
        {"do_sample": True, "temperature": 3.0, "top_p": 0.9},
        {"use_cache": False, "attention_mask": None},
        {"decoder_input_ids": torch.tensor([[1, 7, 9]] * 3)},
        {"generation_config": transformers.GenerationConfig(repetition_penalty=2.0)},
        {"cache_implementation": "static"},
        {"generation_config": transformers.GenerationConfig(cache_implementation="static")},
    ],
    ids=lambda given: "-".join(given),
)
def test_it_takes_transformers_arguments(t5, given):
    assert_same(*t5[:2], **texts(3, 9) | given)


def test_it_stops_at_a_string(t5, tmp_path):
    save_tokenizer(tmp_path, "abcdef")  # transformers reads each token after these letters.
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    whole = t5[0].generate(**(given := texts(1, 9)))
    stop = {"stop_strings": tokenizer.decode(whole[0, 2]), "tokenizer": tokenizer}
    assert assert_same(*t5[:2], **given, **stop).shape[1] < whole.shape[1]


def test_what_suits_only_a_language_model_is_refused(t5):
    with pytest.raises(ascir.AscirError, match="mask as attention_mask="):
        t5[1].generate(*texts(2, 5).values())
    with pytest.raises(ascir.AscirError, match="the program is a T5ForConditionalGeneration"):
        t5[1].as_pipeline("text-generation")


def test_the_models_own_beams_do_not_count_against_the_batch(bart):
    assert_same(*bart[:2], **texts(3, 9))


def test_only_encode_projects_the_keys_of_cross_attention(t5, monkeypatch):
    counts = count_calls(program := t5[1], monkeypatch)
    program.generate(**texts(2, 5), num_beams=2, min_new_tokens=4, max_new_tokens=4)
    assert counts == {"encode": 1, "prefill": 1, "decode": 3}
    for weight, expected in (("EncDecAttention.k.", True), ("EncDecAttention.q.", False)):
        users = [weight in entry.source for entry in program.entries.values()]
        assert users == [expected, not expected, not expected]


@pytest.mark.parametrize(
    "given",
    [{}, {"language": "fr", "task": "translate"}, {"prompt_ids": torch.tensor([84, 5, 6])}],
    ids=lambda given: "-".join(given),
)
def test_whisper_encodes_once_even_to_detect_the_language(whisper, monkeypatch, given):
    counts = count_calls(whisper[1], monkeypatch)
    given = given | {"suppress_tokens": list(range(87, 97))}  # A timestamp would start a segment.
    assert_same(*whisper[:2], input_features=torch.randn(2, 8, 20), max_new_tokens=9, **given)
    assert counts["encode"] == 1


def test_whisper_transcribes_a_long_sound_in_segments(whisper):
    mask = torch.arange(50) < torch.tensor([[50], [30]])
    given = {"input_features": torch.randn(2, 8, 50), "attention_mask": mask.long()}
    given |= {"temperature": (0.0, 0.4), "logprob_threshold": -1.0, "no_speech_threshold": 0.9}
    given |= {"return_timestamps": True, "condition_on_prev_tokens": True, "max_new_tokens": 6}
    assert_same(*whisper[:2], **given)


@pytest.mark.slow
def test_an_image_is_encoded_too_and_needs_no_pooler(tmp_path):
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    encoder = transformers.ViTConfig(hidden_size=16, image_size=32, **sizes)
    halves = encoder, transformers.TrOCRConfig(**LIKE_BART | {"decoder_layers": 1})
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(*halves, **TOKENS)
    (model := transformers.VisionEncoderDecoderModel(config).eval()).save_pretrained(
        tmp_path / "model"
    )
    without(tmp_path, "encoder.pooler.dense.weight", "encoder.pooler.dense.bias")
    assert_same(model, program := compiled(tmp_path), pixel_values=torch.randn(2, 3, 32, 32))
    program.load_checkpoint(tmp_path / "model")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (texts(4, 2), "the limit, 3; .* --max-batch"),
        (texts(1, 81), "input of 81 tokens .* --max-length"),
        ({"min_new_tokens": 90, "max_new_tokens": 90}, "81 tokens for the decoder .* --max-length"),
        ({"input_ids": [[97]]}, "token 97 is not among"),
        ({"input_ids": None}, "needs the encoder's input, input_ids"),
        ({"attention_mask": [[1]]}, r"attention_mask has shape \[1, 1\]"),
        ({"encoder_outputs": (torch.ones(1, 2, 32),)}, "does not implement encoder_outputs"),
        ({"output_attentions": True}, "does not implement output_attentions"),
        ({"cache_implementation": "quantized"}, "does not implement cache_implementation"),
        ({"temprature": 2}, "transformers refuses .*temprature"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(t5, given, message):
    with pytest.raises(ascir.AscirError, match=message):
        t5[1].generate(**{"input_ids": [[5, 6]]} | given)


@pytest.mark.slow
def test_a_model_with_a_window_that_masks_padding_by_itself(tmp_path):
    half = SMALL | {"num_hidden_layers": 1, "head_dim": 16, "sliding_window": 4}
    options = {"encoder": half, "decoder": half, "vocab_size": 97}
    model = saved(tmp_path, "T5Gemma", options, cache_implementation="hybrid")
    assert_same(model, program := compiled(tmp_path), **texts(2, 9))
    with pytest.raises(ascir.AscirError, match="holds padding, so this model needs attention_mask"):
        program.generate(texts(2, 9)["input_ids"])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("Speech2Text", LIKE_BART | {"conv_channels": 8}, "is neither text nor of a fixed size"),
        ("FSMT", LIKE_BART | {"src_vocab_size": 97, "tgt_vocab_size": 97}, "FSMTDecoder lacks"),
        ("SwitchTransformers", LIKE_T5 | SPARSE, "converts its own weights"),
    ],
)
def test_what_cannot_be_served_is_named(tmp_path, capsys, family, options, message):
    saved(tmp_path, family, options)
    assert main(["compile", "--from-pretrained", str(tmp_path / "model")]) == 1
    assert message in capsys.readouterr().err


def test_weights_and_settings_are_held_once_swapped_and_saved(t5, tmp_path):
    program = copy.deepcopy(t5[1])
    other = saved(tmp_path, "T5", LIKE_T5, num_beams=2, max_length=9)
    other.shared.weight.data.normal_()
    other.save_pretrained(tmp_path / "model")
    program.load_checkpoint(tmp_path / "model")
    program.save(tmp_path / "artifact")
    assert_same(other, program := ascir.load(tmp_path / "artifact"), **texts(2, 6))
    assert program.state_dict().keys() == other.state_dict().keys()
    assert stored_bytes(program._weights.values) == stored_bytes(other.state_dict())


@pytest.fixture
def captured(bart, monkeypatch):
    monkeypatch.setattr(torch, "double_device", device := RecordingDevice(), raising=False)
    monkeypatch.setitem(capture._GRAPH_CLASSES, "double_device", "NPUGraph")
    place = SimpleNamespace(type="double_device")
    monkeypatch.setattr(
        loaded_module,
        "CapturedForward",
        lambda f, _, *rest: capture.CapturedForward(f, place, *rest),
    )
    return ascir.load(bart[2] / "artifact", capture=True), device


def test_one_captured_step_serves_every_length(bart, captured):
    program, device = captured
    for length in (9, 4, 17):
        assert_same(bart[0], program, **texts(2, length))
    # A prompt of one token has the same shapes every time, so `prefill` has a graph too.
    assert len(device.graphs) == 2 and device.replays > 20


def test_no_request_sees_another(bart, captured):
    (model, _, _), (program, _), given, inner = bart, captured, texts(1, 5), []
    state = copy.deepcopy(model.state_dict())
    state["model.encoder.embed_positions.weight"][12] = torch.nan
    program.load_state_dict(state)
    program.generate(**texts(2, 20), num_beams=1, max_length=20)

    def look_ahead(tokens, scores):
        inner.append(pool.submit(program.generate, tokens[:1], max_length=7).result(60))
        assert_close(inner[-1], model.generate(tokens[:1], max_length=7))
        return scores

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        outer = program.generate(**given, max_length=7, logits_processor=[look_ahead])
    assert inner and torch.equal(outer, model.generate(**given, max_length=7))


@pytest.mark.slow
def test_each_entry_passes_verify_in_simulation(whisper, capsys):
    flags = ("--target", "ascend910b", "--simulate", "--max-length", "24", "--json")
    assert main(["verify", "--from-pretrained", str(whisper[2] / "model"), *flags]) == 0
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert list(entries) == ["encode", "prefill", "decode"]


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_the_command_answers_a_text(request, capsys, name):
    model, _, folder = request.getfixturevalue(name)
    capsys.readouterr()
    flags = ("--prompt", "w5 w6", "--max-new-tokens", "8", "--json")
    assert main(["generate", str(folder / "artifact"), *flags]) == 0
    expected = model.generate(torch.tensor([[5, 6]]), max_new_tokens=8)[0, 1:]
    assert json.loads(capsys.readouterr().out)["text"].split() == [f"w{n}" for n in expected]


def test_the_command_refuses_a_model_that_takes_no_text(whisper, capsys):
    assert main(["generate", str(whisper[2] / "artifact"), "--prompt", "w5"]) == 1
    assert "takes no text" in capsys.readouterr().err
