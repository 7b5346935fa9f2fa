"""A compiled step is to autograd what the eager graph is."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from steps import SIMULATED, applied, assert_agree, check, compiled, step, trained, weighted
from torch import nn
from torch.utils.checkpoint import checkpoint


def mlp(*inner):
    return nn.Sequential(nn.Linear(8, 16), nn.RMSNorm(16), *inner, nn.GELU(), nn.Linear(16, 4))


def caught(call):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        call()
    return [str(warning.message) for warning in found if "ascir" in str(warning.message)]


def without_gradients(x, y):
    with torch.no_grad():
        scale = x.contiguous().abs().amax() + y.float()
    return x * scale + y


def written_in_place(x, y):
    z = x * y
    z[0] = y[1]
    z[:, 1:].mul_(2)
    return z.relu_()


def counted(x, y):
    return x.argmax(), x.shape[0], None, x * y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x.round() - x).detach() + x * y.data,
        without_gradients,
        written_in_place,
        counted,
        lambda x, y: (x * 2).slice_scatter(y),
        lambda x, y: (x * 2, y.detach()),
        lambda x, y: x.view(-1) + y.reshape(-1),
        lambda x, y: (x * torch.tensor([1.0, 2, 3, 4]) * y, x.sum()),
        lambda x, y: (x.clamp(min=0) + torch.maximum(x * 0, y * 0), (x * 0).amax(1)),
        lambda x, y: torch.view_as_real(torch.complex(x, y).exp()),
        lambda x, y: torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x * y,)),
    ],
)
def test_gradients_are_eagers(function):
    check(function, trained(3, 4), trained(3, 4))


@pytest.mark.parametrize("loss", [torch.sum, lambda y: weighted(y.transpose(1, 2).contiguous())])
def test_a_gradient_may_arrive_in_any_layout(loss):
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.Conv1d(4, 4, 1), nn.GroupNorm(2, 4))
    check(model, trained(2, 4, 6), loss=loss)


def test_a_fault_of_the_compiler_leaves_the_backward_to_eager(monkeypatch):
    monkeypatch.setattr("ascir.training.backward.DropTangents", lambda **_: {}["fault"])
    model, args = mlp(nn.Dropout(0.5)), (trained(5, 8),)
    with pytest.warns(UserWarning, match="leaves a backward to eager.*KeyError"):
        assert_agree(step(compiled(model)[0], model, args), step(model, model, args))


def test_each_gradient_has_memory_of_its_own():
    def twice(a, b, c, d, x):
        return (a * x).sum() + (b * x).sum() + (c + d).square().sum()

    parameters = [trained(8) for _ in range(4)]
    compiled(twice)[0](*parameters, torch.randn(8)).backward()
    assert len({parameter.grad.data_ptr() for parameter in parameters}) == 4


@pytest.mark.parametrize(
    "overwrite",
    [lambda x, y: x.zero_(), lambda x, y: x.fill_(2), lambda x, y: x.copy_(y)],
    ids=["zero_", "fill_", "copy_"],
)
def test_what_is_overwritten_has_zeros_for_a_gradient(overwrite):
    check(lambda x, y: overwrite(x * 2, y) + y, trained(3, 8), trained(3, 8))


def test_a_result_without_a_gradient_has_eagers_strides():
    def attend(q):
        return q.sin(), F.scaled_dot_product_attention(*[q.detach()] * 3)

    q = trained(2, 4, 8, 16, dtype=torch.float16)
    assert compiled(attend, SIMULATED)[0](q)[1].stride() == attend(q)[1].stride()


def test_the_operands_of_control_flow_are_saved_without_a_copy():
    def branch(x):
        return torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x * 2,))

    assert "clone" not in check(branch, trained(3, 4))[0].source


def test_a_result_that_the_loss_does_not_use_gives_no_gradient():
    def heads(x, a, b):
        shared = x.tanh()
        return shared * a, (shared * b).log(), shared

    args = trained(4), trained(4), torch.zeros(4, requires_grad=True)
    run, graphs = compiled(heads)
    for used in ([0], [0, 2], [2], [0]):
        loss = lambda results: weighted([results[n] for n in used])  # noqa: B023, E731
        got, want = (step(f, None, args, loss)[3:] for f in (run, heads))
        assert_agree(got, want)
        assert got[2] is None
    assert len(graphs) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [(x * 2).t()],
        lambda x: [(y := x * 2)[:3], y[1:]],
        lambda x: [y := x * 2, y[0], y],
        lambda x: [x[1:], x.sin()[0] * 1],
        lambda x: [(y := x * 2)[0].add_(1), y],
    ],
    ids=["a view", "parts", "a tensor and its view", "a view of an input", "a written view"],
)
def test_results_that_are_views_can_be_written(function):
    def written(run):
        def call(leaf):
            results = run(x := leaf * 1)
            kept = [result * 1 for result in results]
            if "sin" not in function.__code__.co_names:
                results[0].mul_(3)
            return results, kept, x

        return call

    run, graphs = compiled(function)
    args = (trained(4, 3),)
    assert_agree(step(written(run), None, args), step(written(function), None, args))
    assert graphs


def test_what_eager_does_not_save_may_be_written_before_backward():
    def residual(run):
        def call(leaf, weight):
            x = leaf * 1
            x += run(x, weight)
            return x

        return call

    def norm(x, weight):
        wide = x.float()
        return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    args = trained(4, 32, dtype=torch.float16), trained(32, dtype=torch.float16)
    run, graphs = compiled(norm)
    assert_agree(step(residual(run), None, args), step(residual(norm), None, args))
    assert applied(graphs, "rms_norm") == 1


def test_what_eager_saves_may_not():
    x = trained(4) * 1
    result = compiled(lambda x: x.sin() * 2)[0](x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_parameters_change_at_every_step_also_with_freeze():
    model, x = mlp(), torch.randn(5, 8)
    twin = copy.deepcopy(model)
    run, graphs = compiled(model, {"freeze": True})
    for _ in range(3):
        for forward, own in ((run, model), (twin, twin)):
            forward(x).square().mean().backward()
            (optimiser := torch.optim.SGD(own.parameters(), 0.3)).step()
            optimiser.zero_grad()
        with torch.no_grad():
            assert_agree([run(x)], [twin(x)])
    assert len(graphs) == 3


def test_accumulation_and_retain_graph():
    def twice(results):
        (loss := weighted(results)).backward(retain_graph=True)
        return loss * 2

    assert len(check(mlp(), trained(5, 8), loss=twice)) == 2


def test_a_second_backward_needs_retain_graph():
    loss = compiled(mlp())[0](torch.randn(5, 8)).sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_frozen_tied_and_unused_parameters():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 9)
            self.frozen, self.unused = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8)
            self.head.weight = self.table.weight

        def forward(self, ids):
            self.unused(hidden := self.frozen(self.table(ids)))
            return self.head(hidden.tanh())

    check(Tied(), torch.tensor([[0, 3, 3, 8]]))


@pytest.mark.parametrize("sparse", [False, True])
def test_embedding_tables(sparse):
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows, self.bags = nn.Embedding(9, 8, sparse=sparse), nn.EmbeddingBag(9, 8)

        def forward(self, ids):
            return self.rows(ids).sum(1) * self.bags(ids)

    check(Tables(), torch.tensor([[0, 3, 3], [1, 8, 3]]))


def test_dropout_draws_eagers_masks():
    check(mlp(nn.Dropout(0.5), nn.Tanh(), nn.Dropout(0.2)), trained(6, 8))


def test_batch_norm_updates_its_statistics_once_for_each_call():
    class Siamese(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = mlp(nn.BatchNorm1d(16))

        def forward(self, x, y):
            first = self.tower(x) - self.tower(y)
            torch._dynamo.graph_break()
            return first * self.tower(y)

    check(Siamese(), trained(6, 8), trained(6, 8))


@pytest.mark.parametrize("options", [{}, SIMULATED], ids=["cpu", "ascend"])
def test_autocast(options):
    model, args = mlp(), (trained(5, 8),)
    run, graphs = compiled(model, options)
    got, want = (step(torch.autocast("cpu")(f), model, args) for f in (run, model))
    assert [x.dtype for x in got] == [x.dtype for x in want]
    assert_agree([x.bfloat16() for x in got], [x.bfloat16() for x in want])
    assert len(graphs) == 2


def test_a_dynamic_batch_and_a_changing_float_compile_once_more():
    model = mlp()
    function = lambda x, scale: model(x)[1:].flatten() * scale  # noqa: E731
    run, graphs = compiled(function, dynamic=True)
    for rows in range(3, 8):
        args = trained(rows, 8), rows / 7
        assert_agree(step(run, model, args), step(function, model, args))
    assert len(graphs) == 4 and applied(graphs, "rms_norm") == 2


def test_sizes_that_depend_on_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(lambda x: (x[x > 0] * 2).tanh().sum(), trained(4, 5), fullgraph=True)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.blocks = nn.ModuleList(mlp(nn.Dropout(0.3), nn.BatchNorm1d(16)) for _ in range(2))
        self.reentrant = reentrant

    def forward(self, x):
        for block in self.blocks:
            x = x.tanh() + checkpoint(block, x * 2, use_reentrant=self.reentrant).repeat(1, 2)
        return x


@pytest.mark.parametrize(("reentrant", "dynamic"), [(False, False), (True, True)])
def test_a_checkpoint_is_compiled_and_saves_only_its_input(reentrant, dynamic):
    model, x = Checkpointed(reentrant), trained(6, 8)
    assert applied(check(model, x, dynamic=dynamic, fullgraph=True), "rms_norm") == 2
    run, widths = compiled(model)[0], []
    run(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: widths.append(x.shape[-1:]), id):
        run(x)
    assert widths and (16,) not in widths


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_a_custom_function_keeps_its_gradient_between_compiled_pieces():
    def function(x):
        with torch.autocast("cpu", enabled=False):
            return (Reversed.apply((x * 2).tanh()) + 1).relu() * x

    with pytest.warns(UserWarning, match="compiles around it"):
        assert len(check(function, trained(4, 4))) == 4


@torch.library.custom_op("ascir_training::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halved.register_fake(torch.empty_like)
halved.register_autograd(lambda ctx, gradient: gradient * 7)


def test_a_custom_operator_keeps_its_gradient():
    check(lambda x: halved(x.tanh()) * x, trained(4, 4))


@torch.library.custom_op("ascir_training::seeded", mutates_args=())
def seeded(x: torch.Tensor, keep_prob: float) -> tuple[torch.Tensor, int]:
    return x * keep_prob, 7


def remember_the_seed(ctx, inputs, output):
    ctx.seed = output[1]


seeded.register_fake(lambda x, keep_prob: (torch.empty_like(x), 0))
seeded.register_autograd(lambda ctx, x, _: (x * ctx.seed, None), setup_context=remember_the_seed)


@torch.compiler.allow_in_graph
def hidden_function(x):
    return Reversed.apply(x)


@torch.compiler.allow_in_graph
def hidden_switch(x):
    with torch.no_grad():
        return x * 2


def clamped_without_gradients(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(min=0)
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: hidden_function(x) * 2, "ReversedBackward is hidden"),
        (lambda x: hidden_switch(x) * x, "switches gradients off"),
        (lambda x: seeded(x, 0.5)[0] * 2, "dropout seed"),
        (clamped_without_gradients, "written under no_grad"),
        (lambda x: x.mul_(2).sin(), "writes to an input"),
        (lambda x: (x * 2).unsqueeze_(0).sin(), "changes the shape"),
        (lambda x: torch.vmap(torch.sin)(x), "torch.func"),
    ],
)
def test_what_is_not_compiled_still_trains_with_one_warning(function, reason):
    run, args = compiled(function)[0], (trained(3, 4),)

    def train():
        for _ in range(2):
            got, want = (step(lambda x, f=f: f(x * 1), None, args) for f in (run, function))
            assert_agree(got, want)

    (message,) = caught(train)
    assert "needs gradients" in message and reason in message


def test_a_double_backward_is_eagers_with_one_warning():
    def penalised(run):
        def call(leaf):
            scores = run(x := leaf * 1)
            (slopes,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
            return scores, slopes

        return call

    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))
    model, args = mlp(nn.BatchNorm1d(16), nn.Dropout(0.3), spectral), (trained(6, 8),)
    twin, (run, graphs) = copy.deepcopy(model), compiled(model)

    def train():
        for _ in range(2):
            assert_agree(step(penalised(run), model, args), step(penalised(twin), twin, args))

    (message,) = caught(train)
    assert "create_graph=True" in message and len(graphs) == 2


def test_a_batched_backward():
    model, x = mlp(), torch.randn(2, 8)
    with pytest.warns(UserWarning, match="batched"):
        got = torch.autograd.functional.jacobian(compiled(model)[0], x, vectorize=True)
    assert_agree([got], [torch.autograd.functional.jacobian(model, x)])


def test_hooks_see_the_gradients():
    model, seen = mlp(), []
    model[0].weight.register_hook(lambda gradient: seen.append(gradient.clone()) or gradient * 2)
    model[0].register_full_backward_hook(lambda _, __, given: seen.append(given[0].clone()))
    args = (trained(5, 8),)
    assert_agree(step(compiled(model)[0], model, args), step(model, model, args))
    assert_agree(seen[:2], seen[2:])


@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_step_holds_nothing_once_it_is_over(runs_backward):
    run = compiled(lambda x: (x + 1).tanh() * 2)[0]
    run(trained(4) * 1).sum().backward()
    gc.collect()
    gc.disable()
    try:
        x = trained(4) * 1
        x += run(x)
        storage, loss = weakref.ref(x.untyped_storage()), x.sum()
        del x
        if runs_backward:
            loss.backward()
        else:
            del loss
        assert storage() is None
    finally:
        gc.enable()


def test_a_step_is_not_captured():
    with pytest.warns(UserWarning, match="needs gradients is not captured"):
        check(mlp(), trained(5, 8), options={**SIMULATED, "capture": True})


def test_remarks_of_both_directions_name_the_source_line():
    graphs = check(lambda x: F.silu(x * 2).tanh(), trained(8, 8))
    for graph in graphs:
        assert graph.report.remarks[0].location.startswith(f"{__file__}:")
