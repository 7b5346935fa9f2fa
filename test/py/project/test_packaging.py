"""Installed away from the checkout, the package compiles and runs the ranker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PROGRAM = """
import sys, torch, ascir, ranker
assert ascir.__file__.startswith(sys.argv[1]), ascir.__file__
model, args = ranker.ranker(3, torch.float16)
for options in ({}, {"target": "ascend910b", "simulate": True}):
    compiled = ascir.compile(torch.export.export(model, args), **options)
    assert compiled.report.applied["generated_kernel"]
    torch.testing.assert_close(compiled(*args), model(*args))
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.slow
def test_installs_from_a_wheel_and_from_git(tmp_path):
    pip, checkout = (sys.executable, "-m", "pip"), tmp_path / "checkout"
    site, from_git = tmp_path / "site", tmp_path / "from_git"
    shutil.copytree(
        ROOT / "ascir", checkout / "ascir", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        run("git", *identity, *step, cwd=checkout)
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, checkout)
    install = (*pip, "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target")
    run(*install, site, *tmp_path.glob("*.whl"))
    run(*install, from_git, f"git+{checkout.as_uri()}")
    for folder in ("ascir", "bin"):
        assert files_in(from_git / folder) == files_in(site / folder)
    shutil.rmtree(checkout)
    shutil.copy(ROOT / "benchmarks" / "workloads" / "ranker.py", tmp_path)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    run(sys.executable, "-c", PROGRAM, site, cwd=tmp_path, env=environment)
    run(site / "bin" / "ascir-opt", "--help", cwd=tmp_path, env=environment)
