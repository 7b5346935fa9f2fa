"""A `.pt2` opens without an import of the output types of transformers and diffusers."""

import json
import subprocess
import sys
import zipfile

import pytest
import torch
from harness import export

from ascir.errors import AscirError
from ascir.frontend.loading import load_program

_OPEN_EACH = """
import json, sys, torch, ascir

for path in sys.argv[1:]:
    result = ascir.compile(path, kernels=False)(torch.ones(1, 1, 2, 2))
    loaded = [name for name in ("transformers", "diffusers") if name in sys.modules]
    print(json.dumps([type(result).__name__, loaded]))
"""
LEAF = {"type": None, "context": None, "children_spec": []}


def node(name, context, *children):
    return {"type": name, "context": json.dumps(context), "children_spec": children}


@pytest.fixture(scope="module")
def returning(tmp_path_factory):
    """Writes a program whose two results have a given structure, with no import of its types."""
    folder = tmp_path_factory.mktemp("types")
    program = export(lambda x: (x + 1, x * 2), torch.ones(1, 1, 2, 2))
    torch.export.save(program, plain := folder / "plain.pt2")

    def write(structure):
        path = folder / f"{len(list(folder.iterdir()))}.pt2"
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as archive:
            for name in source.namelist():
                content = source.read(name)
                if name.endswith("models/model.json"):
                    model = json.loads(content)
                    signature = model["graph_module"]["module_call_graph"][0]["signature"]
                    signature["out_spec"] = json.dumps([1, structure])
                    content = json.dumps(model)
                archive.writestr(name, content)
        return path

    return write


def cache_holding(name):
    state = {"layers": {"_t": "type", "p": name}, **{k: {"_t": "tensor", "i": 0} for k in "ab"}}
    kind = "transformers.cache_utils:EncoderDecoderCache"
    return node(kind, {"_t": "obj", "p": kind, "s": state}, LEAF, LEAF)


def test_a_new_process_imports_only_the_package_that_a_file_needs(returning):
    tensors = node("builtins.list", None, LEAF)
    outputs = {
        "tuple": node("builtins.tuple", None, LEAF, LEAF),
        "CausalLMOutput": node(
            "transformers.modeling_outputs.CausalLMOutput", ["loss", "logits"], LEAF, LEAF
        ),
        "CLIPOutput": node(
            "transformers.models.clip.modeling_clip.CLIPOutput",
            *(["text_embeds", "image_embeds"], LEAF, LEAF),
        ),
        "DynamicCache": node(
            "transformers.cache_utils.DynamicCache",
            *([["key_cache", "value_cache"], [None]], tensors, tensors),
        ),
        "EncoderDecoderCache": cache_holding("transformers.cache_utils:DynamicLayer"),
        "Transformer2DModelOutput": node(
            "diffusers.models.modeling_outputs.Transformer2DModelOutput",
            *(["sample"], node("builtins.tuple", None, LEAF, LEAF)),
        ),
    }
    command = [sys.executable, "-c", _OPEN_EACH, *map(returning, outputs.values())]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    names, loaded = zip(*map(json.loads, run.stdout.splitlines()), strict=True)
    assert names == tuple(outputs)
    assert loaded == ([], *[["transformers"]] * 4, ["transformers", "diffusers"])


@pytest.mark.parametrize(
    ("module", "structure"),
    [
        ("planted", node("planted.Output", None, LEAF, LEAF)),
        ("planted", cache_holding("planted:Layer")),
        ("transformers.cli.chat", node("transformers.cli.chat.Chat", None, LEAF, LEAF)),
    ],
)
def test_no_other_module_is_imported_because_the_file_names_it(
    returning, tmp_path, monkeypatch, module, structure
):
    (tmp_path / "planted.py").write_text("class Output: ...\nclass Layer: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AscirError, match="not registered"):
        load_program(returning(structure))
    assert module not in sys.modules


def test_a_missing_package_is_named(returning, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(AscirError, match=r"Absent, which needs diffusers: pip install"):
        load_program(returning(node("diffusers.models.modeling_outputs.Absent", [], LEAF, LEAF)))
