"""What export assumes and leaves out of its graph holds at the call, or the call raises."""

import contextlib
import copy
import sys

import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, Function, assert_close, export
from torch import nn
from torch.export import Dim

import ascir

pytestmark = pytest.mark.usefixtures("no_gradients")
LEAST_ROWS = 2


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def stored(program, folder):
    """Through a .pt2 and an artifact."""
    torch.export.save(program, folder / "model.pt2")
    ascir.compile(folder / "model.pt2").save(folder / "artifact")
    return ascir.load(folder / "artifact")


def is_single(rows):
    return rows == 1


class Centred(nn.Module):
    def forward(self, x):
        batch, _, _ = x.shape
        return x if is_single(batch) else x - x.mean(0)


class Stepping(nn.Module):
    def forward(self, x):
        return self.step(x) if x.size(1) < LEAST_ROWS else x.cumsum(1)

    def step(self, x):
        return x * 2


class Threshold(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.most = most

    def forward(self, x):
        return x * 2 if x.shape[0] > self.most else x * 3


class Unrecorded(nn.Module):
    def forward(self, x):
        if x.shape[0] - 1:
            return x
        return x * 0


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Unrecorded()

    def forward(self, x):
        return self.inner(x) + 1


class Variance(nn.Module):
    def forward(self, x):
        return x.square().sum(0) / max(x.shape[0] - 1, 1)


class Ordinary(nn.Module):
    """It tests sizes, but not in a way that a dynamic size of 1 changes."""

    def __init__(self, width=8, longest=64):
        super().__init__()
        self.width, self.longest = width, longest
        self.layers = nn.ModuleList([nn.MultiheadAttention(width, 2, batch_first=True).eval()])

    def forward(self, x):
        batch, length, width = x.shape
        assert length <= self.longest and batch > 0
        if width != self.width:
            raise ValueError("the width differs")
        if len(self.layers) > 1 or len(x.shape) == 1 or width == 1 or length > self.longest:
            x = x * 2
        return self.layers[0](x, x, x)[0].mean(1)


SIZES = ({0: BATCH, 1: Dim("length", max=64)},)


@pytest.mark.parametrize(
    ("model", "axis"),
    [
        (Centred(), 0),
        (Stepping(), 1),
        (Threshold(1), 0),
        (Holder(), 0),
        (nn.Sequential(nn.Linear(8, 8), Centred()), 0),
    ],
)
def test_a_size_of_one_that_the_model_tests(model, axis, tmp_path):
    compiled = stored(export(model, torch.randn(5, 3, 8), dynamic=SIZES), tmp_path)
    x = torch.randn(2, 2, 8)
    with pytest.raises(ascir.AscirError, match=rf"size 1 on axis {axis}.*py:\d+ tests the size"):
        compiled(x.narrow(axis, 0, 1))
    assert_close(compiled(other := x.narrow(1 - axis, 0, 1)), model(other))


WRAPPED = {
    "a comparison": (lambda x: x * 2 if x.shape[0] > 1 else x * 3, False),
    "a list of sizes": (lambda x: x.sin() if 1 in x.shape else x.cos(), False),
    "a count of elements": (lambda x: x.tanh() if x.numel() == 8 else x.exp(), False),
    "a size of a slice": (lambda x: x[:2].neg() / x[:2].shape[0], False),
    "a row that is missing": (lambda x: x[1].abs() + 1, False),
    "no test": (lambda x: x - x.mean(0), True),
    "a static size": (lambda x: x.relu() if x.shape[1] > 1 else x, True),
    "only an empty batch": (lambda x: x.sigmoid() if x.shape[0] else x, True),
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", WRAPPED)
def test_a_function_that_a_module_was_given(name, strict):
    function, is_right = WRAPPED[name]
    sizes, x = (({0: Dim.AUTO},),), torch.randn(1, 8)
    program = torch.export.export(
        Function(function), (torch.randn(5, 8),), None, dynamic_shapes=sizes, strict=strict
    )
    compiled = ascir.compile(program, kernels=False)
    if is_right:
        assert_close(compiled(x), function(x))
    else:
        with pytest.raises(ascir.AscirError, match="holds only from 2"):
            compiled(x)


def test_a_maximum_that_export_simplified():
    compiled = ascir.compile(export(Variance(), torch.randn(5, 3, 8), dynamic=SIZES))
    with pytest.raises(ascir.AscirError, match="holds only from 2"):
        compiled(torch.randn(1, 3, 8))


def test_statistics_of_one_value():
    compiled = ascir.compile(export(nn.BatchNorm1d(8), torch.randn(5, 8), dynamic=({0: BATCH},)))
    with pytest.raises(ascir.AscirError, match="raises for one value a channel"):
        compiled(torch.randn(1, 8))


def test_sizes_of_one_in_an_ordinary_model(tmp_path):
    model, x = Ordinary(), torch.randn(1, 1, 8)
    assert_close(stored(export(model, torch.randn(5, 3, 8), dynamic=SIZES), tmp_path)(x), model(x))


def test_an_empty_batch_that_a_slice_does_not_expect():
    compiled = ascir.compile(
        export(lambda x: x[:1] * 2 + 1, torch.randn(5, 8), dynamic=({0: BATCH},))
    )
    assert_close(compiled(torch.ones(1, 8)), torch.full((1, 8), 3.0))
    with pytest.raises(ascir.AscirError, match=r"holds only from 1.*has another shape"):
        compiled(torch.ones(0, 8))


def test_a_model_in_several_files_and_without_them(tmp_path, monkeypatch):
    (tmp_path / "sized_helper.py").write_text(
        "def centred(x):\n    return x - x.mean(0) if x.shape[0] > 1 else x\n"
    )
    (tmp_path / "sized_model.py").write_text(
        "import torch, sized_helper\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return sized_helper.centred(x)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = __import__("sized_model").Model()
    del sys.modules["sized_model"], sys.modules["sized_helper"]
    program = export(model, torch.randn(5, 3, 8), dynamic=SIZES)
    with pytest.raises(ascir.AscirError, match=r"sized_helper\.py:2 tests the size"):
        ascir.compile(program)(torch.randn(1, 3, 8))
    (tmp_path / "sized_model.py").unlink()
    compiled = ascir.compile(program)
    with pytest.raises(
        ascir.AscirError, match=r"reduces over it, and the source of .* is not here"
    ):
        compiled(torch.randn(1, 3, 8))
    assert_close(compiled(x := torch.randn(2, 1, 8)), model(x))


A, B = torch.randn(4, 8), torch.randn(4, 8)


class ByKey(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = nn.ModuleDict({"a": nn.Linear(8, 2), "b": nn.Linear(8, 2)})

    def forward(self, features):
        parts = [tower(features[name]) for name, tower in self.towers.items()]
        return torch.cat(parts + [features[name] for name in sorted(features)], 1)


class ByValues(nn.Module):
    def forward(self, features):
        return torch.cat(list(features.values()), 1)


class ByLoop(nn.Module):
    def forward(self, features):
        copied = dict(features)
        return torch.cat([copied[name] for name in copied], 1)


class ByKeywords(nn.Module):
    def forward(self, scale, **features):
        return torch.cat([*features.values()], 1) * scale


def test_a_dict_that_is_read_by_key_may_have_any_order(tmp_path):
    model, given = ByKey(), {"b": B, "a": A}
    assert_close(stored(export(model, {"a": A, "b": B}), tmp_path)(given), model(given))
    wrapped = ascir.compile(export(lambda x: x["a"] - x["b"], {"a": A, "b": B}))
    assert_close(wrapped(given), A - B)


@pytest.mark.parametrize("model", [ByValues(), ByLoop()])
def test_a_dict_whose_order_is_read(model, tmp_path):
    compiled = stored(export(model, {"a": A, "b": B}), tmp_path)
    assert_close(compiled({"a": B, "b": A}), torch.cat([B, A], 1))
    with pytest.raises(ascir.AscirError, match=r"may read that order; give them as \['a', 'b'\]"):
        compiled({"b": B, "a": A})


def test_keywords_whose_order_is_read():
    compiled = ascir.compile(torch.export.export(ByKeywords(), (2,), {"a": A, "b": B}))
    assert_close(compiled(a=A, scale=2, b=B), torch.cat([A, B], 1) * 2)
    with pytest.raises(ascir.AscirError, match="may read their order"):
        compiled(2, b=B, a=A)


def written_twin(x):
    y = x * 2
    y.contiguous().add_(1)
    return y + 1


def copy_if_need_be(x):
    if not x.is_contiguous():
        x = x.contiguous()
    return (x * 2).relu_()


STRIDED = {
    "a written copy": (lambda x: x.contiguous().add_(1) * 2, False),
    "a returned copy": (lambda x: (x.contiguous(), x + 1), False),
    "a written copy of a result": (written_twin, False),
    "a question": (lambda x: x.sin() if x.is_contiguous() else x.cos(), False),
    "a copy that is only read": (lambda x: x.contiguous().view(-1).exp(), True),
    "a copy if need be": (copy_if_need_be, True),
    "a write": (lambda x: x.mul_(3) - 1, True),
}


@pytest.mark.parametrize("name", STRIDED)
def test_strides_that_decide_what_the_model_does(name):
    function, is_right = STRIDED[name]
    compiled = ascir.compile(export(function, torch.randn(8, 8)), kernels=False)
    Backend("cpu").compare(compiled, function, x := torch.randn(8, 8))
    if is_right:
        Backend("cpu").compare(compiled, function, x.t())
    else:
        with pytest.raises(ascir.AscirError, match=r"has strides \[1, 8\], unlike export's"):
            compiled(x.t())


LAID_OUT = {
    "elementwise": lambda x: (x * 2 + 1).relu(),
    "a broadcast first": lambda x: x[:1, :, :1, :1] * x.sigmoid(),
    "views": lambda x: x.transpose(1, 3)[0].unsqueeze(1).tanh() + 1,
    "a copy that export drops": lambda x: (x.sin() + 1).contiguous(),
    "patches": lambda x: x.flatten(2).transpose(1, 2).unflatten(2, (2, 4)).exp(),
    "a reduction": lambda x: x.softmax(1) * 2,
    "a convolution": nn.Sequential(nn.Conv2d(8, 4, 1), nn.BatchNorm2d(4).eval(), nn.MaxPool2d(2)),
}


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize("name", LAID_OUT)
def test_results_have_eagers_strides(name, target, tmp_path):
    model, x = LAID_OUT[name], torch.randn(2, 8, 4, 6)
    Backend(target).compile(export(model, x)).save(tmp_path)
    compiled = ascir.load(tmp_path, simulate=target != "cpu")
    for given in (x, x.contiguous(memory_format=torch.channels_last), x.mT.contiguous().mT):
        got, want = compiled(given), model(given)
        assert_close(got, want)
        assert got.squeeze().stride() == want.squeeze().stride()


@pytest.mark.parametrize("model", [nn.Linear(8, 8), nn.GRU(8, 8)])
def test_autocast_that_would_change_the_model(model, tmp_path):
    compiled = stored(export(model, A), tmp_path)
    with (
        torch.autocast("cpu"),
        pytest.raises(ascir.AscirError, match=r"autocast to torch.bfloat16"),
    ):
        compiled(A)


def test_autocast_that_changes_nothing():
    linear, narrow = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).bfloat16()
    programs = {F.gelu: export(F.gelu, A), narrow: export(narrow, A.bfloat16())}
    with torch.autocast("cpu"):
        programs[linear] = export(linear, A)
        for model, program in programs.items():
            (x,), _ = program.example_inputs
            assert_close(ascir.compile(program)(x), model(x))
    with torch.autocast("cpu", torch.float16), pytest.raises(ascir.AscirError, match="float16"):
        ascir.compile(programs[linear])(A)


def test_an_input_that_needs_a_gradient():
    model, x = nn.Linear(8, 8), A.clone().requires_grad_()
    compiled = ascir.compile(export(model, A))
    assert_close(compiled(x), model(x))
    with torch.enable_grad(), pytest.raises(ascir.AscirError, match="'input' needs a gradient"):
        compiled(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ascir.AscirError, match="gradient"):
        compiled(torch.autograd.forward_ad.make_dual(A, B))


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Parameter(A.clone())
        self.register_buffer("offset", torch.zeros(4, 8))

    def forward(self, x):
        return x * self.items + self.offset


@pytest.mark.parametrize("name", ["items", "offset"])
def test_a_weight_as_the_example_of_a_pt2(name, tmp_path):
    model = Scores()
    compiled = stored(export(model, weight := getattr(model, name)), tmp_path)
    assert_close(compiled(weight), model(weight))
    with pytest.raises(ascir.AscirError, match=f"'x' differs from '{name}'"):
        compiled(B)
    assert_close(stored(export(model, copy.deepcopy(weight)), tmp_path)(B), model(B))


def test_a_hook_that_tests_a_size():
    model = nn.Sequential(nn.Linear(8, 8))
    model[0].register_forward_hook(lambda module, given, y: y if y.shape[0] > 1 else y * 0)
    compiled = ascir.compile(export(model, torch.randn(4, 8), dynamic=({0: BATCH},)))
    with pytest.raises(ascir.AscirError, match="tests the size"):
        compiled(torch.randn(1, 8))


@pytest.mark.parametrize(
    "function", [lambda x: x * 8, lambda x: x * x.stride(0), lambda x: x * (x.storage_offset() + 1)]
)
def test_a_number_that_came_from_a_layout(function):
    compiled, x = ascir.compile(export(function, torch.randn(8, 8))), torch.randn(200)
    for other in (x[8:72].view(8, 8), x[:128].view(8, 16)[:, :8]):
        with contextlib.suppress(ascir.AscirError):
            assert_close(compiled(other), function(other))
    assert_close(compiled(plain := x[:64].view(8, 8)), function(plain))


class InADict(nn.Module):
    def forward(self, x):
        facts = {"rows": x.size(0)}
        return x * 2 if facts["rows"] > 1 else x * 3


class ByLayout(nn.Module):
    def forward(self, x):
        return x * 2 if x.t().is_contiguous() else x * 3


@pytest.mark.parametrize(
    "build", [InADict, ByLayout, lambda: nn.Sequential(Unrecorded(), nn.Linear(8, 8))]
)
def test_a_test_that_is_out_of_the_way(build):
    compiled = ascir.compile(export(build(), torch.randn(4, 8), dynamic=({0: BATCH},)))
    with pytest.raises(ascir.AscirError, match="holds only from 2"):
        compiled(torch.randn(1, 8))
