"""Input guards, devices, and the C compiler."""

import concurrent.futures

import pytest
import torch
from harness import Backend, Function, assert_close, export
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

import ascir
from benchmarks.launches import count_launches


class Model(torch.nn.Module):
    def forward(self, table, dense, scale):
        return (table * scale + dense[0]).relu() + dense[1]


def inputs(rows=4):
    return torch.randn(rows, 3), [torch.randn(rows, 3), torch.randn(3)], 2


def program():
    batch = Dim("batch", min=3, max=50)
    return export(Model(), *inputs(), dynamic=({0: batch}, [{0: batch}, None], None))


TABLE, DENSE, _ = inputs()


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.ones(4, 5), DENSE, 2), r"'table' has shape \[4, 5\]; expected \[4, 3\]"),
        ((torch.ones(4), DENSE, 2), r"'table' has shape \[4\]; expected rank 2"),
        ((torch.ones(5, 3), DENSE, 2), r"'dense\[0\]' has shape \[4, 3\]; expected \[5, 3\]"),
        ((TABLE, [DENSE[0], DENSE[1].half()], 2), r"'dense\[1\]' has dtype torch.float16"),
        ((TABLE.to("meta"), DENSE, 2), "'table' is on device meta; expected cpu"),
        ((TABLE.to_sparse(), DENSE, 2), "'table' must be a dense tensor"),
        ((TABLE.numpy(), DENSE, 2), "'table' must be a tensor, not ndarray"),
        ((TABLE, DENSE[:1], 2), "'dense' must be a list of 2, not a list of 1"),
        ((TABLE, DENSE, 2.0), "'scale' is 2.0; the program was exported for 2"),
        ((TABLE, DENSE), "'scale' is missing"),
        ((TABLE, DENSE, 2, 3), "got 4 positional inputs"),
        (inputs(51), "'table' makes batch = 51; it was exported for 3 to 50"),
    ],
)
def test_a_wrong_input_is_named_before_anything_runs(target, args, message):
    compiled = Backend(target).compile(program())

    def call():
        with pytest.raises(ascir.AscirError, match=message):
            compiled(*args)

    assert not count_launches(call)


def test_what_export_assumed_is_checked():
    def fold(x):
        return x * 2 + 1 if x.shape[0] % 2 == 0 else x

    compiled = Backend("cpu").check(fold, torch.randn(8), dynamic=({0: Dim.AUTO},))
    assert_close(compiled(torch.ones(6)), torch.full((6,), 3.0))
    with pytest.raises(ascir.AscirError, match="break what export assumed"):
        compiled(torch.ones(7))


def test_a_dynamic_integer_input():
    def repeat(x, count):
        return x.expand(count, 3) * count + 1

    compiled = Backend("cpu").check(repeat, torch.randn(3), 4, dynamic=(None, Dim.DYNAMIC))
    Backend("cpu").compare(compiled, repeat, torch.randn(3), 9)
    with pytest.raises(ascir.AscirError, match="must be an int, not float"):
        compiled(torch.randn(3), 2.5)


def test_the_callers_modes_do_not_reach_the_program():
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU(), torch.nn.Tanh()), TABLE
    compiled = Backend("cpu").check(model, x, applied={"generated_kernel": 1})
    for mode in (torch.inference_mode(), torch.no_grad(), torch.enable_grad()):
        with mode:
            result = compiled(x.clone().requires_grad_(not torch.is_grad_enabled()))
        assert not result.requires_grad
        assert_close(result, model(x).detach())
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
def test_nor_does_the_default_dtype(target):
    def function(counts):
        return (counts / 4).cumsum(0), torch.arange(0.5, counts.shape[0]).flip(0)

    counts = torch.arange(5)
    compiled = Backend(target).check(function, counts, dynamic=({0: Dim.DYNAMIC},))
    want = function(counts)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(compiled(counts), want)
    finally:
        torch.set_default_dtype(torch.float32)


def activations(target):
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh())
    return model, Backend(target).check(model, TABLE, applied={"generated_kernel": 1})


def in_a_fake_mode(compiled):
    with FakeTensorMode(allow_non_fake_inputs=True):
        compiled(TABLE)


@pytest.mark.filterwarnings("ignore:.*jit.*deprecated")
@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize(
    "trace",
    [
        in_a_fake_mode,
        lambda compiled: compiled(FakeTensorMode().from_tensor(TABLE)),
        lambda compiled: make_fx(lambda x: compiled(x))(TABLE),
        pytest.param(
            lambda compiled: torch.jit.trace(lambda x: compiled(x), TABLE),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch removed it"),
        ),
        lambda compiled: torch.export.export(Function(compiled), (TABLE,)),
    ],
    ids=["fake mode", "fake input", "make_fx", "jit", "export"],
)
def test_a_tracer_that_would_miss_the_kernels_is_refused(target, trace):
    with pytest.raises(ascir.AscirError, match="fake tensor"):
        trace(activations(target)[1])


@pytest.mark.parametrize("outer", ["aot_eager", "ascir"])
def test_code_under_torch_compile_may_call_a_program(outer):
    model, compiled = activations("cpu")
    torch._dynamo.reset()
    for run, scale in ((compiled, 1), (lambda x: compiled(x + 0) * 2, 2)):
        run = torch.compile(run, backend=outer)
        for x in (TABLE, -TABLE):
            assert_close(run(x), model(x) * scale)


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
def test_several_threads_may_call(target):
    compiled, cases = Backend(target).compile(program()), [inputs(rows) for rows in range(3, 19)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda args: compiled(*args), cases))
    assert_close(results, [Model()(*args) for args in cases])


def test_a_target_without_its_device_raises(monkeypatch):
    monkeypatch.setattr("ascir.runtime.devices.missing_device", lambda kind: "there is none")
    with pytest.raises(ascir.AscirError, match=r"needs a device: there is none.*simulate=True"):
        ascir.compile(program(), "ascend910b")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Model(), "got Model; export the model first"),
        ({"weight": TABLE}, "got a state_dict"),
        ("absent.pt2", "absent.pt2: No such file"),
    ],
)
def test_what_is_no_program(source, message):
    with pytest.raises(ascir.AscirError, match=message):
        ascir.compile(source)


def test_meta_weights_compile_but_do_not_run():
    with torch.device("meta"):
        compiled = ascir.compile(export(torch.nn.Linear(3, 3), torch.ones(2, 3)))
    assert "addmm" in compiled.source
    with pytest.raises(ascir.AscirError, match="meta or fake weights"):
        compiled(torch.ones(2, 3))


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_c_compiler_it_warns_and_runs_aten(monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(UserWarning, match="C compiler.*running ATen"):
        compiled = ascir.compile(program())
    assert "load_c_library" not in compiled.source
    assert_close(compiled(TABLE, DENSE, 2), Model()(TABLE, DENSE, 2))
