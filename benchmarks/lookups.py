"""Embedding stages and whole ranking models: counts on `ascend910b`, and speed on `cpu`."""

import functools
import statistics
import time
from collections.abc import Iterator

import torch

import ascir
from ascir.tools.timing import cold_caches
from benchmarks.dry_run import dry_run
from benchmarks.measure import interleaved, relative_error
from benchmarks.tables import Table
from benchmarks.workloads.recommenders import RECOMMENDERS
from benchmarks.workloads.sparse import SPARSE, VOCABULARY

ROWS = 256


def counted(model, args) -> tuple[int, int, ascir.Report, float]:
    """Eager's launches, the compiled program's, its report, and the seconds to compile it."""
    program = torch.export.export(model, args)
    with cold_caches(inductor=False):
        start = time.perf_counter()
        compiled = ascir.compile(program, "ascend910b", simulate=True)
        seconds = time.perf_counter() - start
    calls = (dry_run(functools.partial(run, *args)) for run in (model, compiled))
    eager, ours = (sum(call.is_launch for call in found) for found in calls)
    return eager, ours, compiled.report, seconds


def count_tables() -> Iterator[Table]:
    stages = Table("lookup-stages", ["Stage", "Tables", "Eager", "ascir", "Compile, s"])
    for name, build in SPARSE.items():
        for count in (26, 260):
            model, args = build(ROWS, count)
            eager, ours, _, seconds = counted(model.half(), args)
            stages.add(name, count, eager, ours, seconds)
    times = [f"{who} {what}, µs" for what in ("device", "host") for who in ("Eager's", "ascir's")]
    models = Table("lookup-models", ["Model", "Rows", "Eager", "ascir", *times])
    for name, build in RECOMMENDERS.items():
        for rows in (ROWS, 4096):
            eager, ours, report, _ = counted(*build(rows))
            theirs, own = report.estimate.eager, report.estimate
            spent = theirs.device_us, own.device_us, theirs.host_us, own.host_us
            models.add(name, rows, eager, ours, *spent)
    yield from (stages, models)


def _fbgemm(name: str, model, args):
    """Its table-batched operator alone, on ids that are hashed and laid out for it beforehand."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    place = tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU
    batched = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*x.weight.shape, *place) for x in model.tables]
    )
    for theirs, table in zip(batched.split_embedding_weights(), model.tables, strict=True):
        theirs.copy_(table.weight)
    if name == "jagged_bags":
        ids = torch.cat(args[0])
        lengths = torch.cat(
            [starts.diff(append=torch.tensor([len(x)])) for x, starts in zip(*args, strict=True)]
        )
    else:
        ids = args[0].transpose(0, 1).flatten() % VOCABULARY
        lengths = torch.full((args[0].shape[:2].numel(),), args[0].shape[2:].numel())
    weights = (ids > 0).float() if name == "masked_pooling" else None
    return functools.partial(
        batched, ids, torch.nn.functional.pad(lengths.cumsum(0), (1, 0)), weights
    )


@torch.no_grad()
def speed_table() -> Table:
    table = Table(
        "cpu-lookups",
        ["Stage", "Eager, µs", "Inductor, µs", "ascir, µs", "FBGEMM, µs", "Speed over Inductor"],
    )
    for name, build in SPARSE.items():
        model, args = build(ROWS)
        torch._dynamo.reset()
        runs = model, torch.compile(model), ascir.compile(torch.export.export(model, args))
        calls = {str(n): functools.partial(run, *args) for n, run in enumerate(runs)}
        calls["fbgemm"] = _fbgemm(name, model, args)
        assert all(relative_error(call(), model(*args)) < 1e-6 for call in calls.values())
        eager, theirs, ours, fbgemm = (seconds * 1e6 for seconds in interleaved(calls).values())
        table.add(name, eager, theirs, ours, fbgemm, theirs / ours)
    table.add(
        "geometric mean",
        "",
        "",
        "",
        "",
        statistics.geometric_mean(table.column(table.headings[-1])),
    )
    return table
