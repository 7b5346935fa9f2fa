"""Many embedding tables in one kernel."""

import re

import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, assert_round_trips, export, run_passes
from torch import nn

import ascir
from ascir.runtime.simulation.interpreter import simulated_triton
from benchmarks.launches import count_launches
from benchmarks.workloads.sparse import SPARSE, Tables

ONE = {"embedding_bags": 1}
SHAPES = ((11, 8), (7, 3), (50, 20)) * 4


@pytest.fixture(params=["ascend", "cpu"])
def backend(request, ascend):
    return ascend if request.param == "ascend" else Backend("cpu")


def tables(kind=nn.Embedding, shapes=SHAPES, **options):
    return [kind(*shape, **options) for shape in shapes]


@pytest.mark.parametrize("count", [6, 45])
@pytest.mark.parametrize("name", SPARSE)
def test_a_stage_takes_as_few_launches_for_any_number_of_tables(backend, name, count):
    model, args = SPARSE[name](2, count)
    compiled, placed = backend.check(model.half(), *args, applied=ONE), backend.place(args)
    assert count_launches(lambda: compiled(*placed)).total() <= (3 if "jagged" in name else 1)
    estimate = compiled.report.estimate
    at_load = compiled.source.partition("def forward")[0]
    layout = re.findall(r"\d+", "".join(re.findall(r"numbers_on\(([^)]*)\)", at_load)))
    assert estimate.weight_bytes == estimate.eager.weight_bytes + 8 * len(layout)


def jagged(rows, has_last, count):
    lengths = [
        torch.randint(4, (rows,)) * (torch.arange(rows) != 1)
        + (rows > 1) * 2 * (torch.arange(rows) == 0)
        for _ in range(count)
    ]
    ids = [torch.randint(7, (int(n.sum()),)) for n in lengths]
    offsets = [F.pad(n.cumsum(0), (1, 0))[: rows + has_last].clone() for n in lengths]
    return ids, offsets, [torch.randn(len(x)) for x in ids]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "sum"},
        {"mode": "sum", "padding_idx": 2, "include_last_offset": True},
        {"mode": "mean", "padding_idx": 0},
        {"mode": "max", "padding_idx": -5},
        {"mode": "max", "include_last_offset": True},
    ],
)
def test_bags_in_each_mode_with_any_number_of_rows_and_ids(backend, options):
    def stage(bag, n, ids, offsets, weights):
        return bag(ids[n], offsets[n], weights[n] if options["mode"] == "sum" else None)

    count = 12 if options["mode"] == "sum" else 6  # Joining the weights pays only for more tables.
    model = Tables(tables(nn.EmbeddingBag, SHAPES[:count], **options), stage)
    has_last = "include_last_offset" in options
    counts = [{0: torch.export.Dim(f"ids{n}")} for n in range(count)]
    dynamic = ((counts, [{0: BATCH + 1 if has_last else BATCH}] * count, counts),)
    compiled = backend.check(model, *jagged(5, has_last, count), dynamic=dynamic, applied=ONE)
    for rows in (2, 9):
        backend.compare(compiled, model, *jagged(rows, has_last, count))


@pytest.mark.parametrize("moduli", [(2, 7, 50), (3, 3, 3), (2**31 - 1, 2**30 + 3, 1_000_003)])
def test_hashing_is_exact_over_all_of_int64(backend, moduli):
    edges = torch.tensor([-(2**63), 2**63 - 1, -1, 0, 2**32, -(2**32) - 1, 2**24 + 1, 2**31])
    ids = torch.cat([edges[:, None].expand(-1, 3), torch.randint(-(2**63), 2**63 - 1, (40, 3))])
    model = Tables(tables()[:3], lambda table, n, ids: table(ids[:, n] % moduli[n] % 7))
    compiled = backend.check(model, ids, exact=True, applied=ONE)
    assert "read_on_host" not in compiled.source  # None can be out of range.


def test_the_simulator_refuses_a_division_that_the_chip_gets_wrong():
    triton = simulated_triton()

    @triton.jit
    def hashed(ids):
        tl.store(ids, tl.load(ids) % 1000)

    globals()["tl"] = tl = triton.language
    hashed[(1,)](ids := torch.tensor([2**24]))
    assert ids.item() == 2**24 % 1000
    with pytest.raises(Exception, match="exactly only within"):
        hashed[(1,)](torch.tensor([2**24 + 1]))


