"""Only `ascir.torch_internals` names what is private to torch."""

import ast
import re
from pathlib import Path

import pytest

import ascir

PRIVATE = re.compile(r"torch(?!\.ops\.)(\.\w+)*\.(_[a-zA-Z]|experimental\b)")


def private_names(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            names.append(ast.unparse(node))
    return [name for name in names if PRIVATE.match(name)]


@pytest.mark.parametrize(
    ("source", "is_private"),
    [
        ("import torch._dynamo", True),
        ("from torch.utils import _pytree", True),
        ("from torch.fx.experimental.proxy_tensor import make_fx", True),
        ("torch.autograd.forward_ad._current_level", True),
        ("torch.ops.aten._to_copy, torch.__version__", False),
    ],
)
def test_what_counts_as_private(source, is_private):
    assert bool(private_names(source)) is is_private


def test_private_names_stay_in_one_package():
    sources = {
        str(path): path.read_text()
        for path in Path(ascir.__file__).parent.rglob("*.py")
        if path.parent.name != "torch_internals"
    }
    found = {path: private_names(text) for path, text in sources.items() if "torch" in text}
    assert {path: names for path, names in found.items() if names} == {}
