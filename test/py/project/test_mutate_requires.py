"""The script that tests the tests tells a killed mutant from one that lives."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_it_lists_the_preconditions_that_the_given_tests_do_not_miss():
    source, test = ROOT / "ascir/transforms/attention_masks.py", "attention_refusals.mlir"
    before = source.read_bytes()
    command = ["scripts/mutate_requires.py", source, "-v", "--tests", f"test/lit/transforms/{test}"]
    run = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
    # That file has an additive mask, and no mask whose fill is too high.
    assert f"killed by test/lit/transforms/{test}" in run.stdout
    survivors = [line for line in run.stdout.splitlines() if ": survived: " in line]
    assert any("as low as the mask's fill" in line for line in survivors)
    assert not any("the mask is additive" in line for line in survivors)
    assert source.read_bytes() == before
