"""A program follows writes to its weights, also where it has worked on them at load."""

import contextlib
import gc
import weakref

import pytest
import torch
from harness import Backend, assert_close, export

import ascir
from ascir.runtime import loader


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.gain = torch.nn.Parameter(torch.randn(4))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return (self.layer(x) * (1 + self.gain)).relu()


X = torch.randn(3, 4)


@pytest.fixture
def loads(monkeypatch):
    seen, load = [], loader.load_forward
    monkeypatch.setattr(loader, "load_forward", lambda *args: seen.append(1) or load(*args))
    return seen


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_checkpoint_loaded_into_the_model_is_seen_whole(target, mode):
    model = Model()
    program = export(model, X)
    with mode():
        compiled = Backend(target).compile(program)
        compiled(X)
        model.load_state_dict(Model().state_dict())
        assert_close(compiled(X), model(X).detach())
    assert_close(compiled(X), model(X).detach())


@torch.no_grad()
def test_so_is_a_weight_with_gaps_that_a_kernel_reads_from_a_copy():
    model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.ReLU())
    model[0].weight = torch.nn.Parameter(torch.randn(4, 2)[:, 0])
    compiled = Backend("cpu").check(model, X, applied={"generated_kernel": 1})
    model[0].weight.add_(1)
    assert_close(compiled(X), model(X))


def test_so_is_a_write_to_the_state_dict_of_an_artifact(tmp_path):
    ascir.compile(export(Model(), X)).save(tmp_path / "model")
    loaded, other = ascir.load(tmp_path / "model"), Model()
    for name, weight in loaded.state_dict().items():
        weight.copy_(other.state_dict()[name])
    assert_close(loaded(X), other(X).detach())


@torch.no_grad()
def test_it_loads_again_only_for_a_weight_that_load_read(loads):
    model = Model()
    compiled = ascir.compile(export(model, X))
    for weight, count in ((model.calls, 1), (model.layer.weight, 1), (model.gain, 2)):
        weight.add_(1)
        for _ in range(2):
            assert_close(compiled(X), model(X))
        assert len(loads) == count


def test_weights_made_in_inference_mode_still_run():
    with torch.inference_mode():
        model = Model()
        assert_close(ascir.compile(export(model, X))(X), model(X))


def test_a_dropped_program_frees_its_weights_at_once(tmp_path):
    ascir.compile(export(Model(), X)).save(tmp_path / "model")
    loaded = ascir.load(tmp_path / "model")
    storage = weakref.ref(loaded.state_dict()["gain"].untyped_storage())
    gc.disable()
    try:
        del loaded
        assert storage() is None
    finally:
        gc.enable()
