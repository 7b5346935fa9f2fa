"""Call time, compile time and peak memory beside eager and Inductor, in one process."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch

import ascir
from ascir.tools.timing import cold_caches
from benchmarks import peers
from benchmarks.measure import converted, interleaved, peak_bytes, relative_error
from benchmarks.tables import Table
from benchmarks.workloads import ranker, zoo


def _until_first_result(build: Callable, args: tuple, kwargs: dict) -> tuple[Callable, float]:
    start = time.perf_counter()
    compiled = build()
    compiled(*args, **kwargs)
    return lambda: compiled(*args, **kwargs), time.perf_counter() - start


@torch.no_grad()
def _measure(
    model, args: tuple, kwargs: dict, device: str, with_peers: bool = False
) -> dict[str, float]:
    with cold_caches(inductor=True):
        inductor, their_start = _until_first_result(lambda: torch.compile(model), args, kwargs)
        ours, our_start = _until_first_result(
            lambda: ascir.compile(torch.export.export(model, args, kwargs)), args, kwargs
        )
        calls = {"eager": lambda: model(*args, **kwargs), "inductor": inductor, "ascir": ours}
        if device == "cpu" and with_peers:
            calls["frozen"] = peers.frozen_inductor(model, args, kwargs)
            calls["onnx"] = peers.onnx_runtime(model, args, kwargs)
        for name, call in calls.items():
            error = relative_error(call(), calls["eager"]())
            assert error < (1e-5 if device == "cpu" else 3e-2), f"{name} is {error:.1e} off"
        memory = peak_bytes(ours, device) / peak_bytes(calls["eager"], device)
        starts = {"inductor start": their_start, "ascir start": our_start}
        return interleaved(calls, device, seconds=4) | starts | {"memory": memory}


def _workloads(device: str) -> Iterator[tuple[str, tuple]]:
    dtype = torch.float32 if device == "cpu" else torch.float16
    for build in (ranker.features, ranker.ranker):
        for rows in (8, 200):
            model, args = build(rows, dtype)
            yield (
                f"{build.__name__}, {rows} rows",
                (model.to(device), converted(args, None, device), {}),
            )
    for name in zoo.ZOO:
        yield name, zoo.build(name, torch.float32 if device == "cpu" else torch.bfloat16, device)
    model, *inputs = zoo.seeded(
        zoo.mini_lm, torch.float32 if device == "cpu" else torch.bfloat16, device, 6
    )
    yield "all-MiniLM-L6-v2", (model, *inputs)


def timings(device: str) -> Iterator[Table]:
    # What each compiler imports and probes once in a process is charged to neither.
    warm_up = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.SiLU(), torch.nn.Tanh())
    _measure(warm_up.to(device), (torch.ones(2, 8, device=device),), {}, device)

    speedups = ["Speed over eager", "Speed over Inductor"]
    calls = Table(
        f"{device}-calls",
        ["Model", "Eager, µs", "Inductor, µs", "ascir, µs", *speedups, "Peak memory over eager"],
    )
    starts = Table(f"{device}-starts", ["Model", "Inductor, s", "ascir, s", "Ratio"])
    rivals = ["Inductor with freezing", "ONNX Runtime", "The faster of the two"]
    against = Table(f"{device}-peers", ["Speed over", *rivals])
    for name, workload in _workloads(device):
        print(f"timing {name} on {device}", file=sys.stderr)
        has_peers = device == "cpu" and "rows" not in name
        found = _measure(*workload, device, has_peers)
        if has_peers:
            ratios = [found[key] / found["ascir"] for key in ("frozen", "onnx")]
            against.add(name, *ratios, min(ratios))
        times = [found[key] * 1e6 for key in ("eager", "inductor", "ascir")]
        calls.add(name, *times, times[0] / times[2], times[1] / times[2], found["memory"])
        theirs, ours = found["inductor start"], found["ascir start"]
        starts.add(name, theirs, ours, theirs / ours)

    def over_the_zoo(table: Table, heading: str) -> float:
        return statistics.geometric_mean(table.column(heading)[-len(zoo.ZOO) - 1 :])

    label = "geometric mean, from llama on"
    calls.add(label, "", "", "", *(over_the_zoo(calls, h) for h in calls.headings[4:]))
    starts.add(label, "", "", over_the_zoo(starts, "Ratio"))
    yield from (calls, starts)
    if against.rows:
        against.add("geometric mean", *(over_the_zoo(against, h) for h in against.headings[1:]))
        yield against
