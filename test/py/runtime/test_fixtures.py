"""What an earlier release stored still opens, whole, and gives the model's results."""

import runpy
from pathlib import Path

import pytest
import torch
import transformers
from harness import Backend, assert_close, assert_round_trips, run_passes
from torch.utils._pytree import tree_leaves

import ascir
from ascir.codegen.host import print_python
from ascir.runtime import loader
from ascir.runtime.execution import execute
from ascir.runtime.saving import FORMAT_VERSION
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module

pytestmark = pytest.mark.filterwarnings("ignore:this artifact of format 1")
FIXTURES = Path(__file__).parents[2] / "fixtures"


def original(folder):
    """The eager model with the stored weights, and inputs for it."""
    scope = runpy.run_path(FIXTURES / "format-1" / "model.py")
    model = scope["Model"]().half().requires_grad_(False)
    model.load_state_dict(ascir.load(folder / "cpu").state_dict())
    return model, scope["inputs"](5)


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_artifact_opens(version, target):
    folder = FIXTURES / f"format-{version}"
    (model, args), loaded = original(folder), ascir.load(folder / target, simulate=True)
    assert loaded.report.target == target and loaded.report.applied["rms_norm"] == 1
    Backend("cpu").compare(loaded, model, *args)


@pytest.mark.parametrize("stage", ["imported", "optimized", "lowered"])
def test_ir_text_opens(stage):
    folder = FIXTURES / "format-1"
    (model, args), text = original(folder), (folder / f"{stage}.mlir").read_text()
    assert_round_trips(parse_module(text))
    module, _ = run_passes(text, *["optimize"] * (stage == "imported"), "lower")
    source = print_python(module, find_target("ascend910b"))
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    scope = execute(source, loader.simulating_import("A2"))
    forward = loader.load_forward(scope, weights, torch.device("cpu"))
    assert_close(forward(*tree_leaves(args)), model(*args))


def test_format_2_runs_without_a_c_compiler(monkeypatch):
    model, args = original(FIXTURES / "format-2")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="no C compiler"):
        loaded = ascir.load(FIXTURES / "format-2" / "cpu")
    Backend("cpu").compare(loaded, model, *args)
    with pytest.raises(ascir.AscirError, match=r"no C compiler.*compile the model again"):
        ascir.load(FIXTURES / "format-1" / "cpu")


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_language_model_opens_with_its_settings_and_tokenizer(version, tmp_path):
    folder = FIXTURES / f"format-{version}" / "decoder"
    ascir.load(folder).save(tmp_path)
    loaded, prompt = ascir.load(tmp_path), torch.tensor([[5, 6, 7]])
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config)
    model.load_state_dict(loaded.state_dict())
    expected = model.generate(prompt, max_new_tokens=8, repetition_penalty=1.5)
    assert torch.equal(loaded.generate(prompt, max_new_tokens=8), expected)
    name = "tokenizer/tokenizer.json"
    assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()
