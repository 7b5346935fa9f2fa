"""An id that is out of range raises, however its lookup is fused."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, batched

TABLE = torch.randn(20, 16, generator=torch.Generator().manual_seed(0))


def _chosen(table, ids):
    return torch.cond(
        table.sum() < 1e9,
        lambda: F.embedding(ids, table) * 2 + 1,
        lambda: F.embedding(ids, table) + 1,
    )


PROGRAMS = {
    "scaled": lambda table, ids: F.embedding(ids, table) * 2 + 1,
    "normalised": lambda table, ids: F.rms_norm(F.embedding(ids, table) + 1, (16,)),
    "summed by column": lambda table, ids: sum(F.embedding(x, table) for x in ids.unbind(1)),
    "in a row that is dropped": lambda table, ids: F.embedding(ids, table)[:, 0] * 2 + 1,
    "flattened and cut": lambda table, ids: F.embedding(ids, table).flatten(1)[:, :32] * 2 + 1,
    "in a part that is dropped": lambda table, ids: (
        torch.cat([F.embedding(ids[:, 0], table), F.embedding(ids[:, 5], table).relu()], 1)[:, :16]
        * 2
        + 1
    ),
    "masked": lambda table, ids: (F.embedding(ids, table) * (ids < 0)[..., None]).sum(1),
    "in a branch": _chosen,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_bad_id_raises(backend, name):
    ids = torch.randint(20, (3, 6))
    compiled = backend.check(PROGRAMS[name], TABLE, ids, dynamic=(None, *batched(ids)))
    for bad in (20, -1, 2**32 + 1):
        ids[2, 5] = bad
        with pytest.raises(IndexError, match="out of range"):
            compiled(*backend.place((TABLE, ids)))


def test_the_check_adds_no_launch_and_is_left_out_where_ids_are_proved(ascend):
    ids = torch.randint(20, (4,))
    checked = ascend.check(PROGRAMS["scaled"], TABLE, ids)
    assert "read_on_host(flags, " in checked.source
    proved = ascend.check(lambda table, x: PROGRAMS["scaled"](table, x.clamp(0, 19)), TABLE, ids)
    assert "read_on_host" not in proved.source


def _add_to(state, table, ids):
    state[:3].add_(F.embedding(ids, table) * 2 + 1)


def _write_to(state, table, ids):
    state[torch.arange(3)] = F.embedding(ids, table) * 2 + 1


def _add_two_to(state, table, ids):
    state[:3].add_(torch.cat([F.embedding(ids, half) for half in table.chunk(2, 1)], 1))


@pytest.mark.parametrize("program", [_add_to, _write_to, _add_two_to])
def test_a_bad_id_raises_before_any_write(backend, program):
    state = torch.zeros(8, 16)
    compiled = backend.check(program, state, TABLE, torch.tensor([0, 1, 2]))
    given = backend.place((state, TABLE, torch.tensor([0, 1, 20])))
    with pytest.raises(IndexError, match="out of range"):
        compiled(*given)
    assert_close(given[0], state, exact=True)


def test_a_step_with_ids_and_a_cache_has_one_read(ascend):
    def step(cache, count, table, ids, places):
        x = F.embedding(ids, table) * 2 + 1
        count.add_(1)
        cache[places] = (x @ table[:16]).relu() + 1

    ids = torch.tensor([0, 1, 2])
    compiled = ascend.check(step, torch.zeros(8, 16), torch.zeros(()), TABLE, ids, ids + 1)
    assert compiled.source.count("read_on_host(") == 1
