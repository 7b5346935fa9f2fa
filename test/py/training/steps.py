"""Holds a compiled training step against eager's."""

import copy

import torch
from harness import TOLERANCE
from torch.utils._pytree import tree_leaves, tree_map_only

SIMULATED = {"target": "ascend910b", "simulate": True}


def compiled(function, options=(), **settings):
    """The compiled function, and a list that gains each forward's and backward's program."""
    graphs = []
    options = {**dict(options), "on_compile": graphs.append}
    return torch.compile(function, backend="ascir", options=options, **settings), graphs


def applied(graphs, rule="generated_kernel"):
    return sum(graph.report.applied[rule] for graph in graphs)


def trained(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def weighted(results):
    """A loss that gives each element of each result a gradient of its own."""
    generator = torch.Generator().manual_seed(2)
    outputs = [x for x in tree_leaves(results) if torch.is_tensor(x) and x.requires_grad]
    weights = (torch.randn(x.shape, generator=generator).bfloat16() for x in outputs)
    return sum((x * w.to(x.dtype)).sum() for x, w in zip(outputs, weights, strict=True))


def step(run, model, args, loss=weighted):
    """The results, then the gradients of the arguments and of the parameters, then the buffers."""
    args = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), args)
    state = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    torch.manual_seed(1)
    loss(results := run(*args)).backward()
    tensors = [x for x in (*tree_leaves(args), *state) if torch.is_tensor(x)]
    found = [x.grad if x.requires_grad else x for x in tensors]
    for x in state:
        x.grad = None
    return [x for x in tree_leaves(results) if torch.is_tensor(x)] + found


def assert_agree(got, want):
    assert [x is None for x in got] == [x is None for x in want], "another gradient is None"
    for ours, eager in zip(got, want, strict=True):
        if eager is not None:
            assert (ours.dtype, ours.requires_grad) == (eager.dtype, eager.requires_grad)
            ours, eager, tolerance = (
                ours.to_dense(),
                eager.to_dense(),
                TOLERANCE.get(eager.dtype, 0),
            )
            size = float(eager.detach().double().abs().max()) if eager.numel() else 0
            torch.testing.assert_close(ours, eager, rtol=tolerance, atol=tolerance * max(size, 1))


def check(model, *args, options=(), loss=weighted, **settings):
    """Returns the programs. Any fall back to eager warns, which fails the test."""
    twin = copy.deepcopy(model)
    run, graphs = compiled(model, options, **settings)
    assert_agree(step(run, model, args, loss), step(twin, twin, args, loss))
    assert len(graphs) >= 2
    return graphs


def same_use(use, run, function, *args):
    """`use` trains with a callable. What it returns and the arguments' gradients must agree."""
    found = []
    for call in (run, function):
        leaves = [x.detach().requires_grad_() for x in args]
        torch.manual_seed(1)
        found.append([*(use(call, *leaves) or ()), *(x.grad for x in leaves)])
    assert_agree(*found)
