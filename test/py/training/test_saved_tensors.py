"""The caller's saved-tensor hooks and checkpoints, and what a step holds for a second forward."""

import contextlib
import functools
import weakref

import pytest
import torch
import torch.nn.functional as F
from steps import SIMULATED, compiled, same_use, trained, weighted
from torch.autograd import grad
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import ascir

RUNS_AGAIN = "ignore:.*runs that step again"


def block(x, w):
    return (hidden := F.dropout(F.gelu(x.tanh() @ w), 0.3)), hidden.sin() * w[0]


def under(hooks):
    def around(call, *args):
        with hooks():
            return call(*args)

    return around


AROUND = {
    "save_on_cpu": under(save_on_cpu),
    "as lists": under(lambda: saved_tensors_hooks(torch.Tensor.tolist, torch.tensor)),
    "checkpoint": functools.partial(checkpoint, use_reentrant=False),
    "reentrant": functools.partial(checkpoint, use_reentrant=True),
    "nested": lambda call, *args: checkpoint(
        functools.partial(checkpoint, call, use_reentrant=False), *args, use_reentrant=False
    ),
}


@pytest.mark.parametrize("name", AROUND)
def test_the_callers_hooks_work_at_the_first_call_and_later(name):
    def train(call, x, w):
        weighted(AROUND[name](call, x * 1, w)).backward()

    run, graphs = compiled(block)
    for _ in range(2):
        same_use(train, run, block, trained(4, 8), trained(8, 8))
    assert len(graphs) == (3 if name == "reentrant" else 2)


def test_the_backward_may_be_compiled_under_the_callers_hooks():
    def train(call, x, w):
        with saved_tensors_hooks(torch.Tensor.tolist, torch.tensor):
            weighted(call(x, w)).backward()

    same_use(train, compiled(block, SIMULATED)[0], block, trained(4, 8), trained(8, 8))


@pytest.mark.filterwarnings(RUNS_AGAIN)
@pytest.mark.parametrize("name", ["as lists", "checkpoint"])
def test_a_second_forward_takes_its_inputs_from_the_callers_hooks(name):
    def train(call, x, w):
        hidden, last = AROUND[name](lambda x, w: call(x * 2, w), x, w)
        found = grad(weighted(last), (hidden, w), retain_graph=True)
        weighted(grad(weighted(last), x, create_graph=True)).backward()
        return found

    same_use(train, compiled(block)[0], block, trained(4, 8), trained(8, 8))


@pytest.mark.parametrize("function", [lambda x: x.sin() * 2, lambda x: x.tanh() * 2])
def test_a_step_holds_no_activation_past_the_callers_hooks(function):
    run, x = compiled(function)[0], trained(8)
    run(x * 1)
    with saved_tensors_hooks(torch.Tensor.tolist, torch.tensor):
        result = run(hidden := x * 1)
    storage = weakref.ref(hidden.untyped_storage())
    del hidden
    assert storage() is None and result.requires_grad


def norm(x, w):
    wide = x.double().float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()) @ w


@pytest.mark.filterwarnings(RUNS_AGAIN)
@pytest.mark.parametrize("function", [lambda x, w: block(x, w)[1], norm])
def test_a_gradient_penalty_after_a_residual_in_place(function):
    def train(call, x, w):
        weighted(call(x * 2, w)).backward()
        hidden = x * 2
        hidden += call(hidden, w)
        weighted(grad(weighted(hidden), x, create_graph=True)).backward()

    same_use(train, compiled(function)[0], function, trained(4, 8), trained(8, 8))


def shifted(x, shift):
    return (x + shift).sin()


def penalty_after_a_write(call, x):
    result = call(x, shift := torch.ones(3))
    shift.zero_()
    weighted(grad(result.sum(), x, create_graph=True)).backward()


@pytest.mark.filterwarnings(RUNS_AGAIN)
def test_other_inputs_are_copied_for_as_long_as_the_caller_writes_them():
    run = compiled(shifted)[0]
    for _ in range(2):
        same_use(penalty_after_a_write, run, shifted, trained(3))


@pytest.mark.filterwarnings(RUNS_AGAIN)
def test_the_first_write_to_one_that_was_never_written_says_why_it_cannot_run():
    run = compiled(shifted)[0]
    run(trained(3), torch.ones(3)).sum().backward()
    with pytest.raises(ascir.AscirError, match="written in between"):
        penalty_after_a_write(run, trained(3))
    same_use(penalty_after_a_write, run, shifted, trained(3))


def plain_step(call, *args):
    weighted(call(*args)).backward()


@pytest.mark.filterwarnings("ignore:.*leaves it to eager")
def test_a_checkpoint_that_is_left_to_eager_keeps_its_dropout_masks(monkeypatch):
    def function(x, w):
        return checkpoint(block, x, w, use_reentrant=False)[1] * 2

    def with_vmap(x, w):
        with torch.inference_mode(False):
            return function(torch.vmap(torch.sin)(x), w)

    same_use(plain_step, compiled(with_vmap)[0], with_vmap, trained(4, 8), trained(8, 8))
    monkeypatch.setattr("ascir.training.pieces._extract", lambda *_: {}["fault"])
    same_use(plain_step, compiled(function)[0], function, trained(4, 8), trained(8, 8))


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_selective_policy_is_followed(is_inside):
    asked = []

    def policy(context, operator, *args, **kwargs):
        asked.append(operator)
        is_product = operator is torch.ops.aten.mm.default
        return CheckpointPolicy.MUST_SAVE if is_product else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = functools.partial(create_selective_checkpoint_contexts, policy)

    def body(x, w):
        return (x @ w).sin()

    def around(body):
        return lambda x, w: checkpoint(body, x, w, use_reentrant=False, context_fn=contexts) * 2

    run = compiled(around(body))[0] if is_inside else around(compiled(body)[0])
    args = trained(4, 8), trained(8, 8)
    with pytest.warns(UserWarning, match="context_fn") if is_inside else contextlib.nullcontext():
        same_use(plain_step, run, around(body), *args)
    asked.clear()
    run(*args)
    assert torch.ops.aten.mm.default in asked


def test_a_write_to_an_argument_of_a_checkpoint_is_an_error():
    run = compiled(lambda x, shift: checkpoint(shifted, x, shift, use_reentrant=False))[0]
    result = run(trained(3), shift := torch.ones(3))
    shift.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_write_through_an_input_that_newly_shares_storage_is_an_error():
    def scaled(w, saved, written):
        total = (w * saved).sum()
        written.mul_(2)
        return total

    run, both = compiled(scaled)[0], torch.ones(4)
    run(trained(4), torch.ones(4), torch.ones(4)).backward()
    with pytest.warns(UserWarning, match="shares storage"):
        result = run(trained(4), both[:], both[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()
