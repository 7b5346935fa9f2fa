"""A kernel never takes the address of a tensor that has no memory of its own."""

import pytest
import torch
from harness import assert_close, export
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.testing._internal.two_tensor import TwoTensor

import ascir

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")


def model(x):
    return (x * 2 + 1).tanh()


def freed(x):
    view = x.repeat(2, 1)[64:]
    view.untyped_storage().resize_(0)
    return view


CALLS = {
    "functionalize": lambda run, x: torch.func.functionalize(run)(x),
    "functionalize around it": lambda run, x: torch.func.functionalize(lambda: run(x))(),
    "functional tensor": lambda run, x: run(torch._to_functional_tensor(x)),
    "functional mode": lambda run, x: dispatch_functionalize(run, FunctionalTensorMode())(x),
    "vmap": lambda run, x: torch.vmap(run)(x[None]),
    "grad": lambda run, x: torch.func.grad(lambda y: run(y).sum())(x),
    "jvp": lambda run, x: torch.func.jvp(run, (x,), (x,)),
    "masked": lambda run, x: run(torch.masked.masked_tensor(x, x > 0)),
    "wrapper subclass": lambda run, x: run(TwoTensor(x, x)),
    "freed storage": lambda run, x: run(freed(x)),
}


@pytest.mark.parametrize("call", CALLS)
def test_it_is_refused(backend, call):
    compiled = backend.compile(export(model, x := torch.randn(64, 64)))
    assert compiled.report.applied["generated_kernel"] == 1
    with pytest.raises(ascir.AscirError, match=r"kernel cannot read|no memory of their own"):
        CALLS[call](compiled, backend.place(x))


def test_zeros_that_are_only_a_flag():
    compiled = ascir.compile(export(model, torch.randn(64, 64)))
    assert_close(compiled(torch._efficientzerotensor((64, 64))), model(torch.zeros(64, 64)))


def test_a_weight_without_memory():
    scaled = torch.nn.Module()
    scaled.register_buffer("gain", torch.randn(64, 64))
    scaled.forward = lambda x: (x * scaled.gain + 1).tanh()
    program = export(scaled, torch.randn(64, 64))
    scaled.gain.untyped_storage().resize_(0)
    with pytest.raises(ascir.AscirError, match="no memory of its own"):
        ascir.compile(program)
