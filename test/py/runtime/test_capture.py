"""Graph capture, against a recording double. None of this has run on a device."""

import copy
import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from harness import Backend, assert_close, batched, export, python_of, run_passes
from recording_device import RecordingDevice
from torch._higher_order_ops import map as map_rows

import ascir
from ascir.compiler.capture_facts import capture_facts
from ascir.runtime import capture, host_reads, tables
from ascir.runtime.capture import CapturedForward
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.execution import execute
from ascir.targets.catalog import find_target

CPU = torch.device("cpu")
X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
# The double sees operators, so a program for it has no generated kernels.
ATEN_ONLY = dataclasses.replace(find_target("cpu"), kernels=None)


@pytest.fixture(autouse=True)
def device(monkeypatch):
    double = RecordingDevice()
    monkeypatch.setattr(torch, "double_device", double, raising=False)
    monkeypatch.setitem(capture._GRAPH_CLASSES, "double_device", "NPUGraph")
    with torch.no_grad():
        yield double


def wrap(forward, facts=None, weights=None, most_graphs=8):
    place = SimpleNamespace(type="double_device")
    return CapturedForward(forward, place, facts or CaptureFacts(), weights or {}, most_graphs)


def compile_captured(function, *args, dynamic=None):
    program = export(function, *Backend("cpu").place(args), dynamic=dynamic)
    module, _ = run_passes(program, "canonicalize", target="cpu")
    weights = {name: w.detach() for name, w in {**program.state_dict, **program.constants}.items()}
    facts = capture_facts(module, ATEN_ONLY)
    return wrap(execute(python_of(module, ATEN_ONLY))["load"](weights, CPU), facts, weights)


def facts_of(function, *args, target="ascend910b", dynamic=None):
    module, _ = run_passes(
        export(function, *args, dynamic=dynamic), "optimize", "lower-to-kernels", target=target
    )
    return capture_facts(module, find_target(target))


def test_one_graph_for_each_shape_and_outputs_that_last(device):
    run = compile_captured(lambda x: x.sin() * 2, X, dynamic=batched(X))
    inputs = [torch.randn(rows, 4) for rows in (3, 5) * 5]
    assert_close([run(x) for x in inputs], [x.sin() * 2 for x in inputs], exact=True)
    assert (len(device.graphs), device.replays) == (2, 6)


def test_scalars_strides_and_dtypes_each_get_a_graph(device):
    def function(x, scale):
        return (x * scale,)

    run, whole = wrap(function, most_graphs=20), torch.arange(9).view(3, 3)
    calls = [(whole, scale) for scale in (1, 1.0, True, 0.0, -0.0, 2, float("nan"))]
    calls += [(whole.t(), 1), (whole.int(), 1), (whole[:1].expand(3, 3), 1)]
    for args in calls * 3:
        assert_close(run(*Backend("cpu").place(args)), function(*args), exact=True)
    assert len(device.graphs) == device.replays == len(calls)


def test_a_number_in_a_host_tensor_is_a_scalar_argument(device):
    module, _ = run_passes("""
    func.func @main(%x: !torch.tensor<[4], f32>, %s: !torch.tensor<[], f64, "cpu">)
        -> !torch.tensor<[4], f32> {
      %n = torch.aten.item(%s) : !torch.float
      %y = torch.aten.mul.Tensor(%x, %n) : !torch.tensor<[4], f32>
      func.return %y : !torch.tensor<[4], f32>
    }""")
    facts = capture_facts(module, find_target("ascend910b"))
    assert facts == CaptureFacts(number_inputs=(1,))
    run = wrap(execute(python_of(module, ATEN_ONLY))["load"]({}, CPU), facts)
    scale = torch.zeros((), dtype=torch.float64)
    for number in (2.0, 3.0) * 3:
        assert_close(run(X[0], scale.fill_(number)), X[0] * number)
    assert len(device.graphs) == device.replays == 2


def test_calls_past_the_limit_run_uncaptured_with_one_warning(device):
    run = wrap(lambda x, n: (x + n,), most_graphs=2)
    with pytest.warns(UserWarning, match="captured 2 graphs") as warned:
        for n in (0, 1, 2, 3) * 4:
            assert_close(run(X, n), X + n)
    assert (len(device.graphs), device.replays, len(warned)) == (2, 4, 1)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(4))

    def forward(self, x, cache):
        self.steps.add_(1)
        cache[:, 1:3].add_(x[:, :2] * self.steps[0])
        return cache.sum() + x, cache, cache[1:], self.steps[1:]


@pytest.mark.parametrize("keeps_its_cache", [True, False])
def test_each_write_happens_once(device, keeps_its_cache):
    reference, cache, expected = Decoder(), torch.zeros(3, 4), torch.zeros(3, 4)
    run = compile_captured(Decoder(), X, cache)
    for _ in range(5):
        x, cache = torch.randn(3, 4), cache if keeps_its_cache else cache.clone()
        version, results = cache._version, run(x, cache)
        assert_close((results, cache), (reference(x, expected), expected), exact=True)
        assert results[1] is cache and results[2].data_ptr() == cache[1:].data_ptr()
        assert cache._version > version
    assert (len(device.graphs), device.replays) == (1, 3)


