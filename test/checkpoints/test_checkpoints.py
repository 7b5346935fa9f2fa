"""Trained models from the Hugging Face hub. These download, so `pytest` alone leaves them out."""

from dataclasses import dataclass

import pytest
import torch
from torchao import quantization
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, TorchAoConfig

import ascir
from ascir.tools.cli import main

SENTENCES = (
    "The capital of France is {}.",
    "She opened the {} and walked into the room without a word.",
    "A compiler reads a {} in one language and writes it in another, and along the way it tries"
    " to make it faster without changing what it computes, which is harder than it sounds.",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    loader: type
    options: dict
    fusions: dict


CHECKPOINTS = {
    # Six blocks. The add and norm after attention are a kernel, which also zeroes empty rows.
    "distilgpt2": Checkpoint(
        "distilbert/distilgpt2",
        AutoModelForCausalLM,
        {"use_cache": False},
        {"attention": 6, "gelu": 6, "add_layer_norm": 6, "row_selection": 6},
    ),
    # Twelve blocks, and one more GELU in the head.
    "bert": Checkpoint(
        "google-bert/bert-base-uncased",
        AutoModelForMaskedLM,
        {},
        {"attention": 12, "gelu": 12 + 1, "add_layer_norm": 12, "row_selection": 12},
    ),
}


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path))


def load(checkpoint, dtype):
    """The model, its program for any length, and padded batches of several lengths."""
    model = checkpoint.loader.from_pretrained(checkpoint.name, dtype=dtype, **checkpoint.options)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    names, batches = ("input_ids", "attention_mask"), []
    for sentence in SENTENCES:
        texts = [text.format(tokenizer.mask_token or "one") for text in (sentence, "It is {}.")]
        encoded = tokenizer(texts, padding=True, return_tensors="pt")
        batches.append({name: encoded[name] for name in names})
    assert len({batch["input_ids"].shape[1] for batch in batches}) == len(SENTENCES)
    length = torch.export.Dim("length", min=2, max=256)
    dynamic = {name: {1: length} for name in names}
    return model, torch.export.export(model, (), batches[1], dynamic_shapes=dynamic), batches


@pytest.mark.parametrize("name", CHECKPOINTS)
@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@torch.no_grad()
def test_one_compile_gives_eagers_top_tokens_at_any_length(name, target):
    model, program, batches = load(CHECKPOINTS[name], torch.float32)
    compiled = ascir.compile(program, target, simulate=target != "cpu")
    if target != "cpu":
        fusions = CHECKPOINTS[name].fusions
        assert {rule: compiled.report.applied[rule] for rule in fusions} == fusions
    for batch in batches:
        real = batch["attention_mask"].bool()
        result, eager = (run(**batch).logits[real] for run in (compiled, model))
        assert torch.equal(result.topk(5).indices, eager.topk(5).indices)


DECODERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")


@pytest.mark.parametrize("name", DECODERS)
def test_an_artifact_from_a_name_gives_transformers_greedy_tokens(name, tmp_path):
    folder = str(tmp_path / "artifact")
    assert main(["compile", "--from-pretrained", name, "--dtype", "fp32", "-o", folder]) == 0
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token, program = tokenizer.pad_token or tokenizer.eos_token, ascir.load(folder)
    texts = [sentence.format("one")[:-1] for sentence in SENTENCES]
    for batch in (texts, texts[:1]):
        given = {**tokenizer(batch, padding=True, return_tensors="pt"), "max_new_tokens": 32}
        assert torch.equal(program.generate(**given), model.generate(**given, do_sample=False))


@pytest.mark.parametrize("name", DECODERS)
def test_both_entries_pass_verify_in_simulation(name):
    assert main(["verify", "--from-pretrained", name, "--target", "ascend910b", "--simulate"]) == 0


@pytest.mark.parametrize("scheme", ["Int8WeightOnly", "Int8DynamicActivationInt8Weight"])
def test_smollm2_quantised_by_torchao_passes_verify(scheme, tmp_path, capsys):
    config = TorchAoConfig(getattr(quantization, f"{scheme}Config")())
    load = AutoModelForCausalLM.from_pretrained
    load(DECODERS[0], dtype=torch.bfloat16, quantization_config=config).save_pretrained(tmp_path)
    rule = "weight_only_matmul" if "Only" in scheme else "int8_matmul"
    flags = ("--target", "ascend910b", "--simulate", "--expect", f"{rule}={7 * 30}")
    assert main(["verify", "--from-pretrained", str(tmp_path), *flags]) == 0
