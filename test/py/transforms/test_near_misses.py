import pytest
from harness import assert_round_trips, export
from near_misses import CASES

import ascir


@pytest.mark.parametrize("name", CASES)
def test_equals_eager(name, backend):
    function, args = CASES[name]()
    backend.check(function, *args, exact="negative_zero" in name)


@pytest.mark.parametrize("name", CASES)
def test_round_trips(name):
    function, args = CASES[name]()
    assert_round_trips(ascir.import_program(export(function, *args)))
