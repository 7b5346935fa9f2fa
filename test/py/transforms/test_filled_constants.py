"""Constants that a model fills in place."""

import pytest
import torch
from harness import BATCH, export

from benchmarks.launches import count_launches


def relative_positions():
    steps = torch.arange(4)
    pairs = torch.stack([steps[:, None] - steps, steps[:, None] + steps]).permute(1, 2, 0)
    pairs = pairs.contiguous()
    pairs[:, :, 0] += 3
    pairs[:, :, 1] *= 2
    table = torch.zeros(5, 5, dtype=torch.long)
    table[1:, 1:] = pairs.sum(-1)
    table[0, 1:], table[0, 0] = 7, 9
    return table.float()


def windows():
    table = torch.zeros(5, 5)
    for number, (rows, columns) in enumerate([(slice(-2), slice(2)), (slice(1, None, 2), -1)]):
        table[rows, columns] = number + 1
    return table


def read_between_writes():
    table = torch.arange(25.0).view(5, 5)
    row = table[1]
    row.add_(1)
    early = row * 2
    table[:, 2] = -1
    table.mul_(3)
    return table + early + row


def from_its_own_part():
    table = torch.arange(25.0).view(5, 5)
    table[0] = table[4]
    table[1:3].add_(table[3:]).neg_()
    return table


AT_LOAD = [relative_positions, windows, read_between_writes, from_its_own_part]


@pytest.mark.parametrize("fill", AT_LOAD)
def test_it_is_computed_at_load(backend, fill):
    x = torch.randn(3, 5, 5)
    compiled = backend.check(lambda x: x * fill(), x, dynamic=({0: BATCH},), exact=True)
    x = backend.place(x)
    assert count_launches(lambda: compiled(x)).total() == 1


class Padded(torch.nn.Module):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts
        self.register_buffer("part", torch.arange(3.0))

    def forward(self, x):
        table = torch.ones(5)
        table[1:4] = self.part
        if self.counts:
            self.part += 1
        return x * table


@pytest.mark.parametrize("counts", [False, True])
def test_a_weight_is_a_constant_unless_the_program_writes_it(backend, counts):
    compiled = backend.check(Padded(counts), torch.randn(5), exact=True)
    assert ("slice_scatter" in compiled.source) != counts


def test_it_follows_a_new_weight(backend):
    compiled = backend.compile(export(Padded(False), torch.ones(5)))
    compiled.load_state_dict({"part": torch.full((3,), 4.0)})
    assert compiled(backend.place(torch.ones(5))).tolist() == [1, 4, 4, 4, 1]


def returned(x):
    table = torch.zeros(5, 5)
    row = table[1]
    table[1, 2] = 3
    return table, row, x + 1


def then_written_from_an_input(x):
    table = windows()
    table[2] = x[0]
    return table * 2


def seen_through_another_view(x):
    table = torch.zeros(5, 5)
    turned = table.t()
    table[1] = 3
    return x + turned


def part_of_a_view(x):
    flat = torch.zeros(25)
    flat.view(5, 5)[1] = 3
    return x + flat.view(5, 5)


def repeated(x):
    table = torch.zeros(1, 5).expand(5, 5)
    table[1] = 3
    return x + table


@pytest.mark.parametrize(
    "function",
    [returned, then_written_from_an_input, seen_through_another_view, part_of_a_view, repeated],
)
def test_storage_stays_shared_as_in_eager(backend, function):
    backend.check(function, torch.randn(5, 5), exact=True)
