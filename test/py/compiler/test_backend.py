"""`torch.compile(backend="ascir")`."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from harness import assert_close
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import ascir

SIMULATED = {"target": "ascend910b", "simulate": True}


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    with torch.no_grad():
        yield


@pytest.fixture(params=[{}, SIMULATED], ids=["cpu", "ascend"])
def options(request):
    return request.param


def compiled(function, options=(), **settings):
    """The compiled function, and a list that gains each graph's CompiledProgram."""
    graphs = []
    options = {**dict(options), "on_compile": graphs.append}
    return torch.compile(function, backend="ascir", options=options, **settings), graphs


def applied(graphs, rule="generated_kernel"):
    return sum(graph.report.applied[rule] for graph in graphs)


def mlp():
    return nn.Sequential(nn.RMSNorm(16), nn.Linear(16, 16), nn.GELU(), nn.Tanh())


def test_fuses_as_export_does():
    model, x = mlp().half(), torch.randn(4, 16).half()
    run, graphs = compiled(model, SIMULATED)
    assert_close(run(x), model(x))
    exported = ascir.compile(torch.export.export(model, (x,)), **SIMULATED)
    assert graphs[0].report.applied == exported.report.applied
    assert "torch_npu.npu_rms_norm" in graphs[0].source


def test_remarks_name_the_source_line():
    run, graphs = compiled(lambda x: (x + 1).relu())
    run(torch.ones(3))
    assert graphs[0].report.remarks[0].location.startswith(f"{__file__}:")


def test_graph_breaks(options):
    def branch(x):
        y = (x * 2).relu()
        return (y + 1).tanh() if y.sum() > 3 else (y - 1).abs()

    run, graphs = compiled(branch, options)
    for x in (torch.ones(4), -torch.ones(4)):
        assert_close(run(x), branch(x))
    assert len(graphs) == 3 and applied(graphs) >= 3


def test_results_can_be_viewed_after_a_break(options):
    def attend(q):
        heads = q.transpose(1, 2)
        out = F.scaled_dot_product_attention(heads, heads, heads)
        torch._dynamo.graph_break()
        return out, out.transpose(1, 2).view(2, 8, 64)

    q = torch.randn(2, 8, 4, 16).half()
    got, want = compiled(attend, options)[0](q), attend(q)
    assert_close(got, want)
    assert got[0].stride() == want[0].stride()


def test_new_shapes_need_no_new_graph(options):
    model = mlp()
    run, graphs = compiled(lambda x: model(x).flatten()[1:] * x.shape[0], options, dynamic=True)
    for rows in (3, 5, 40):
        x = torch.randn(rows, 16)
        assert_close(run(x), model(x).flatten()[1:] * rows)
    assert len(graphs) == 1 and applied(graphs)


def test_what_tracing_assumes_is_guarded():
    def pieces(x):
        return [piece.relu() + 1 for piece in x.chunk(4)], x[:5].reshape(-1) * 2

    run, _ = compiled(pieces, dynamic=True)
    for rows in (8, 5, 3, 1, 0, 16):
        x = torch.randn(rows, 3)
        assert_close(run(x), pieces(x))


def test_integer_and_float_arguments(options):
    def scale(x, count, factor):
        return (x[:count] * factor + count).relu(), count * 2

    run, graphs = compiled(scale, options)
    x = torch.randn(16, 4)
    for count, factor in [(2, 0.5), (3, 0.25), (4, -1.5), (5, 1e-3), (9, 7.0)]:
        assert_close(run(x, count, factor), scale(x, count, factor))
    assert len(graphs) == 2


def test_a_kv_cache_is_updated_in_place(options):
    def decode(keys, values, q, position):
        keys[:, :, position : position + 1] = q * 2 + 1
        values.index_copy_(2, torch.full((1,), position), q.tanh())
        seen = slice(position + 1)
        return F.scaled_dot_product_attention(q, keys[:, :, seen], values[:, :, seen])

    run, graphs = compiled(decode, options)
    mine = [torch.zeros(1, 2, 8, 16).half() for _ in range(2)]
    eagers = copy.deepcopy(mine)
    for position in range(7):
        q = torch.randn(1, 2, 1, 16).half()
        assert_close(run(*mine, q, position), decode(*eagers, q, position))
        assert_close(mine, eagers)
    assert len(graphs) <= 3


