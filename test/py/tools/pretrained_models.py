"""Small models of transformers, saved as folders and compiled by name."""

from types import SimpleNamespace

import safetensors.torch
import tokenizers
import torch
import transformers
from recording_device import RecordingDevice

import ascir
from ascir.runtime import capture, host_reads, loaded_module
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


def without(folder, *names):
    weights = safetensors.torch.load_file(path := folder / "model" / "model.safetensors")
    kept = {name: x for name, x in weights.items() if name not in names}
    safetensors.torch.save_file(kept, path, {"format": "pt"})


def by_name(folder, *flags):
    source, artifact = str(folder / "model"), str(folder / "artifact")
    assert main(["compile", "--from-pretrained", source, "-o", artifact, *flags]) == 0
    return ascir.load(artifact, simulate="--target" in flags)


def compiled(folder, *flags):
    return by_name(folder, "--max-batch", "3", "--max-length", "24", *flags)


def error_of(capsys, name, *flags):
    assert main(["compile", "--from-pretrained", str(name), *flags]) == 1
    return capsys.readouterr().err


def padded(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, :3] = 0
    return torch.randint(3, 97, mask.shape) * mask, mask


def greedy(model, tokens, mask=None, **options):
    return model.generate(tokens, attention_mask=mask, do_sample=False, **options)


def save_tokenizer(folder, letter="w", **options):
    vocabulary = {f"{letter}{n}": n for n in range(97)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, f"{letter}0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **options).save_pretrained(
        folder / "model"
    )


def replaying(folder, monkeypatch):
    """Return the folder's artifact, loaded to be captured on a stand-in device, and that device."""
    monkeypatch.setattr(torch, "double_device", device := RecordingDevice(), raising=False)
    monkeypatch.setitem(capture._GRAPH_CLASSES, "double_device", "NPUGraph")
    monkeypatch.setattr(host_reads, "is_capturing", lambda _: device.is_current_stream_capturing())
    place = SimpleNamespace(type="double_device")

    def captured(forward, _, *rest):
        return capture.CapturedForward(forward, place, *rest)

    monkeypatch.setattr(loaded_module, "CapturedForward", captured)
    return ascir.load(folder / "artifact", capture=True, simulate=True), device
