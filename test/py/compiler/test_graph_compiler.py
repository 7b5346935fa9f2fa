"""The graph compiler, and the backend, with no Dynamo frame."""

import copy

import pytest
import torch
from harness import assert_close
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx import symbolic_trace
from torch.fx.experimental.proxy_tensor import make_fx

from ascir import AscirError
from ascir.backend import backend
from ascir.compiler.graph_compiler import GraphCompiler
from ascir.targets.catalog import find_target


@pytest.fixture(autouse=True)
def inference():
    torch._dynamo.reset()
    with torch.no_grad():
        yield


def compiled(graph, inputs=None, **settings):
    programs = []
    compiler = GraphCompiler(on_compile=programs.append, **settings)
    return compiler.compile_graph(graph, inputs), programs[0]


def from_dynamo(function, *args):
    """The graph and the example inputs that a backend got, after Dynamo has returned."""
    found = []

    def keep(graph, inputs):
        found.append((graph, inputs))
        return graph.forward

    torch.compile(function, backend=keep, dynamic=True, fullgraph=True)(*args)
    return found[0]


def gated(x, w):
    return (x @ w).relu() * x + 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.RMSNorm(16), nn.Linear(16, 16)
        self.scale = nn.Parameter(torch.randn(16))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, shift=0.5):
        self.calls.add_(x.new_ones(()))
        hidden = self.linear(self.norm(x)).tanh() * self.scale
        return {"hidden": hidden, "more": [hidden + shift, None]}


@pytest.mark.parametrize("gives_inputs", [True, False])
def test_a_graph_of_dynamos_after_dynamo_has_returned(gives_inputs):
    graph, inputs = from_dynamo(lambda x: (x * 2).relu() + x.shape[0], torch.randn(5, 3))
    run, program = compiled(graph, inputs if gives_inputs else None)
    assert program.report.launches_after == 1
    for rows, columns in ((5, 3), (9, 4)):
        args = rows, columns, torch.randn(rows, columns)
        assert_close(run(*args), graph(*args))
    with pytest.raises(AscirError, match="at least 2"):
        run(1, 3, torch.randn(1, 3))


def test_what_tracing_assumed_is_checked():
    graph, inputs = from_dynamo(lambda x: [part + 1 for part in x.chunk(4)], torch.randn(8))
    run, _ = compiled(graph, inputs)
    assert_close(run(16, x := torch.randn(16)), graph(16, x))
    with pytest.raises(AscirError, match=r"the sizes of input .* break what"):
        run(5, torch.randn(5))


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("gives_inputs", [True, False])
def test_a_graph_from_make_fx(mode, gives_inputs):
    args = torch.randn(5, 8), torch.randn(8, 8)
    run, program = compiled(
        make_fx(gated, tracing_mode=mode)(*args), args if gives_inputs else None
    )
    assert_close(run(*args), gated(*args))
    assert program.report.launches_after == 2
    other = torch.randn(7, 8), args[1]
    if mode == "symbolic":
        assert_close(run(*other), gated(*other))
    else:
        with pytest.raises(AscirError, match="shape"):
            run(*other)


def test_nested_inputs_and_constants_from_make_fx():
    def function(given):
        return given["a"] * torch.tensor([1.0, 2.0]) - given["b"]

    a, b = torch.randn(2, 2)
    run, _ = compiled(make_fx(function)({"a": a, "b": b}), [{"a": a, "b": b}])
    assert_close(run({"b": b, "a": a}), function({"a": a, "b": b}))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_module_from_symbolic_trace(freeze):
    model, x = Block().half(), torch.randn(4, 16).half()
    graph = torch.fx.GraphModule(model, ProxyBuffers().trace(model))
    ascend = {"target": find_target("ascend910b"), "simulate": True}
    run, program = compiled(graph, [x, 0.5], freeze=freeze, **ascend)
    assert "npu_rms_norm" in program.source and model.calls == 0
    for _ in range(2):
        got, want = run(x), model(x)
        assert_close(got, want)
        assert type(got) is dict and type(got["more"]) is list
        model.linear.weight.mul_(2)
    assert model.calls == 4
    with pytest.raises(AscirError, match="shift"):
        run(x, shift=0.25)


class ProxyBuffers(torch.fx.Tracer):
    proxy_buffer_attributes = True


def test_fake_inputs_specialise_a_symbolic_graph():
    graph = make_fx(gated, tracing_mode="symbolic")(torch.randn(5, 8), torch.randn(8, 8))
    args = torch.randn(1, 8), torch.randn(8, 8)
    run, program = compiled(graph, list(map(FakeTensorMode().from_tensor, args)))
    assert_close(run(*args), gated(*args))
    assert not program.report.estimate.sizes


def test_a_tensor_that_the_example_has_twice_stays_two_inputs():
    x, y = torch.randn(2, 8, 8)
    assert_close(compiled(symbolic_trace(gated), [x, x])[0](x, y), gated(x, y))


