"""The lit tests of the dialects leave nothing out."""

import re
from pathlib import Path

import pytest

from ascir.dialects.registry import HOST, KERNEL, NPU, TORCH

DIALECTS = Path(__file__).parents[2] / "lit" / "dialects"


@pytest.mark.parametrize("dialect", [TORCH, NPU, KERNEL, HOST], ids=lambda dialect: dialect.name)
def test_each_operation_and_type_is_in_a_round_trip(dialect):
    text = (DIALECTS / dialect.name / "roundtrip.mlir").read_text(encoding="utf-8")
    checked = re.findall(r"\w+\.\w+", "\n".join(re.findall(r"// CHECK.*", text)))
    assert not {kind.name for kind in (*dialect.operations, *dialect.attributes)} - set(checked)
