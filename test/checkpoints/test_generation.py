"""Trained encoder-decoders give transformers' tokens. These download their weights."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq

import ascir
from ascir.tools.cli import main

T5, WHISPER = "google/flan-t5-small", "openai/whisper-tiny"


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path))


def compiled(name, folder):
    assert main(["compile", "--from-pretrained", name, "-o", str(folder / "artifact")]) == 0
    return ascir.load(folder / "artifact")


def test_flan_t5_answers_as_transformers_does(tmp_path):
    model, program = AutoModelForSeq2SeqLM.from_pretrained(T5), compiled(T5, tmp_path)
    texts = ["translate English to German: How old are you, and where do you live?", "Who am I?"]
    inputs = program.load_tokenizer()(texts, padding=True, return_tensors="pt")
    for settings in ({"min_new_tokens": 48}, {"num_beams": 4}):
        given = {**inputs, "max_new_tokens": 48, **settings}
        assert torch.equal(program.generate(**given), model.generate(**given))


def test_whisper_transcribes_as_transformers_does(tmp_path):
    model, program = AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER), compiled(WHISPER, tmp_path)
    time = torch.arange(6 * 16000) / 16000
    siren = (torch.sin(2 * torch.pi * (200 + 100 * torch.sin(7 * time)) * time) / 3).numpy()
    inputs = program.load_processor()(
        [siren, siren[9000:]], sampling_rate=16000, return_tensors="pt"
    )
    for settings in ({}, {"language": "fr", "task": "translate"}, {"return_timestamps": True}):
        given = {**inputs, "max_new_tokens": 24, **settings}
        assert torch.equal(program.generate(**given), model.generate(**given))


@pytest.mark.parametrize("name", [T5, WHISPER])
def test_each_entry_passes_verify_in_simulation(name):
    assert main(["verify", "--from-pretrained", name, "--target", "ascend910b", "--simulate"]) == 0
