"""What ascir 0.1 emitted wrongly is mended at load."""

import runpy
from pathlib import Path

import pytest
import torch
from harness import assert_close

import ascir
from ascir.runtime import saving
from ascir.runtime.migrations import migrated

FAULTY = Path(__file__).parents[2] / "fixtures" / "format-1" / "faulty"


@pytest.mark.parametrize("name", ["cpu", "ascend910b", "aten"])
def test_format_1_is_mended(name):
    artifact, scope = migrated(saving.read(FAULTY / name), 1), runpy.run_path(FAULTY / "model.py")
    loaded = ascir.CompiledProgram(artifact, torch.device("cpu"), name == "ascend910b", 0)
    rows, _, *rest = inputs = scope["inputs"](6)
    assert_close(loaded(*inputs), scope["Model"]()(*inputs))
    with pytest.raises(ascir.AscirError, match="shares storage with the program's own 'seen'"):
        loaded(rows, loaded.state_dict()["seen"][:3], *rest)
