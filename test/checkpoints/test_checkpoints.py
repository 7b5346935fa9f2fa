"""Trained models from the Hugging Face hub. These download, so `pytest` alone leaves them out."""

from dataclasses import dataclass

import pytest
import torch
from torchao import quantization
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, TorchAoConfig

import ascir
from ascir.pretrained.comparing import Follower
from ascir.tools.cli import main
from benchmarks.workloads.compressed import SCHEMES, write_with_compressed_tensors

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


@torch.no_grad()
@pytest.mark.parametrize("scheme", SCHEMES)
def test_smollm2_quantised_by_compressed_tensors_has_the_scores_of_transformers(scheme, tmp_path):
    load, folder = AutoModelForCausalLM.from_pretrained, str(tmp_path / "model")
    write_with_compressed_tensors(folder, load(DECODERS[0]), *SCHEMES[scheme])
    text = AutoTokenizer.from_pretrained(DECODERS[0])(SENTENCES[2], return_tensors="pt").input_ids

    def scores(model):
        follow = Follower(text)
        model.generate(text[:, :-8], max_new_tokens=8, logits_processor=[follow], eos_token_id=None)
        return torch.cat(follow.seen)

    golden = scores(load(folder, dtype=torch.float32))
    eager = (scores(load(folder, dtype=torch.bfloat16)) - golden).norm() / golden.norm()
    for target in ("cpu", "ascend910b"):
        flags = "--from-pretrained", folder, "--target", target, "--max-length", "64"
        assert main(["compile", *flags, "-o", str(tmp_path / target)]) == 0
        ours = scores(ascir.load(tmp_path / target, simulate=target != "cpu"))
        error = (ours - golden).norm() / golden.norm()
        print(f"{scheme} on {target}: {error:.4f}, and transformers in bf16 {eager:.4f}")
        assert error < 1.5 * eager
