"""Passes ask a target for a capability, never for its device or its series."""

import re
from pathlib import Path

import pytest

import ascir
from ascir.targets.catalog import TARGETS
from ascir.targets.inventory import has_vendor_operator

ROOT = Path(ascir.__file__).parent
IDENTITY = re.compile(r"\btarget\.(device|name|socs)\b|\.(series|language)\b")
# Lowered IR records its target's name, so that no other target prints it. That decides nothing.
PINNING = re.compile(r"\bhost\.(check_target|TARGET)\b")


@pytest.mark.parametrize("package", ["analysis", "lower", "rewrite", "transforms"])
def test_no_pass_asks_which_target_it_has(package):
    found = [
        f"{path.relative_to(ROOT)}:{number}: {line.strip()}"
        for path in (ROOT / package).rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if IDENTITY.search(line) and not PINNING.search(line)
    ]
    assert not found


def test_the_inventory_knows_which_series_have_an_operator():
    having = [name for name, x in TARGETS.items() if has_vendor_operator("npu.grouped_matmul", x)]
    assert having == ["ascend910b", "ascend910_93", "ascend950"]
