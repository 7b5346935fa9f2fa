"""Several entries over one state, and weights that come from a checkpoint."""

import copy
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers
from harness import assert_close, export

import ascir


class Memory(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x=None, scale=None):
        if x is not None:
            return self.total.add_(self.linear(x).sum(0)) + torch.tensor(1.0)
        return self.linear(self.total * 2) * scale + torch.tensor(2.0)


def entries_of(model):
    return {
        "write": torch.export.export(model, (torch.ones(2, 16),)),
        "read": torch.export.export(model, (), {"scale": torch.ones(16)}),
    }


@torch.no_grad()
def assert_follows(program, model, device="cpu"):
    for _ in range(3):
        x, scale = torch.randn(2, 16), torch.randn(16)
        assert_close(program["read"](scale=scale.to(device)), model(scale=scale))
        assert_close(program["write"](x.to(device)), model(x))


def test_one_entry_sees_what_another_wrote(backend):
    model = Memory()
    program = backend.compile(entries_of(copy.deepcopy(model)))
    assert list(program.entries) == ["write", "read"]
    assert_follows(program, model, backend.device)


def test_they_save_as_one_artifact_with_one_copy_of_the_weights(tmp_path):
    model = Memory()
    program = ascir.compile(entries_of(copy.deepcopy(model)))
    assert_follows(program, model)
    program.save(tmp_path / "both")
    (file,) = (tmp_path / "both").glob("*.safetensors")
    assert [x.shape for x in safetensors.torch.load_file(file).values()].count((16, 16)) == 1
    assert_follows(ascir.load(tmp_path / "both"), model)


def test_swapped_weights_reach_every_entry_and_a_copy_has_its_own_state():
    program, other = ascir.compile(entries_of(Memory())), Memory()
    program.load_state_dict(other.state_dict())
    assert_follows(copy.deepcopy(program), copy.deepcopy(other))
    assert_follows(program, other)


def test_mistakes_are_named():
    entries = entries_of(Memory())
    with pytest.raises(ascir.AscirError, match=r"has another 'linear\.weight'"):
        ascir.compile(entries | {"read": entries_of(Memory())["read"]})
    program = ascir.compile(entries)
    with pytest.raises(ascir.AscirError, match=r"no entry 'reed'.*read"):
        program["reed"]
    with pytest.raises(ascir.AscirError, match="several entries"):
        program(torch.ones(2, 16))
    with pytest.raises(ascir.AscirError, match="only a language model"):
        program.generate([[1]])


def test_a_model_from_meta_runs_from_a_sharded_checkpoint_alone(tmp_path):
    widths = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=1, use_cache=False, tie_word_embeddings=True, **widths
    )
    model, tokens = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (2, 7))
    model.save_pretrained(tmp_path / "model", max_shard_size="10KB")
    with torch.device("meta"):
        hollow = transformers.LlamaForCausalLM(config).eval()
    ascir.compile(export(hollow, tokens.to("meta")), "cpu").save(tmp_path / "artifact")
    program = ascir.load(tmp_path / "artifact")
    program.load_checkpoint(tmp_path / "model")
    assert_close(program(tokens).logits, model(tokens).logits.detach())

    (tmp_path / "model" / "config.json").unlink()
    with pytest.raises(ascir.AscirError, match="inv_freq' is in no checkpoint"):
        ascir.load(tmp_path / "artifact").load_checkpoint(tmp_path / "model")


class Wide(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ModuleList(torch.nn.Linear(1024, 1024, False) for _ in range(48))

    def forward(self, x):
        for gate, up in zip(self.parts[::2], self.parts[1::2], strict=True):
            x = torch.nn.functional.silu(gate(x)) * up(x)
        return x


PEAK = """
import re, sys, torch, ascir.runtime.entries, ascir.runtime.saving, ascir.runtime.checkpoints
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
ascir.load(sys.argv[1] + "/hollow")
before = peak()
program = ascir.load(sys.argv[1] + "/" + sys.argv[2])
if sys.argv[2] == "hollow":
    program.load_checkpoint(sys.argv[1] + "/model.safetensors")
program(torch.ones(1, 1024))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_loading_peaks_near_the_size_of_the_checkpoint(tmp_path):
    model, x = Wide(), torch.ones(1, 1024)
    safetensors.torch.save_file(model.state_dict(), file := tmp_path / "model.safetensors")
    ascir.compile(export(model, x)).save(tmp_path / "whole")
    ascir.compile(export(model.to("meta"), x.to("meta")), "cpu").save(tmp_path / "hollow")
    for artifact in ("whole", "hollow"):
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, tmp_path, artifact]))
        assert 0.9 < peak / file.stat().st_size < 1.2, artifact
