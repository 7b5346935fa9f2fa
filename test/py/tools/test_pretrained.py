"""From a model's folder to tokens. Trained models are in `test/checkpoints`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import diffusers
import huggingface_hub
import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import compiled, error_of, greedy, padded, save_tokenizer, saved

import ascir
from ascir.tools.cli import main


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = saved(folder := tmp_path_factory.mktemp("llama"), "Llama")
    save_tokenizer(folder)
    return model, compiled(folder), folder


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Qwen2", {}),
        ("Mistral", {"sliding_window": 5}),
        ("GPT2", {}),
        ("Mixtral", {"num_local_experts": 4}),
    ],
)
def test_one_artifact_gives_transformers_tokens_for_any_batch_and_length(tmp_path, family, options):
    model, program = saved(tmp_path, family, **options), compiled(tmp_path)
    for shape in ((3, 7), (1, 1), (2, 12), (1, 5)):
        prompt = padded(*shape)
        expected = greedy(model, *prompt, max_new_tokens=12)
        assert torch.equal(program.generate(*prompt, max_new_tokens=12), expected)


def test_on_ascend_each_step_is_fused_and_gives_the_logits_of_the_whole_text(tmp_path):
    model = saved(tmp_path, "Qwen3", head_dim=128, initializer_range=0.02).half()
    program = compiled(tmp_path, "--target", "ascend910b", "--dtype", "fp16")
    for entry in program.entries.values():
        counts = [entry.report.applied[rule] for rule in ("attention", "cache_write", "rope")]
        assert counts == [2, 2, 4], entry.report
    (tokens, mask), seen = padded(2, 6), []
    whole = program.generate(
        tokens, mask, max_new_tokens=4, logits_processor=lambda _, x: seen.append(x) or x
    )
    mask = torch.nn.functional.pad(mask, (0, 4), value=1)
    logits = model(whole, mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    assert_close(torch.stack(seen, 1).half(), logits[:, 5:-1].detach())


def test_it_stops_at_the_end_token_and_pads_what_ended_first(llama):
    (model, program, _), prompt = llama, padded(2, 6)
    free = greedy(model, *prompt, max_new_tokens=12)
    options = {"max_new_tokens": 12, "eos_token_id": [int(free[0, 8]), int(free[1, 11])]}
    expected = greedy(model, *prompt, **options)
    assert expected.shape[1] < free.shape[1] and 0 in expected[:, -1]
    assert torch.equal(program.generate(*prompt, **options), expected)


def test_sampling_takes_transformers_processors(llama):
    (model, program, _), prompt = llama, padded(2, 6)
    warpers = [transformers.TemperatureLogitsWarper(0.7), transformers.TopKLogitsWarper(5)]
    options = {"max_new_tokens": 8, "do_sample": True}
    torch.manual_seed(1)
    expected = model.generate(prompt[0], temperature=0.7, top_k=5, **options)
    torch.manual_seed(1)
    hook = transformers.LogitsProcessorList(warpers)
    assert torch.equal(program.generate(*prompt, logits_processor=hook, **options), expected)


@pytest.mark.parametrize(
    ("tokens", "count", "message"),
    [
        ([[5]] * 4, 1, "the limit, 3; .* --max-batch"),
        ([[5] * 20], 5, "the limit, 24 in all; .* --max-length"),
        ([[97]], 1, "token 97 is not among"),
        ([5, 6], 1, r"expected \[batch, length\]"),
        ("Hello", 1, "must be a tensor"),
        ([[5]], 0, "positive int"),
    ],
)
def test_past_a_limit_the_error_names_it(llama, tokens, count, message):
    with pytest.raises(ascir.AscirError, match=message):
        llama[1].generate(tokens, max_new_tokens=count)


def test_generating_from_ids_imports_neither_transformers_nor_xdsl(llama):
    model, _, folder = llama
    code = (
        "import ascir, sys\n"
        "print(ascir.load(sys.argv[1]).generate([[5, 6]], max_new_tokens=4).tolist())\n"
        "assert not {'transformers', 'xdsl'} & sys.modules.keys()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, folder / "artifact"])
    assert json.loads(printed) == greedy(model, torch.tensor([[5, 6]]), max_new_tokens=4).tolist()


def test_the_command_streams_text_and_then_its_speed(llama, capsys):
    model, _, folder = llama
    flags = ("--prompt", "w5 w6", "--max-new-tokens", "4")
    assert main(["generate", str(folder / "artifact"), *flags]) == 0
    text, speed = capsys.readouterr().out.splitlines()
    expected = greedy(model, torch.tensor([[5, 6]]), max_new_tokens=4)[0, 2:]
    assert text.split() == [f"w{n}" for n in expected]
    assert speed.startswith("4 tokens") and speed.endswith("tokens a second")


@pytest.mark.parametrize(
    "command", [("verify", "--target", "ascend910b", "--simulate"), ("bench", "--seconds", "0.1")]
)
def test_verify_and_bench_take_each_entry(llama, capsys, command):
    assert main([*command, "--from-pretrained", str(llama[2] / "model"), "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["entries"]) == ["prefill", "decode"]


def test_a_pipeline_samples_as_it_does_with_transformers_model(llama):
    _, program, folder = llama
    theirs, texts = transformers.pipeline("text-generation", str(folder / "model")), []
    for pipeline in (program.as_pipeline("text-generation"), theirs):
        torch.manual_seed(0)
        pipeline.model.generation_config.repetition_penalty = 9.0
        texts.append(pipeline("w5 w6", max_new_tokens=16))
    assert texts[0] == texts[1]


def test_a_diffusers_transformer_is_found_by_its_subfolder(tmp_path, capsys):
    widths = {"joint_attention_dim": 24, "pooled_projection_dim": 8, "axes_dims_rope": (4, 6, 6)}
    model = diffusers.FluxTransformer2DModel(1, 4, 4, 1, 1, 16, 2, **widths).eval()
    model.save_pretrained(tmp_path / "model" / "transformer")
    (tmp_path / "model" / "model_index.json").write_text('{"transformer": ["diffusers", "Flux"]}')
    assert main(["compile", "--from-pretrained", str(tmp_path / "model")]) == 1
    assert "--subfolder: transformer" in capsys.readouterr().err
    given = {
        "hidden_states": torch.randn(3, 20, 4),
        "encoder_hidden_states": torch.randn(3, 5, 24),
        "pooled_projections": torch.randn(3, 8),
        "timestep": torch.rand(3),
        "img_ids": torch.rand(20, 3),
        "txt_ids": torch.rand(5, 3),
    }
    program = compiled(tmp_path, "--subfolder", "transformer")
    assert_close(program(**given)["sample"], model(**given).sample.detach())


@pytest.mark.parametrize(
    ("kind", "message"),
    [("GatedRepoError", "is gated: accept"), ("RepositoryNotFoundError", "no model on the Hub")],
)
def test_a_name_that_the_hub_refuses(monkeypatch, capsys, kind, message):
    def refuse(*args, **kwargs):
        raise getattr(huggingface_hub.errors, kind)("refused", response=mock.MagicMock())

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    assert message in error_of(capsys, "someone/model")


def test_a_repositorys_code_does_not_run_unasked(tmp_path, capsys):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--trust-remote-code" in error_of(capsys, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_exported_is_named(llama, tmp_path, capsys):
    assert "has 64 positions" in error_of(capsys, llama[2] / "model", "--max-length", "65")
    saved(tmp_path, "Rwkv")
    assert "cannot export RwkvForCausalLM" in error_of(capsys, tmp_path / "model")


def test_a_checkpoint_that_lacks_weights_is_refused(llama, tmp_path, capsys):
    shutil.copytree(llama[2] / "model", tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lacks 9 weights" in error_of(capsys, tmp_path)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("config.json", ("LlamaFor", "LLaMAFor"), "no model LLaMAForCausalLM; did you mean 'Llama"),
        ("config.json", ('"silu"', '"SILU"'), "gives hidden_act the unknown value 'SILU'"),
        ("config.json", (": 97", ': "97"'), "expected int"),
        ("config.json", ('"num_hidden_layers": 2', '"num_hidden_layers": 1'), "has no place"),
        ("generation_config.json", ("\n}", ",\n}"), "generation_config.json is damaged"),
        ("tokenizer_config.json", ("\n}", ",\n}"), "tokenizer_config.json is damaged"),
    ],
)
def test_bad_settings_are_an_error_with_its_cause(llama, tmp_path, capsys, name, edit, message):
    file = shutil.copytree(llama[2] / "model", tmp_path / "model") / name
    file.write_text(file.read_text().replace(*edit))
    assert message in error_of(capsys, file.parent, "-o", str(tmp_path / "artifact"))


def test_attention_that_depends_on_the_length_of_the_cache_is_refused(tmp_path, capsys):
    saved(tmp_path, "GPTNeo", num_layers=2, window_size=9, attention_types=[[["local"], 2]])
    assert "over a cache of fixed length" in error_of(capsys, tmp_path / "model")


def test_the_tokenizer_travels_and_no_file_of_the_users_is_lost(llama, tmp_path):
    def files():
        return {path.name: path.read_text() for path in (folder / "tokenizer").iterdir()}

    ascir.load(llama[2] / "artifact").save(folder := tmp_path / "copy")
    assert '"w5"' in files()["tokenizer.json"]
    (folder / "tokenizer" / "chat_template.jinja").write_text("mine")
    ascir.load(folder).save(folder)
    ascir.load(folder).save(tmp_path / "second")
    assert (tmp_path / "second" / "tokenizer" / "chat_template.jinja").read_text() == "mine"

    saved(tmp_path, "Llama"), save_tokenizer(tmp_path, "b")
    (tuned := ascir.load(llama[2] / "artifact")).load_checkpoint(tmp_path / "model")
    tuned.save(folder)
    assert '"b5"' in files()["tokenizer.json"] and files()["chat_template.jinja"] == "mine"

    (folder / "tokenizer" / "tokenizer.json").write_text("edited")
    with pytest.raises(ascir.AscirError, match=r"would replace tokenizer/tokenizer\.json"):
        llama[1].save(folder)
    ascir.compile(torch.export.export(torch.nn.Tanh(), (torch.ones(2),))).save(folder)
    assert files() == {"chat_template.jinja": "mine", "tokenizer.json": "edited"}


def test_a_tokenizer_that_is_linked_or_unlisted_is_neither_deleted_nor_inherited(llama, tmp_path):
    llama[1].save(first := tmp_path / "first"), llama[1].save(second := tmp_path / "second")
    shutil.rmtree(second / "tokenizer")
    (second / "tokenizer").symlink_to(first / "tokenizer")
    ascir.compile(torch.export.export(torch.nn.Tanh(), (torch.ones(2),))).save(second)
    assert (first / "tokenizer" / "tokenizer.json").exists()

    shutil.rmtree(first / "tokenizer")
    old = shutil.copytree(Path(__file__).parents[2] / "fixtures/format-2/decoder", tmp_path / "old")
    with pytest.raises(ascir.AscirError, match="no record of writing"):
        ascir.load(first).save(old)
