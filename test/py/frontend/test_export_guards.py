"""Every guard of export is checked, or the compile is refused."""

import collections
import math

import pytest
import torch
from harness import assert_round_trips, export
from torch.export import Dim

import ascir

CONDITIONS = {
    "int": lambda n: int(n * 0.5) > 3,
    "division": lambda n: n / 3 > 2,
    "ceil": lambda n: math.ceil(n / 5) == 3,
    "floor": lambda n: math.floor(n / 5) == 2,
    "exponent": lambda n: 2**n > 100,
    "negative power": lambda n: n**-1 < 0.2,
    "round": lambda n: round(n / 5) == 2,
    "round to digits": lambda n: round(n / 7, 1) > 1,
    "bits": lambda n: n & 4,
    "abs": lambda n: abs(n - 20) > 3,
    "float remainder": lambda n: (n * 0.5) % 2 == 0,
    "either": lambda n: (n / 2 > 5) | (n < 4),
}


class Branching(torch.nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, x):
        return x + 1 if self.condition(x.shape[0]) else x - 1


def branching(condition):
    model = Branching(condition)
    return model, export(model, torch.randn(12, 4), dynamic=({0: Dim.AUTO},))


def sizes_accepted(run, model, error):
    accepted = []
    for n in range(2, 30):
        try:
            result = run(x := torch.randn(n, 4))
        except error:
            continue
        assert torch.equal(result, model(x)), f"the other branch at {n}"
        accepted.append(n)
    return accepted


@pytest.mark.parametrize("condition", CONDITIONS)
def test_it_takes_the_sizes_that_the_exported_program_takes(condition, tmp_path):
    model, program = branching(CONDITIONS[condition])
    wanted = sizes_accepted(program.module(), model, (AssertionError, RuntimeError))
    assert 12 in wanted and len(wanted) < 28
    assert_round_trips(ascir.import_program(program))
    torch.export.save(program, tmp_path / "model.pt2")
    for source in (program, tmp_path / "model.pt2"):
        assert sizes_accepted(ascir.compile(source), model, ascir.AscirError) == wanted


def test_the_message_gives_the_guard(ascend):
    compiled = ascend.compile(branching(CONDITIONS["division"])[1])
    with pytest.raises(ascir.AscirError, match=r"what export assumed, \(\(\w+\) / 3\) > 2.0"):
        compiled(*ascend.place((torch.randn(4, 4),)))


@pytest.mark.parametrize("guard", ["math.gamma(L['x'].size()[0]) > 3", "L['other'] > 3"])
def test_a_guard_that_cannot_be_read_is_refused(guard):
    _, program = branching(CONDITIONS["int"])
    program._guards_code = [guard]
    with pytest.raises(ascir.AscirError, match="which ascir cannot check"):
        ascir.compile(program)


def test_a_field_that_is_called_stride():
    def model(given):
        return given.x + 1 if given.stride % 3 == 0 else given.x - 1

    given = collections.namedtuple("Given", "x stride")(torch.randn(4), 6)
    dynamic = (given._replace(x=None, stride=Dim.DYNAMIC),)
    compiled = ascir.compile(export(model, given, dynamic=dynamic))
    assert torch.equal(compiled(given._replace(stride=9)), given.x + 1)
    with pytest.raises(ascir.AscirError, match="what export assumed"):
        compiled(given._replace(stride=7))


def test_a_guard_on_an_example_that_is_a_view():
    def model(x):
        return x + 1 if x.shape[1] % 3 == 0 else x - 1

    both = ({0: Dim.AUTO, 1: Dim.AUTO},)
    compiled = ascir.compile(export(model, torch.randn(20, 9)[:12], dynamic=both))
    assert torch.equal(compiled(x := torch.randn(3, 6)), x + 1)
    with pytest.raises(ascir.AscirError, match="what export assumed"):
        compiled(torch.randn(3, 7))
