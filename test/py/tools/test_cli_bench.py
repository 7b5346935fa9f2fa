"""`ascir bench`. No test depends on how long anything takes."""

import json
import os

import pytest
import torch

from ascir.compiler import graph_compiler
from ascir.tools import timing
from ascir.tools.bench import describe, summarise
from ascir.tools.cli import main


class Stateful(torch.nn.Module):
    """Each call changes a buffer and an input, and draws random numbers."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, cache):
        self.calls += 1
        cache.add_(x)
        return {"y": (x * self.calls + cache).relu(), "noise": torch.rand_like(x)}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "model.pt2"
    program = torch.export.export(Stateful(), (torch.ones(4, 8),), {"cache": torch.ones(4, 8)})
    torch.export.save(program, path)
    return str(path)


@pytest.fixture
def bench(archive, capsys):
    def run(*flags):
        status = main(["bench", archive, "--seconds=0", "--json", *flags])
        return status, json.loads(capsys.readouterr().out)

    return run


def test_a_program_with_state_is_checked_and_timed(bench):
    cache = os.environ["ASCIR_CACHE_DIR"]
    status, found = bench()
    assert (status, found["mismatches"], found["rounds"]) == (0, [], 7)
    eager, ours = found["timings"].values()
    assert 0 < ours["seconds"]["q1"] <= ours["seconds"]["median"] <= ours["seconds"]["q3"]
    assert eager["compile_seconds"] is None and ours["compile_seconds"] > 0
    assert os.environ["ASCIR_CACHE_DIR"] == cache


def test_wrong_results_are_not_timed_and_options_arrive(bench, monkeypatch):
    given = {}

    def forgets_the_cache(program, target, **options):
        given.update(options)
        return lambda x, cache: program.module()(x, cache=cache.clone())

    monkeypatch.setattr(graph_compiler, "compile", forgets_the_cache)
    status, found = bench("--capture", "--fast-math", "--disable=attention")
    assert given == {"capture": True, "fast_math": True, "disable": ["attention"], "kernels": True}
    assert (status, found["timings"], found["error"]) == (1, None, None)
    assert [text.partition(":")[0] for text in found["mismatches"]] == ["input 'cache'"]


@pytest.mark.filterwarnings("always:inductor differs")
def test_a_rival_that_differs_is_timed_with_a_warning(bench, monkeypatch):
    def off_by_one(eager):
        return lambda *args, **kwargs: {k: v + 1 for k, v in eager(*args, **kwargs).items()}

    monkeypatch.setattr(torch, "compile", off_by_one)
    with pytest.warns(UserWarning, match="inductor differs from eager"):
        status, found = bench("--inductor")
    assert status == 0 and list(found["timings"]) == ["eager", "ascir", "inductor"]
    assert any("inductor differs from eager" in warning for warning in found["warnings"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target ascend910b --simulate", "its time says nothing of a device"),
        ("--target ascend910b", "needs a device: there is none; a simulation"),
        ("--seconds nan", "takes a number of seconds"),
    ],
)
def test_refusals(bench, monkeypatch, flags, message):
    monkeypatch.setattr("ascir.tools.bench.missing_device", lambda kind: "there is none")
    status, found = bench(*flags.split())
    assert status == 1 and message in found["error"]["message"]


def test_calls_take_turns_between_synchronisations(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("|"))
    monkeypatch.setattr(timing, "_SAMPLE_SECONDS", 0)
    calls = {name: lambda name=name: events.append(name) for name in "ab"}
    samples = timing.sample_interleaved(calls, "cuda", 0)
    assert "".join(events).endswith("|a||b|" * 7) and len(samples["a"]) == len(samples["b"]) == 7


def test_ratios_are_paired_so_that_drift_cancels():
    ours = [1e-6 * n for n in range(1, 8)]
    noisy = [t * (1.1 if n % 2 else 0.9) for n, t in enumerate(ours)]
    samples = {"eager": [3 * t for t in ours], "ascir": ours, "inductor": noisy}
    *_, eager, inductor = describe(summarise(samples, {"ascir": 1.0, "inductor": 2.0}))
    assert eager == "ascir is 3.00x as fast as eager (3.00 to 3.00)"
    assert inductor.endswith("(0.90 to 1.10), which is within the noise")


def test_a_program_exported_under_autocast_is_timed(tmp_path, capsys):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    with torch.autocast("cpu"), torch.no_grad():
        torch.export.save(torch.export.export(model, (torch.randn(2, 4),)), tmp_path / "m.pt2")
    assert main(["bench", str(tmp_path / "m.pt2"), "--seconds", "0.01"]) == 0
    assert "as fast as eager" in capsys.readouterr().out
