"""Autograd finds the same paths through a compiled step as through eager's graph."""

import pytest
import torch
import torch.nn.functional as F
from steps import SIMULATED, applied, assert_agree, check, compiled, same_use, trained, weighted
from torch import nn
from torch.autograd import grad
from torch.autograd.graph import get_gradient_edge

RUNS_AGAIN = "ignore:.*runs that step again"


def logits_and_loss(x, w):
    return (logits := x @ w), logits.logsumexp(1).sum()


def chain(x, w):
    first = (x @ w).tanh()
    second = (first @ w).sin() + x
    return first, second, (second * first).sum()


def sum_and_norm(x, w):
    return (total := x + x @ w), F.rms_norm(total, (8,), w[0])


def views_of_views(x, w):
    whole = x @ w
    flat = whole.view(-1)
    return whole, flat, (again := flat.view(2, -1)), again.sin(), whole.cos()


def equal_views(x, w):
    whole = x @ w
    return (one := whole[0]), whole[0], one.exp(), whole.cos()


def view_of_an_input(x, w):
    return (rows := x[1:]), (rows @ w).tanh() * x[0]


def an_input_itself(x, w):
    return (whole := x[:]), w.contiguous(), x.view_as(x), (whole @ w).tanh() * x


def written_through_a_view(x, w):
    whole = x @ w
    (row := whole[0]).mul_(2)
    return row, whole, row.sin() * whole


def equal_values(x, w):
    return x * w[0], (x * w[0]).sum()


def hooks(results, leaves):
    for number, x in enumerate(results[:-1]):
        x.register_hook(lambda given, n=number: given.clamp(-0.5, 0.5) + n)
    weighted(results).backward()


def hook_that_outlives_its_tensor(results, leaves):
    results[0].register_hook(lambda given: given * 3)
    loss = weighted(results[1:])
    results.clear()
    loss.backward()


def hook_on_the_node(results, leaves):
    results[0].grad_fn.register_prehook(lambda given: tuple(x * 3 for x in given))
    weighted(results[1:]).backward()


def retained(results, leaves):
    for x in results:
        x.retain_grad()
    weighted(results[-1]).backward()
    return [x.grad for x in results]


def gradients_of_results(results, leaves):
    wanted = [get_gradient_edge(results[0]), *results[1:-1]]
    alone = grad(weighted(results[-1]), wanted, allow_unused=True, retain_graph=True)
    return *alone, *grad(weighted(results), [*wanted, *leaves])


def in_two_halves(results, leaves):
    results[0].backward(*grad(weighted(results[-1]), results[0], materialize_grads=True))


def second_order(results, leaves):
    results[0].register_hook(lambda given: given * 3)
    results[0].retain_grad()
    slopes = grad(weighted(results), leaves, create_graph=True)
    weighted([x.square() for x in slopes]).backward()
    return *slopes, results[0].grad


def curvature_at_a_result(results, leaves):
    (slope,) = grad(results[0].sin().sum() + weighted(results[-1]), results[0], create_graph=True)
    return grad(weighted(slope), [results[0], *leaves], allow_unused=True)


@pytest.mark.filterwarnings(RUNS_AGAIN)
@pytest.mark.parametrize(
    "function",
    [
        *(logits_and_loss, chain, sum_and_norm, views_of_views, equal_views, view_of_an_input),
        *(an_input_itself, written_through_a_view, equal_values),
    ],
)
def test_a_path_from_one_result_to_another_is_kept(function):
    run, graphs = compiled(function, SIMULATED)
    for use in (
        *(hooks, hook_that_outlives_its_tensor, hook_on_the_node, retained),
        *(gradients_of_results, in_two_halves, second_order, curvature_at_a_result),
    ):

        def train(call, *leaves, use=use):
            return use(list(call(*leaves)), leaves)

        same_use(train, run, function, trained(4, 8), trained(8, 8))
    assert graphs


@pytest.mark.parametrize("function", [chain, views_of_views, view_of_an_input])
def test_one_compiled_backward_serves_while_nobody_looks_at_that_path(function):
    def train(call, *leaves):
        results = call(*leaves)
        results[-1].register_hook(lambda given: given * 2)
        found = grad(weighted(results), leaves, retain_graph=True)
        weighted(results).backward()
        return found

    run, graphs = compiled(function)
    same_use(train, run, function, trained(4, 8), trained(8, 8))
    assert len(graphs) == 2


def test_a_hook_costs_nothing_if_the_loss_skips_what_its_result_leads_to():
    def train(call, *leaves):
        logits, _unused = call(*leaves)
        logits.register_hook(lambda given: given * 2)
        weighted(logits).backward()

    same_use(train, compiled(logits_and_loss)[0], logits_and_loss, trained(4, 8), trained(8, 8))


def test_a_look_at_that_path_says_what_it_costs():
    logits, loss = compiled(logits_and_loss)[0](trained(4, 8), trained(8, 8))
    logits.retain_grad()
    with pytest.warns(UserWarning, match="leads to another result"):
        loss.backward()


class Keys(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(3))

    def forward(self, x):
        q, k, v = (f(x).tanh().view(2, 8, 2, 16).transpose(1, 2) for f in self.layers)
        return F.scaled_dot_product_attention(q, k, v), k


@pytest.mark.parametrize("options", [{}, SIMULATED], ids=["cpu", "ascend"])
def test_a_merged_projection_that_the_loss_does_not_reach_gets_none(options):
    graphs = check(Keys(), trained(2, 8, 32), options=options, loss=lambda x: weighted(x[1]))
    assert applied(graphs, "merge_projections") == 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def apart(x, y):
    return x.sin() * 2, y.exp().tanh()


def test_autograd_does_not_visit_what_the_loss_does_not_reach():
    def train(call, x, y):
        y.register_hook(lambda given: given * 2)
        weighted(call(x, Doubled.apply(y))[0]).backward()

    same_use(train, compiled(apart)[0], apart, trained(4), trained(4))


def test_losses_that_share_nothing_need_no_retain_graph():
    def train(call, x, y):
        first, second = call(x.tanh(), hidden := y.cos())
        weighted(second).backward()
        hidden.zero_()
        weighted(first).backward()

    same_use(train, compiled(apart)[0], apart, trained(4), trained(4))


def test_a_write_to_what_only_an_unused_result_needs_is_allowed():
    def train(call, x, y):
        second = call(hidden := x * 1, y)[1]
        hidden.zero_()
        weighted(second).backward()

    same_use(train, compiled(apart)[0], apart, trained(4), trained(4))


def test_losses_that_share_a_saved_tensor_do():
    first, _, last = compiled(chain)[0](trained(4, 8), trained(8, 8))
    last.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        first.sum().backward()


def test_a_batched_backward_follows_the_paths():
    x, w = trained(4, 8), trained(8, 8)

    def rows(call):
        first, _, last = call(x, w)
        return grad(last, (first, w), torch.arange(3.0), is_grads_batched=True)

    with pytest.warns(UserWarning, match="batched"):
        assert_agree(rows(compiled(chain)[0]), rows(chain))


def test_a_view_takes_its_gradient_from_a_later_write_to_its_base():
    def step(x):
        whole = torch.zeros(4, 3)
        part = (turned := whole.t())[1:]
        whole[...] = x
        return turned, part.sin()

    x = torch.randn(4, 3, requires_grad=True)
    ours, theirs = (grad(f(x)[1].sum(), x) for f in (torch.compile(step, backend="ascir"), step))
    torch.testing.assert_close(ours, theirs)