def test_random_numbers_advance_once_a_call(device):
    run = wrap(lambda x: (torch.rand_like(x),))
    torch.manual_seed(1)
    got = [run(X) for _ in range(4)]
    torch.manual_seed(1)
    assert_close(got, [torch.rand_like(X) for _ in range(4)], exact=True)
    assert device.replays == 2


def reads(graph, tensor):
    return any(getattr(x, "data_ptr", int)() == tensor.data_ptr() for w in graph.work for x in w[1])


def test_an_input_that_stays_is_not_copied_until_it_moves(device):
    run, weight = wrap(lambda x, w: (x @ w,)), torch.randn(4, 4)
    for step in range(9):
        x, weight = torch.randn(3, 4), weight.add_(1) if step < 4 else weight + 1
        assert_close(run(x, weight), x @ weight, exact=True)
        if step == 3:
            assert reads(device.graphs[0], weight) and not reads(device.graphs[0], x)
    assert (len(device.graphs), device.replays) == (2, 6)


def test_inputs_that_share_storage(device):
    def function(a, b):
        a.add_(1)
        return a + b

    run = compile_captured(function, X[0], X[1].clone())
    memory = torch.randn(8)
    for first, second in [(0, 0), (0, 2), (0, 4), (0, None), (4, 2)] * 4:
        expected = memory.clone()
        got, want = (
            call(m[first : first + 4], X[1].clone() if second is None else m[second : second + 4])
            for call, m in ((run, memory), (function, expected))
        )
        assert_close((got, memory), (want, expected), exact=True)
    assert device.replays == 10


def test_an_input_that_is_a_written_buffer(device):
    state = torch.zeros(8)

    def forward(x):
        state.add_(1)
        return (x * 2,)

    run = wrap(forward, weights={"state": state})
    for step, start in enumerate((0, 4) * 4, 1):
        assert_close(run(state[start : start + 4]), torch.full((4,), 2.0 * step))
    assert device.replays == 4


def test_outputs_share_storage_as_in_eager(device):
    def function(x, y):
        z, pairs = x * 2, torch.view_as_complex(x.view(3, 2, 2) + 1)
        return (
            z[1:],
            z.t(),
            z,
            z,
            z.view(torch.int16),
            y[1],
            y[:0],
            (z + 1)[:, ::2],
            pairs.conj(),
            3,
        )

    run, earlier = wrap(function), []
    for _ in range(4):
        x, y = torch.randn(3, 4), torch.randn(5, 8)[1:, ::2]
        Backend("cpu").compare(run, function, x, y)
        earlier.append((run(x, y), function(x, y)))
    for got, want in earlier:
        assert_close(got, want, exact=True)
        assert got[2] is got[3]
    assert device.replays


def test_guards_raise_before_anything_runs(device):
    model, cache = Decoder(), torch.zeros(3, 4)
    run = compile_captured(model, X, cache)
    for _ in range(3):
        run(X, cache)
    before = copy.deepcopy((model.steps, cache))
    for bad in (X[:2], X.double(), None, X.to("meta"), X.to_sparse()) * 3:
        with pytest.raises(ascir.AscirError, match="input"):
            run(bad, cache)
    assert_close((model.steps, cache), before, exact=True)
    assert (len(device.graphs), device.replays) == (1, 1)


def test_threads_on_their_own_streams(device):
    run = compile_captured(lambda x: x.sin() + 1, X, dynamic=batched(X))

    def work(number):
        with device.stream(device.Stream()), torch.inference_mode(number % 2 == 0):
            inputs = [torch.full((2 + n % 2, 4), float(number + n)) for n in range(20)]
            assert_close([run(x) for x in inputs], [x.sin() + 1 for x in inputs])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(device.graphs) == 2 and len(device.waits) >= 3


def test_inside_the_callers_own_capture(device):
    run, outer, x = wrap(lambda x: (x + 1,)), device.NPUGraph(), X.clone()
    with device.graph(outer):
        results = [run(x) for _ in range(3)]
    x.add_(1)
    outer.replay()
    assert_close(results, [x + 1] * 3)
    assert device.graphs == [outer]


@pytest.fixture
def checking(device, monkeypatch):
    """A step that checks two runs of indices, one of which it then writes."""
    for module in (host_reads, tables):
        monkeypatch.setattr(module, "is_capturing", lambda _: device.is_current_stream_capturing())

    def forward(places, flags):
        host_reads.read_on_host(places, [(2, -4, 4)], [])
        host_reads.read_on_host(flags, [(2, 1, 0)], [])
        return (places.add_(4) * 2,)

    return forward


