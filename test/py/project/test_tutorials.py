"""Follows each tutorial in an empty folder, and checks what its commands print."""

import doctest
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ascir.tools import cli, opt

DOCS = Path(__file__).parents[3] / "docs"
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Only lit gets a new process. Each of the other commands would import torch again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(command):
        program, *arguments = shlex.split(command)
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
        elif program == "lit":
            subprocess.run([program, *arguments], check=True)
        else:
            assert {"ascir": cli.main, "ascir-opt": opt.main}[program](arguments) == 0, command
        printed = capfd.readouterr()
        return printed.err + printed.out

    return run


@pytest.mark.parametrize("page", ["tutorial.md", "tutorial-pattern.md"])
def test_a_tutorial_prints_what_it_shows(page, run):
    commands = 0
    for name, language, body in BLOCK.findall((DOCS / page).read_text()):
        if name:
            Path(name).write_text(body)
            continue
        assert language == "console", f"nothing checks this block:\n{body}"
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body):
            printed, commands = run(command).strip(), commands + 1
            shown = re.sub(r"\s*\.\.\.\s*", "...", shown.strip())
            is_same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            assert is_same, f"$ {command}\n{printed}"
    assert commands > 4


def test_the_readme_shows_a_real_fusion(tmp_path, capfd):
    before, after = re.findall(r"```mlir\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.S)
    types = "!x = !torch.tensor<[8, 64], f16>\n!row = !torch.tensor<[8, 1], f16>\n"
    head = "func.func @main(%x: !x, %w: !torch.tensor<[64], f16>) -> !x"
    printed = []
    for body, flags in ((before, ["--optimize"]), (after, [])):
        (path := tmp_path / "in.mlir").write_text(f"{types}{head} {{{body} func.return %y : !x}}")
        assert opt.main([str(path), *flags]) == 0
        printed.append(capfd.readouterr().out)
    assert printed[0] == printed[1]
