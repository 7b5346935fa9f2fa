"""Reductions over a row that is joined from two parts, and sums of rows that are looked up."""

import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize("widths", [(32, 32), (5, 11), (9000, 7000)])
@pytest.mark.parametrize(
    "reduced",
    [lambda x: x.softmax(-1), lambda x: F.rms_norm(x, x.shape[-1:]), lambda x: x.amax(-1)],
)
def test_a_row_of_two_parts_is_reduced_in_one_kernel(backend, widths, reduced):
    left, right = (torch.randn(3, width) for width in widths)
    left[1, 2], right[2, 1] = torch.nan, -torch.inf
    compiled = backend.check(lambda x, y: reduced(torch.cat([-x, y * 2], -1)), left, right)
    assert compiled.report.launches_after == 1


def test_a_rolled_sum_of_lookups_still_checks_its_ids(backend):
    def pooled(table, ids):
        return sum(F.embedding(ids, table).unbind(1)).tanh()

    table, ids = torch.randn(9, 64), torch.randint(9, (3, 7))
    compiled = backend.check(pooled, table, ids)
    ids[1, 5] = 9
    with pytest.raises(IndexError):
        compiled(*backend.place((table, ids)))