BAD = [([3, 4], [0, 0]), ([-5, 0], [0, 0]), ([3, -4], [0, 1])]


def test_a_replay_raises_for_a_bad_index_and_the_next_is_good(device, checking):
    run = wrap(checking, CaptureFacts(written_inputs=(0,)))
    for bad in [None, None, *BAD]:
        if bad:
            with pytest.raises(IndexError, match="out of range"):
                run(*map(torch.tensor, bad))
        assert_close(run(torch.tensor([3, -4]), torch.tensor([0, 0])), torch.tensor([14, 0]))
    assert device.replays == 6


@pytest.mark.parametrize("bad", BAD)
def test_the_caller_s_own_graph_asserts_its_indices(device, checking, bad):
    given = torch.tensor([[3, -4], [0, 0]])
    with device.graph(outer := device.NPUGraph()):
        wrap(checking)(*given)
    outer.replay()
    given.copy_(torch.tensor(bad))
    with pytest.raises(IndexError, match="out of range"):
        outer.replay()


@pytest.mark.usefixtures("checking")
def test_the_places_of_tables_that_move_are_not_copied_from_the_host(device):
    def forward(*given):
        distance = (given[1].data_ptr() - given[0].data_ptr()) // 4
        return (tables.table_places(given) - torch.arange(2) * distance,)

    run, moved = wrap(forward), [(X.clone(), X.clone()) for _ in range(3)]
    assert_close([run(*pair) for pair in moved], [torch.zeros(2, dtype=torch.int64)] * 3)
    assert device.replays == 1


def test_a_capture_that_the_device_refuses():
    run = wrap(lambda x: (x * x.sum().item(),))
    run(X)
    with pytest.raises(ascir.AscirError, match=r"refused to capture it: operation not permitted"):
        run(X)


@pytest.mark.parametrize("backend", [Backend("cpu"), Backend("ascend910b")])
def test_a_device_without_graphs(backend):
    with pytest.raises(ascir.AscirError, match="needs an NPU or a GPU"):
        backend.compile(export(torch.sin, X), capture=True)


@pytest.mark.parametrize("setting", ["TASK_QUEUE_ENABLE=2", "TRITON_ENABLE_TASKQUEUE=0"])
def test_a_setting_that_breaks_capture_raises_before_any_call(monkeypatch, setting):
    name, value = setting.split("=")
    monkeypatch.setenv(name, value)
    with pytest.raises(ascir.AscirError, match=f"capture needs {name}"):
        CapturedForward(torch.sin, SimpleNamespace(type="npu"), CaptureFacts(), {}, 1)


def test_attention_takes_the_layout_that_can_be_captured():
    def attend(x):
        heads = x.transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)

    x = torch.randn(1, 8, 2, 24).half()
    assert "BNSD" in facts_of(attend, x).refusals[0]
    # Refusals come first, so this says that there are none.
    with pytest.raises(ascir.AscirError, match="needs an NPU or a GPU"):
        Backend("ascend910b").compile(export(attend, x), capture=True)


@torch.library.custom_op("capture_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


opaque.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x.sum().item(), "aten.item reads a tensor's value"),
        (lambda x: x.nonzero() + 1, "aten.nonzero gives a size that depends on data"),
        (lambda x: x.index_put((x > 0,), x[0, 0]), "counts its mask on the host"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "decides on the host"),
        (lambda x: map_rows(lambda row: opaque(row), x), "is a custom operator"),
        (lambda x: x + torch.rand_like(x), "draws random numbers"),
        (lambda x: x.as_strided((2,), (1,), 3) + 1, "where an input lies"),
        (lambda x: torch.linalg.inv(x[:, :3]), "reads a tensor's value"),
        (lambda x: x.to("meta"), "uses a tensor on"),
    ],
)
def test_refusals_name_the_source_line(function, reason):
    facts = facts_of(function, X)
    assert len(facts.refusals) == 1
    with pytest.raises(ascir.AscirError, match=rf"\.py:\d+: .*{reason}"):
        wrap(function, facts)


def test_what_sizes_alone_decide_is_captured(device):
    def function(x):
        rows = map_rows(lambda row: row * 2, x)
        return torch.cond(x.shape[0] > 3, lambda y: y + 1, lambda y: y - 1, (rows,))

    run = compile_captured(function, X, dynamic=batched(X))
    for rows in (2, 5) * 3:
        x = torch.randn(rows, 4)
        assert_close(run(x), x * 2 + (1 if rows > 3 else -1))
    assert device.replays == 2


def test_facts_of_a_lowered_program_are_plain_data():
    stored = json.dumps(dataclasses.asdict(facts_of(Decoder(), X, X.clone())))
    assert json.loads(stored) == {
        "refusals": [],
        "written_inputs": [1],
        "number_inputs": [],
        "written_weights": ["steps"],
        "apart_inputs": [],
    }