def test_another_autocast_is_an_error():
    x = torch.randn(8, 8)
    run, _ = compiled(symbolic_trace(gated), [x, x])
    with torch.autocast("cpu"), pytest.raises(AscirError, match="autocast is torch\\.bfloat16"):
        run(x, x)


def test_another_default_dtype_is_an_error():
    run, _ = compiled(symbolic_trace(lambda x: x / 3), [torch.arange(3)])
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(AscirError, match="default dtype is torch\\.float64"):
            run(torch.arange(3))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("function", "example", "other"),
    [
        (lambda x: x.contiguous().add_(1), torch.ones(4, 4), torch.ones(4, 4).t()),
        (lambda x: x * x.stride(0), torch.ones(4, 8)[:, :4], torch.ones(4, 4)),
        (lambda x: x + x.storage_offset(), torch.ones(4), torch.ones(8)[4:]),
    ],
    ids=["contiguous", "stride", "offset"],
)
def test_another_layout_is_an_error(function, example, other):
    run, _ = compiled(symbolic_trace(function), [example])
    want = function(copy.deepcopy(example))
    assert_close(run(example), want)
    with pytest.raises(AscirError, match="input 'x' has strides"):
        run(other)


def test_a_layout_holds_at_other_sizes_and_offsets():
    def inputs(rows):
        return torch.randn(8, rows).t(), torch.randn(rows, 24)[:, rows : rows + 8]

    run, _ = compiled(make_fx(lambda x, y: x + y, tracing_mode="symbolic")(*inputs(5)))
    x, y = inputs(7)
    assert_close(run(x, y), x + y)


def test_a_module_that_is_switched_to_eval():
    graph, x = symbolic_trace(nn.Sequential(nn.Dropout(0.5))), torch.randn(4, 8)
    run, through_backend = compiled(graph, [x])[0], backend(graph, [x])
    graph.eval()
    assert_close(through_backend(x), x)
    with pytest.raises(AscirError, match="training flag"):
        run(x)


def test_size_hints_decide_the_estimate_and_no_result():
    graph = make_fx(gated, tracing_mode="symbolic")(torch.randn(5, 8), torch.randn(8, 8))
    args, times = (torch.randn(7, 8), torch.randn(8, 8)), []
    for hint in (1, 4096):
        run, program = compiled(graph, size_hints=hint)
        assert_close(run(*args), gated(*args))
        assert {size for _, size in program.report.estimate.sizes} == {hint}
        times.append(program.report.estimate.device_us)
    assert times[0] < times[1]


def test_size_hints_of_an_exported_program_go_by_name():
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(nn.ReLU(), (torch.randn(4, 8),), dynamic_shapes=shapes)
    report = GraphCompiler(size_hints={"batch": 99}).compile_program(program).report
    assert report.estimate.sizes == (("batch", 99),)
    with pytest.warns(UserWarning, match="names 'bach'.*its sizes are 'batch'"):
        GraphCompiler(size_hints={"bach": 99}).compile_program(program)
    with pytest.raises(AscirError, match="positive size"):
        GraphCompiler(size_hints={"batch": 0})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "give example inputs"),
        ([torch.ones(2, 2)], "takes 2 inputs, but the example has 1"),
        ([torch.ones(2, 2, requires_grad=True)] * 2, "needs gradients"),
    ],
)
def test_a_wrong_example_is_named(inputs, message):
    with torch.enable_grad(), pytest.raises(AscirError, match=message):
        compiled(symbolic_trace(gated), inputs)


@pytest.mark.parametrize("is_trained_at_first", [False, True])
def test_the_backend_without_a_frame_infers_and_trains(is_trained_at_first):
    model, x, programs = nn.Sequential(nn.Linear(8, 8), nn.GELU()), torch.randn(4, 8), []
    with torch.set_grad_enabled(is_trained_at_first):
        run = backend(symbolic_trace(model), [x], options={"on_compile": programs.append})
    assert_close(run(x), model(x))
    assert len(programs) == 1
    with torch.enable_grad():
        got, want = (torch.autograd.grad(f(x).sum(), model[0].weight) for f in (run, model))
    assert_close(got, want)
    assert len(programs) == 3


def test_the_backend_on_pieces_that_another_backend_cuts():
    """As vLLM calls it: within a frame, for a piece with one result and inputs of its own mode."""
    programs = []

    def outer(graph, inputs):
        mode = FakeTensorMode()
        fakes = [mode.from_tensor(x) for x in inputs]
        piece = backend(symbolic_trace(gated), fakes, options={"on_compile": programs.append})
        return lambda *args: (piece(*args),)

    args = torch.randn(5, 8), torch.randn(8, 8)
    assert_close(torch.compile(gated, backend=outer)(*args), gated(*args))
    assert len(programs) == 1
