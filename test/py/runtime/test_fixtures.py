"""What an earlier release stored still opens, whole, and gives the model's results."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
import transformers
from harness import Backend, assert_close, assert_round_trips, run_passes
from torch.utils._pytree import tree_leaves

import ascir
from ascir.codegen.module import print_python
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


def compiled_from(path):
    """The module that today's pipeline makes of IR that was stored at any level."""
    text, (level, *labels) = path.read_text(), path.stem.split(".")
    target = find_target("cpu" if "cpu" in labels else "ascend910b")
    assert_round_trips(parse_module(text))
    is_fused = level in ("optimized", "lowered")
    passes = ["lower"] if is_fused else ["optimize", "lower"]
    source = print_python(run_passes(text, *passes, target=target.name)[0], target)
    return execute(source, loader.simulating_import(target.series) if target.series else None)


def assert_ir_computes(path, model, args):
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    forward = loader.load_forward(compiled_from(path), weights, torch.device("cpu"))
    assert_close(forward(*tree_leaves(copy.deepcopy(args))), model(*args))


def each_of(paths):
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda x: x.relative_to(FIXTURES).as_posix())


STORED_IR = sorted([*FIXTURES.glob("format-1/*.mlir"), *FIXTURES.glob("format-2/ir/*/*.mlir")])
OF_THE_MODEL = [path for path in STORED_IR if path.parent.name in ("format-1", "model")]
# These need autograd or other ranks to run.
ONLY_COMPILED = [
    x for x in STORED_IR if x.parent.name in ("training", "parallel") or "forward" in x.name
]


@each_of(OF_THE_MODEL)
def test_ir_text_opens_at_each_level(path):
    assert_ir_computes(path, *original(FIXTURES / "format-1"))


@each_of([path for path in STORED_IR if path not in OF_THE_MODEL + ONLY_COMPILED])
def test_ir_text_of_each_kind_of_program_opens(path):
    name = path.parent.name
    model = runpy.run_path(FIXTURES / "format-2" / "ir" / "programs.py")[name.title()]()
    model = model.to(torch.float32 if name == "wide" else torch.float16).requires_grad_(False)
    assert_ir_computes(path, model, model.inputs())


@each_of(ONLY_COMPILED)
def test_ir_text_of_training_and_of_collectives_compiles(path):
    assert callable(compiled_from(path)["load"])


def test_a_stored_lookup_raises_for_a_bad_id():
    """That release's kernels gave NaN for one, and its launches have no flags."""
    model, (tokens, *rest) = original(FIXTURES / "format-1")
    scope = compiled_from(FIXTURES / "format-2" / "ir" / "model" / "lowered.ascend910b.mlir")
    forward = loader.load_forward(scope, model.state_dict(), torch.device("cpu"))
    with pytest.raises(IndexError, match="out of range"):
        forward(tokens + 10, *tree_leaves(rest))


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
