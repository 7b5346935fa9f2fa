"""The model's own inference mode is kept, and the mode at load time is not."""

import copy

import pytest
import torch
from harness import assert_close, export
from torch import nn

import ascir


@torch.inference_mode()
def decorated(cache, x):
    cache[1] = x
    return cache * 2, cache


def in_part(cache, x):
    before = x + 1
    with torch.inference_mode():
        cache[1] = x
        inside = cache * 2
    return before, inside, inside + before


@torch.inference_mode()
def through_aot(cache, x):
    cache[1] = x
    return (torch.vmap(torch.sin)(cache),)


def switched_off(cache, x):
    with torch.inference_mode(False):
        return (x * 2 + 1,)


def caches():
    with torch.inference_mode():
        return torch.zeros(3, 8), torch.zeros(3, 8)


@pytest.mark.parametrize("caller", [False, True])
@pytest.mark.parametrize("model", [decorated, in_part, through_aot, switched_off])
def test_under_torch_compile(model, caller):
    torch.compiler.reset()
    (ours, theirs), x, graphs = caches(), torch.randn(8), []
    compiled = torch.compile(model, backend="ascir", options={"on_compile": graphs.append})
    with torch.inference_mode(caller), torch.no_grad():
        got, want = compiled(ours, x), model(theirs, x)
    assert graphs
    assert_close((got, ours), (want, theirs))
    assert [y.is_inference() for y in got] == [y.is_inference() for y in want]


@torch.no_grad()
def test_a_write_that_eager_refuses_is_refused_under_torch_compile():
    compiled = torch.compile(lambda cache: cache.add_(1) * 2, backend="ascir")
    with pytest.raises(RuntimeError, match="inference tensor"):
        compiled(caches()[0])


@pytest.mark.parametrize("model", [decorated, in_part])
def test_an_exported_step_writes_its_cache(backend, model):
    compiled = backend.compile(export(model, torch.zeros(3, 8), x := torch.randn(8)))
    with torch.inference_mode():
        ours, theirs = backend.place(torch.zeros(3, 8)), torch.zeros(3, 8)
    got = compiled(ours, backend.place(x))
    assert_close((got, ours), (model(theirs, x), theirs))
    assert not got[0].is_inference() and (model is in_part or got[1] is ours)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, 8))
        self.register_buffer("gain", torch.ones(8))

    def forward(self, x):
        return self.total.add_(x) * (self.gain + 1)


def test_a_model_that_was_built_in_the_mode():
    with torch.inference_mode():
        program = export(Total(), torch.randn(4, 8))
    assert_close(ascir.compile(program)(x := torch.randn(4, 8)), x * 2)


@pytest.mark.parametrize("step", ["compile", "load", "load_state_dict", "deepcopy"])
def test_the_mode_at_load_does_not_outlast_it(step, tmp_path):
    program = export(Total(), torch.zeros(4, 8))
    (compiled := ascir.compile(program)).save(tmp_path)
    with torch.inference_mode():
        compiled = {
            "compile": lambda: ascir.compile(program),
            "load": lambda: ascir.load(tmp_path),
            "load_state_dict": lambda: compiled.load_state_dict(Total().state_dict()) or compiled,
            "deepcopy": lambda: copy.deepcopy(compiled),
        }[step]()
    compiled.state_dict()["gain"].add_(1)
    result = compiled(x := torch.randn(4, 8))
    assert_close(result, x * 3)
    assert not result.is_inference()
