"""What the release of format 1 emitted wrongly is mended at load."""

import re
import runpy
from pathlib import Path

import pytest
from harness import assert_close

import ascir
from ascir.runtime.saving import FORMAT_VERSION

FAULTY = Path(__file__).parents[2] / "fixtures" / "format-1" / "faulty"


@pytest.mark.parametrize("name", ["cpu", "ascend910b", "aten"])
def test_format_1_is_mended(name):
    with pytest.warns(UserWarning, match=r"format 1 gives wrong results if .* through / or \*\*"):
        loaded = ascir.load(FAULTY / name, simulate=name == "ascend910b")
    scope = runpy.run_path(FAULTY / "model.py")
    rows, _, *rest = inputs = scope["inputs"](6)
    assert_close(loaded(*inputs), scope["Model"]()(*inputs))
    with pytest.raises(ascir.AscirError, match="shares storage with the program's own 'seen'"):
        loaded(rows, loaded.state_dict()["seen"][:3], *rest)


def test_a_new_format_comes_with_a_new_version():
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    assert re.search(r'(?m)^version = "\d+\.(\d+)\.', project)[1] == str(FORMAT_VERSION)