def test_attention_over_a_growing_cache_is_fused():
    def decode(q, keys, values, new):
        return F.scaled_dot_product_attention(q, *(torch.cat([x, new], 2) for x in (keys, values)))

    run, graphs = compiled(decode, SIMULATED)
    for length in (3, 4, 5):
        args = [torch.randn(1, 2, size, 16).half() for size in (1, length, length, 1)]
        assert_close(run(*args), decode(*args))
    assert [graph.report.applied["attention"] for graph in graphs] == [1, 1]


def test_inputs_may_alias():
    def bump(a, b):
        before = (b * 2).relu()
        a.add_(1)
        return before + b, a[1:]

    run, x, y = compiled(bump)[0], torch.arange(4.0), torch.arange(4.0)
    got = run(x[:3], x[1:])
    assert_close((got, x), (bump(y[:3], y[1:]), y))
    assert got[1].data_ptr() == x[1:].data_ptr()


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        return x @ (self.weight * 2 + 1) + torch.tensor([1.0, 2.0, 3.0, 4.0])


@pytest.mark.parametrize("freeze", [False, True])
def test_a_changed_weight_is_seen(freeze):
    model, x = Scaled(), torch.randn(2, 4)
    run, graphs = compiled(model, {"freeze": freeze})
    changes = [
        lambda: None,
        lambda: model.weight.mul_(3),
        lambda: model.load_state_dict(Scaled().state_dict(), assign=True),
        *[lambda: model.weight.data.add_(1)] * (not freeze),
    ]
    for change in changes:
        change()
        assert_close(run(x), model(x))
    assert len(graphs) == 1


def test_freezing_moves_work_on_weights_to_load_time():
    launches = []
    for freeze in (False, True):
        run, graphs = compiled(Scaled(), {"freeze": freeze})
        run(torch.randn(2, 4))
        launches.append(graphs[0].report.launches_after)
    assert launches[1] < launches[0]


def test_frozen_modules_that_share_a_graph_keep_their_own_weights():
    run, graphs = compiled(lambda model, x: model(x), {"freeze": True})
    models, x = [Scaled(), Scaled()], torch.randn(2, 4)
    for index in (0, 1, 0):
        assert_close(run(models[index], x), models[index](x))
    assert len(graphs) == 1
    storage = weakref.ref(models.pop().weight.untyped_storage())
    gc.collect()
    assert storage() is None


def test_gradients_across_a_break():
    def loss(model, x):
        y = model(x)
        torch._dynamo.graph_break()
        return model(y).square().sum()

    model, x = mlp(), torch.randn(3, 16)
    run, graphs = compiled(loss)
    with torch.enable_grad():
        got = torch.autograd.grad(run(model, x), list(model.parameters()))
        assert_close(got, torch.autograd.grad(loss(model, x), list(model.parameters())))
    assert len(graphs) == 4
    assert_close(run(model, x), loss(model, x))
    assert applied(graphs[4:])


@pytest.mark.parametrize("detached", [torch.Tensor.detach, lambda x: x.data])
def test_what_a_graph_detaches_stays_so_after_a_break(detached):
    def loss(x):
        with torch.no_grad():
            constant = detached(x)
            torch._dynamo.graph_break()
        return (x * constant).sum()

    x = torch.randn(3, requires_grad=True)
    run, graphs = compiled(loss)
    with torch.enable_grad():
        assert_close(torch.autograd.grad(run(x), x), x.detach())
    assert graphs


def test_the_data_of_a_tensor_is_read_on_each_call():
    run, graphs = compiled(lambda x: (x.data * 2).relu())
    for x in torch.randn(2, 4):
        assert_close(run(x), (x * 2).relu())
    assert applied(graphs) == 1


def test_a_write_that_needs_gradients():
    def fill(out, x):
        out[0] = x

    x, out = torch.ones(3, requires_grad=True), torch.zeros(2, 3)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        compiled(fill)[0](out, x)
        assert_close(torch.autograd.grad(out.sum() * 2, x), torch.full((3,), 2.0))


def test_grad_modes_inside_the_function():
    def switch_off(x):
        with torch.no_grad():
            y = model(x)
        torch.set_grad_enabled(False)
        return model(y)

    model, x = mlp(), torch.randn(3, 16)
    run, graphs = compiled(switch_off)
    with torch.enable_grad():
        result = run(x)
        assert not torch.is_grad_enabled()
    assert_close(result, switch_off(x))
    assert applied(graphs)