STAGES = {
    "clamped": lambda table, n, ids, w: table((ids[:, n, 0] * 3 + 1).clamp(0, 6)),
    "by feature": lambda table, n, ids, w: table(ids.transpose(0, 1)[n, :, 1].int().long()),
    "mean": lambda table, n, ids, w: table(ids[:, n, 1:]).mean(1),
    "weighted": lambda table, n, ids, w: (w[:, n, :, None] * table(ids[:, n])).sum(1),
    "a mask as input": lambda table, n, ids, w: (table(ids[:, n]) * (w > 0)[:, n, :, None]).sum(-2),
    "a float mask": lambda table, n, ids, w: (
        table(x := ids[:, n]) * (x != 2).float()[..., None]
    ).sum(1),
    "a bag of rows": lambda table, n, ids, w: F.embedding_bag(
        ids[:, n], table.weight, per_sample_weights=w[:, n], mode="sum"
    ),
}


@pytest.mark.parametrize("name", STAGES)
def test_index_arithmetic_masks_and_weights_join_the_kernel(backend, name):
    model = Tables(tables(shapes=(*SHAPES[:2], (7, 600))), STAGES[name])
    ids, weights = torch.randint(7, (5, 3, 4)), torch.randn(5, 3, 4)
    compiled = backend.check(model, ids, weights, dynamic=(({0: BATCH},) * 2,), applied=ONE)
    for rows in (1, 0):
        backend.compare(compiled, model, ids[:rows], weights[:rows])


def test_tables_that_are_inputs_among_other_operands_and_in_a_stack(backend):
    def joined(tables, ids, dense):
        rows = [F.embedding(x, table) for x, table in zip(ids, tables, strict=True)]
        return torch.stack([rows[0], rows[1], dense, rows[2]], 1)

    ids = [torch.randint(9, (4,), dtype=torch.int32) for _ in range(3)]
    given = [torch.randn(8, 9).bfloat16().t() for _ in range(3)], ids, torch.randn(4, 8).bfloat16()
    backend.check(joined, *given, exact=True, applied=ONE)


@pytest.mark.parametrize(
    ("operand", "place", "value"), [(0, 0, 1000), (0, 0, -1), (1, 0, 1), (1, 2, 999), (1, 1, -4)]
)
def test_a_bad_id_or_offset_raises_through_one_check(backend, operand, place, value):
    model, args = SPARSE["jagged_bags"](8, 6)
    compiled = backend.compile(export(model, *args))
    assert compiled.source.count("read_on_host(") == (backend.target != "cpu")
    args[operand][1][place] = value
    with pytest.raises(IndexError, match="out of range"):
        compiled(*backend.place(args))


def test_saved_and_swapped_tables(backend, tmp_path):
    (model, args), (other, _) = SPARSE["fixed_bags"](4, 3), SPARSE["fixed_bags"](4, 3)
    backend.compile(export(model, *args)).save(tmp_path / "stage")
    loaded = ascir.load(tmp_path / "stage", simulate=backend.device == "cpu")
    backend.compare(loaded, model, *args)
    loaded.load_state_dict(other.state_dict())
    backend.compare(loaded, other, *args)


def test_addresses_past_32_bits(backend):
    large = torch.empty(2**28 + 8, 8, dtype=torch.float16)  # Its memory is not touched.
    large[-1], ids = 3, torch.full((2, 2), len(large) - 1)

    def stage(table, ids):
        return torch.cat([F.embedding(ids[:, n], table) for n in range(2)], 1)

    compiled = backend.compile(export(stage, large, ids))
    assert compiled.report.applied["embedding_bags"] == 1
    assert (compiled(large.to(backend.device), ids.to(backend.device)) == 3).all()


def test_it_verifies_and_its_text_round_trips():
    model, args = SPARSE["masked_pooling"](4, 3)
    program = export(model, *args)
    assert_round_trips(run_passes(program, "optimize", "lower")[0])
    for target in ("cpu", "ascend910b"):
        result = ascir.verify(program, target=target, simulate=target != "cpu", expect=ONE)
        assert result.ok, result


@pytest.mark.parametrize("shape", [(3, 5, 16), (3, 40, 16)])
@pytest.mark.parametrize("name", ["sum", "mean", "amax"])
def test_a_kernel_reduces_over_any_axis(backend, name, shape):
    compiled = backend.check(lambda x: getattr(x * x, name)(1) * 2, torch.randn(shape))
    assert compiled.report.launches_after == 1
