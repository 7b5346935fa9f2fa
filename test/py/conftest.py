"""Backends for the numeric suite, and a record of all that it emits for the vendors' tools."""

import functools
import hashlib
import json
import os
import tempfile
from pathlib import Path

import pytest
import torch
from harness import Backend, RuleCounts
from torch.utils._pytree import tree_leaves, tree_map_only

import ascir
from ascir.runtime.simulation import operators

EMITTED = Path(__file__).parents[2] / "build" / "emitted"


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # It shares the cache of the process that started it.
        torch.set_num_threads(1)
        return
    folder = tempfile.TemporaryDirectory(prefix="ascir-test-")
    config.add_cleanup(folder.cleanup)
    os.environ["ASCIR_CACHE_DIR"] = folder.name


def _ascend(config):
    if config.getoption("device") == "npu":
        import torch_npu  # noqa: F401

        return Backend(torch.npu.get_device_name(), "npu")
    return Backend(config.getoption("soc"))


def _cuda(config):
    return Backend("cuda", "cuda" if config.getoption("device") == "cuda" else "cpu")


@pytest.fixture
def ascend(request):
    return _ascend(request.config)


@pytest.fixture(params=["ascend", "cpu", "cuda"])
def backend(request):
    if request.param == "cpu":
        return Backend("cpu")
    return (_ascend if request.param == "ascend" else _cuda)(request.config)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def only_real_rules_are_counted(monkeypatch):
    count = ascir.Report.applied.fget
    monkeypatch.setattr(ascir.Report, "applied", property(lambda report: RuleCounts(count(report))))


@functools.cache
def _record(folder, text, suffix):
    path = EMITTED / folder / (hashlib.sha256(text.encode()).hexdigest()[:16] + suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _describe(tensor):
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"shape": list(tensor.shape), "strides": list(tensor.stride()), "dtype": dtype}


@pytest.fixture(autouse=True)
def recorded(monkeypatch):
    """Keeps each emitted module and each of its torch_npu calls for `test/vendor`."""
    initialise, simulate = ascir.CompiledProgram.__init__, operators.simulated_torch_npu

    def record_source(self, artifact, *rest):
        initialise(self, artifact, *rest)
        if "@triton.jit" in self.source:
            _record(artifact.machine.device, self.source, ".py")

    def record_calls(series):
        module = simulate(series)

        def recording(name, operator):
            def call(*args, **kwargs):
                results = operator(*args, **kwargs)
                entry = {"args": args, "kwargs": kwargs, "results": tree_leaves(results)}
                entry = tree_map_only(torch.Tensor, _describe, entry)
                entry = tree_map_only(
                    torch.dtype, lambda x: {"dtype": str(x).removeprefix("torch.")}, entry
                )
                _record("calls", json.dumps({"operator": name, "series": series, **entry}), ".json")
                return results

            return call

        calls = {k: recording(k, v) for k, v in vars(module).items() if k.startswith("npu_")}
        vars(module).update(calls)
        return module

    monkeypatch.setattr(ascir.CompiledProgram, "__init__", record_source)
    monkeypatch.setattr("ascir.runtime.loader.simulated_torch_npu", record_calls)
