"""From a model's folder to tokens. Trained models are in `test/checkpoints`."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import diffusers
import huggingface_hub
import pytest
import tokenizers
import torch
import transformers
from harness import assert_close

import ascir
from ascir.tools.cli import main

SMALL = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def saved(folder, family, kind=transformers.AutoModelForCausalLM, **options):
    torch.manual_seed(0)
    model = kind.from_config(getattr(transformers, f"{family}Config")(**SMALL | options)).eval()
    model.save_pretrained(folder / "model")
    return model


def compiled(folder, *flags):
    limits = ("--max-batch", "3", "--max-length", "24")
    source, artifact = str(folder / "model"), str(folder / "artifact")
    assert main(["compile", "--from-pretrained", source, "-o", artifact, *limits, *flags]) == 0
    return ascir.load(artifact, simulate="--target" in flags)


def padded(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, :3] = 0
    return torch.randint(3, 97, mask.shape) * mask, mask


def greedy(model, tokens, mask=None, **options):
    return model.generate(tokens, attention_mask=mask, do_sample=False, **options)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = saved(folder := tmp_path_factory.mktemp("llama"), "Llama")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(97)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "model")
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


def test_an_encoder_takes_any_batch_and_length_with_or_without_a_mask(tmp_path):
    model, program = saved(tmp_path, "Bert", transformers.AutoModel), compiled(tmp_path)
    for shape in ((3, 24), (1, 1), (2, 9)):
        tokens, mask = padded(*shape)
        for given in ({}, {"attention_mask": mask}):
            expected = model(tokens, **given).last_hidden_state.detach()
            assert_close(program(tokens, **given)["last_hidden_state"], expected)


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


def error_of(capsys, name, *flags):
    assert main(["compile", "--from-pretrained", str(name), *flags]) == 1
    return capsys.readouterr().err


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
    saved(tmp_path, "Mamba")
    assert "cannot export MambaForCausalLM" in error_of(capsys, tmp_path / "model")


def test_a_checkpoint_that_lacks_weights_is_refused(llama, tmp_path, capsys):
    shutil.copytree(llama[2] / "model", tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lacks 9 weights" in error_of(capsys, tmp_path)
