"""Follows each tutorial in an empty folder, and checks what its commands print."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ascir.tools import opt

DOCS = Path(__file__).parents[3] / "docs"
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


def run(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"$ {command}\n{done.stdout}"
    return done.stdout


@pytest.mark.parametrize("page", ["tutorial.md", "tutorial-pattern.md"])
@pytest.mark.slow
def test_a_tutorial_prints_what_it_shows(page, tmp_path):
    commands = 0
    for name, language, body in BLOCK.findall((DOCS / page).read_text()):
        if name:
            (tmp_path / name).write_text(body)
            continue
        assert language == "console", f"nothing checks this block:\n{body}"
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body):
            printed, commands = run(command, tmp_path).strip(), commands + 1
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