def test_inference_mode(options):
    model = mlp()
    run, graphs = compiled(lambda x: model(x.add_(1)), options)
    with torch.inference_mode():
        x = torch.randn(3, 16)
        assert_close(run(x), model(x))
    assert applied(graphs)


def test_autocast_outside_and_inside(options):
    def mixed(x, w):
        low = F.linear(x, w).relu()
        with torch.autocast("cpu", enabled=False):
            high = x @ w
        with torch.autocast("cpu", torch.float16):
            half = torch.einsum("ij,jk->ik", x, w)
        return low * 2, high, half, x @ w

    run, graphs = compiled(mixed, options)
    args = torch.randn(4, 4), torch.randn(4, 4)
    for enabled in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            assert_close(run(*args), mixed(*args))
    assert len(graphs) == 2 and not torch.is_autocast_enabled("cpu")


def test_control_flow_and_sizes_from_data(options):
    def select(x):
        y = torch.cond(x.sum() > 0, lambda v: (v + 1).relu(), lambda v: (v - 1).abs(), (x,))
        return y[y > 1] * 2, y * x.argmax().item()

    run, graphs = compiled(select, options, fullgraph=True)
    flags = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(flags):
        for x in (torch.arange(5.0), -torch.arange(5.0)):
            assert_close(run(x), select(x))
    assert len(graphs) == 1 and applied(graphs) >= 2


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x * 2).relu()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


@pytest.mark.parametrize(
    "function",
    [
        torch.vmap(lambda row: (row * row.sum() + 1).relu()),
        lambda x: Doubled.apply(x) + 1,
        lambda x: torch.utils.checkpoint.checkpoint(torch.relu, x + 1, use_reentrant=False),
        lambda x: F.dropout((x + torch.arange(3)).relu(), 0.5, training=False).view(-1),
    ],
    ids=["vmap", "autograd function", "checkpoint", "factory"],
)
def test_wrapped_calls_are_still_fused(function):
    run, graphs = compiled(lambda x: function(x), fullgraph=True)
    x = torch.randn(4, 3)
    assert_close(run(x), function(x))
    assert applied(graphs)


@pytest.mark.parametrize(
    "overlapping",
    [lambda x: x.unfold(0, 4, 2), lambda x: x[:4].expand(5, 4)],
    ids=["windows", "expanded"],
)
@pytest.mark.parametrize("is_input", [True, False])
def test_a_written_tensor_that_overlaps_itself_beside_vmap(overlapping, is_input):
    def function(x):
        rows = x if is_input else overlapping(x)
        rows[0].add_(1)
        return torch.vmap(torch.sin)(rows)

    found = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*to eager PyTorch")
        for call in (compiled(function)[0], function):
            x = torch.arange(12.0)
            found.append((call(overlapping(x) if is_input else x), x))
    assert_close(*found)


def test_a_tensor_subclass():
    run, graphs = compiled(lambda x: (x + 1).relu())
    a, b = torch.randn(3), torch.randn(3)
    result = run(TwoTensor(a, b))
    assert_close((result.a, result.b), ((a + 1).relu(), (b + 1).relu()))
    assert applied(graphs)


def test_random_numbers_are_eagers():
    def noisy(x):
        return (x + torch.randn_like(x)).relu() + torch.rand(3)

    results = []
    for function in (compiled(noisy)[0], noisy):
        torch.manual_seed(1)
        results.append([function(torch.ones(3)) for _ in range(2)])
    assert_close(*results)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"simulat": True}}, "unknown option 'simulat'; did you mean 'simulate'"),
        ({"options": {"target": "ascend91b"}}, "did you mean 'ascend910b'"),
        ({"options": {"freeze": "no"}}, "'freeze' takes True or False"),
        ({"options": {"target": "ascend910b"}}, "needs a device"),
        ({"options": {**SIMULATED, "capture": True}}, "capture needs an NPU or a GPU"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_a_wrong_option_is_named(monkeypatch, settings, message):
    monkeypatch.setattr("ascir.runtime.devices.missing_device", lambda kind: "there is none")
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="ascir", **settings)(torch.ones(2))


def test_size_hints_reach_both_directions():
    x = torch.randn(3, 4, requires_grad=True)
    run, graphs = compiled(lambda x: x.sin() * 2, {"size_hints": 64}, dynamic=True)
    with torch.enable_grad():
        assert_close(torch.autograd.grad(run(x).sum(), x), x.detach().cos() * 2)
    assert [{size for _, size in graph.report.estimate.sizes} for graph in graphs] == [{64}] * 2
