"""Each pass, pattern and option is in a RUN line of the lit files of its module."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from ascir.compiler.registry import built_in_passes, options_of
from ascir.transforms import fusions
from ascir.transforms.fuse_patterns import built_in_patterns, pattern_pass

LIT = Path(__file__).parents[2] / "lit"


def passes_and_modules():
    yield from ((kind, kind.__module__) for kind in built_in_passes().values())
    names = (x.name for x in pkgutil.iter_modules(fusions.__path__, f"{fusions.__name__}."))
    modules = list(map(importlib.import_module, names))
    for rule in built_in_patterns():
        home = next(x for x in modules if vars(x).get(rule.name) is rule)
        yield pattern_pass(rule), home.__name__


@pytest.mark.parametrize(
    ("kind", "module"), [pytest.param(*pair, id=pair[0].name) for pair in passes_and_modules()]
)
def test_a_pass_has_a_run_line(kind, module):
    main = LIT.joinpath(*module.split(".")[1:]).with_suffix(".mlir")
    assert main.is_file(), f"write {main}"
    text = "".join(file.read_text() for file in main.parent.glob(f"{main.stem}*.mlir"))
    commands = " ".join(re.findall(r"(?m)^// RUN: (.*)", text))
    uses = re.findall(rf" --{kind.name}(?![\w-])(?:=(\"[^\"]*\"|'[^']*'|\S*))?", commands)
    assert uses, f"no RUN line beside {main.name} has --{kind.name}"
    for option in options_of(kind):
        assert any(option in given for given in uses), f"no RUN line gives its option {option}"
