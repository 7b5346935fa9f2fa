import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "py"))  # For the harness.


@pytest.fixture(autouse=True)
def surroundings():
    from properties import isolated

    with isolated():
        yield
