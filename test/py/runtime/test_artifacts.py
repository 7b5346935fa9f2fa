"""`compiled.save`, `ascir.load` and `load_state_dict`."""

import collections
import copy
import dataclasses
import errno
import json
import os
import pickle
import subprocess
import sys
import typing

import pytest
import safetensors.torch
import torch
from harness import BATCH, Backend, assert_close, export
from torch import nn

import ascir
from ascir.runtime import devices, saving

CPU = Backend("cpu")


class Counter(nn.Module):
    """Tied, strided, overlapping and written weights, and work that runs at load."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.turned = nn.Parameter(torch.randn(8, 8).t())
        self.register_buffer("counts", torch.zeros(16))
        self.register_buffer("tail", self.counts[8:])
        self.register_buffer("scale", torch.full((), 2.0), persistent=False)

    def forward(self, x):
        self.counts.add_(1)
        y = self.second(self.first(x)) @ (self.turned * self.scale).tanh()
        return (y + self.tail).relu()


X = torch.randn(3, 8)


def counter(backend=CPU):
    """A compiled model, and an eager one with equal weights."""
    model, eager = Counter(), Counter()
    eager.load_state_dict(model.state_dict())
    program = export(model, X, dynamic=({0: BATCH},))
    return backend.compile(program), eager.requires_grad_(False)


@pytest.fixture
def folder(tmp_path):
    counter()[0].save(tmp_path / "artifact")
    return tmp_path / "artifact"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_loaded_program_goes_on_where_the_saved_one_was(backend, tmp_path):
    compiled, eager = counter(backend)
    backend.compare(compiled, eager, X)
    compiled.save(tmp_path / "new" / "folder")
    loaded = ascir.load(tmp_path / "new" / "folder", simulate=backend.device == "cpu")
    assert (loaded.source, loaded.report) == (compiled.source, compiled.report)
    backend.compare(loaded, eager, torch.randn(7, 8))
    assert loaded.state_dict()["turned"].stride() == (1, 8)


def test_the_files_are_readable(folder):
    (source,), (weights,) = folder.glob("*.py"), folder.glob("*.safetensors")
    assert "def forward(" in source.read_text()
    assert safetensors.torch.load_file(weights)["first.bias"].shape == (8,)
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 4
    assert len(contents(folder)) == 3


NEW_PROCESS = """
import sys, torch, ascir
x = torch.ones(5, 8)
cpu, ascend = ascir.load(sys.argv[1]), ascir.load(sys.argv[2], simulate=True)
print(cpu(x).tolist(), ascend(x).tolist(), sep="\\n")
assert not [name for name in sys.modules if name.startswith(("xdsl", "ascir.compiler"))]
"""


def test_a_new_process_needs_no_compiler(tmp_path):
    wanted = []
    for target in ("cpu", "ascend910b"):
        compiled, eager = counter(Backend(target))
        compiled.save(tmp_path / target)
        wanted.append(eager(torch.ones(5, 8)))
    command = [sys.executable, "-c", NEW_PROCESS, tmp_path / "cpu", tmp_path / "ascend910b"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    assert_close([torch.tensor(json.loads(line)) for line in lines], wanted)


class Pair(typing.NamedTuple):
    left: torch.Tensor
    right: torch.Tensor


@dataclasses.dataclass
class Boxed:
    value: torch.Tensor
    absent: None = None


torch.export.register_dataclass(Boxed)


def test_structures_survive(tmp_path):
    def shuffle(pair, table, mode):
        nested = collections.OrderedDict(box=Boxed(pair.left + table[1, 2]), mode=mode)
        return Pair(table[3] * 2, pair.right), nested, pair.left.max(0)

    args = Pair(X, X + 1), {(1, 2): X * 2, 3: X * 3}, "fast"
    CPU.compile(export(shuffle, *args)).save(tmp_path)
    got, want = ascir.load(tmp_path)(*args), shuffle(*args)
    assert [type(part) for part in got] == [type(part) for part in want]
    assert isinstance(got[1]["box"], Boxed)
    assert_close(got, want)


def test_every_kind_of_dense_weight_survives(tmp_path):
    model = nn.Module()
    weights = {
        "complex": torch.randn(3, dtype=torch.complex128).conj(),
        "byte_float": torch.randn(3).to(torch.float8_e4m3fn),
        "empty": torch.ones(0, 3),
        "broadcast": torch.arange(3).expand(2, 3),
        "__metadata__": torch.tensor(True),
    }
    for name, value in weights.items():
        model.register_buffer(name, value)
    model.forward = lambda x: [x + 1, *(getattr(model, name).to(torch.cdouble) for name in weights)]
    CPU.compile(export(model, X)).save(tmp_path)
    loaded = ascir.load(tmp_path)
    loaded.load_state_dict(weights)
    assert_close(loaded(X), model(X))


def test_a_sparse_weight_is_refused(tmp_path):
    model = nn.Module()
    model.register_buffer("table", torch.eye(3).to_sparse())
    model.forward = lambda x: x + 1
    with pytest.raises(ascir.AscirError, match="cannot save the weight 'table'"):
        CPU.compile(export(model, X)).save(tmp_path / "artifact")
    assert not (tmp_path / "artifact").exists()


def test_saving_again_replaces_the_artifact_and_keeps_other_files(folder):
    (folder / "tokenizer.json").write_text("{}")
    (folder / "weights_0123456789ab.safetensors").write_text("only named like ascir's")
    running = ascir.load(folder)
    compiled, eager = counter()
    compiled.save(folder)
    assert len(contents(folder)) == 5
    CPU.compare(ascir.load(folder), eager, X)
    assert running(X).shape == (3, 8)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_no_artifact_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    compiled = counter()[0]
    with pytest.raises(ascir.AscirError, match=f"holds '{name}', and is not an ascir artifact"):
        compiled.save(tmp_path)
    with pytest.raises(ascir.AscirError, match="exists and is not a folder"):
        compiled.save(tmp_path / name)
    assert contents(tmp_path) == {name: b'{"name": "mine"}'}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", range(6))
def test_a_save_that_stops_at_any_step_leaves_a_whole_artifact(folder, monkeypatch, step):
    old, (compiled, eager) = ascir.load(folder)(X), counter()
    steps = iter(range(6))

    def flush(path):
        if next(steps) == step:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(saving, "_flush", flush)
        patch.setattr("shutil.rmtree", lambda *args, **kwargs: None)
        compiled.save(folder)
    assert_close(ascir.load(folder)(X), eager(X) if step == 5 else old)
    compiled.save(folder)
    assert len(contents(folder)) == 3


def test_a_full_disk_loses_nothing(folder, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before, compiled = contents(folder), counter()[0]
    monkeypatch.setattr(os, "fsync", fail)
    for place in (folder, folder.parent / "new"):
        with pytest.raises(ascir.AscirError, match="No space left"):
            compiled.save(place)
    assert contents(folder) == before and not (folder.parent / "new").exists()


@pytest.mark.parametrize(
    ("pattern", "edit", "message"),
    [
        ("*.json", None, "has no manifest.json"),
        ("*.py", None, r"program_\w+.py is missing"),
        ("*.safetensors", None, "safetensors is missing"),
        ("*.json", lambda data: data[:200], "manifest.json is damaged"),
        ("*.json", lambda data: b"\xff\xfe\x00", "manifest.json is damaged"),
        ("*.json", lambda data: b"[]", "not that of an ascir artifact"),
        ("*.json", lambda data: data.replace(b'"offset": 8', b'"offset": 7'), "its checksum"),
        ("*.json", lambda data: data.replace(b'version": 4', b'version": 5'), "5, which is newer"),
        ("*.py", lambda data: data.replace(b"relu", b"tanh") + b"#", "py is damaged"),
        ("*.safetensors", lambda data: data[:-1], "safetensors is damaged"),
        ("*.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
    ],
)
def test_a_damaged_artifact_is_named(folder, pattern, edit, message):
    (path,) = folder.glob(pattern)
    path.write_bytes(edit(path.read_bytes())) if edit else path.unlink()
    with pytest.raises(ascir.AscirError, match=f"cannot load {folder}: .*{message}"):
        ascir.load(folder)


def test_windows_line_ends_are_no_damage(folder):
    want = ascir.load(folder)(X)
    for path in (*folder.glob("*.py"), *folder.glob("*.json")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert_close(ascir.load(folder)(X), want)


def test_what_is_no_folder(tmp_path):
    (tmp_path / "model.pt2").touch()
    for given, message in [("absent", "no such folder"), ("model.pt2", "ascir.compile takes")]:
        with pytest.raises(ascir.AscirError, match=message):
            ascir.load(tmp_path / given)


def test_another_target_is_refused(tmp_path, monkeypatch):
    counter(Backend("ascend910b"))[0].save(tmp_path)
    monkeypatch.setattr(devices, "missing_device", lambda kind: "there is none")
    with pytest.raises(ascir.AscirError, match="target 'ascend910b' needs a device"):
        ascir.load(tmp_path)

    npu = collections.namedtuple("Device", "type")("npu")
    monkeypatch.setattr(devices, "find_device", lambda *args: npu)
    monkeypatch.setattr(devices, "soc_name", lambda device: "Ascend310P3")
    with pytest.raises(ascir.AscirError, match="'ascend910b', but this device is an Ascend310P3"):
        ascir.load(tmp_path)


def test_load_state_dict_swaps_weights_and_touches_no_other_model(backend, monkeypatch):
    original, other = Counter(), Counter().requires_grad_(False)
    before = {name: value.clone() for name, value in original.state_dict().items()}
    compiled = backend.compile(export(original, X))
    monkeypatch.setattr("ascir.compiler.driver.compile_module", None)
    compiled.load_state_dict(other.state_dict())
    backend.compare(compiled, other, X)
    assert_close(dict(original.state_dict()), before, exact=True)


def test_a_checkpoint_may_omit_a_tied_name_and_have_other_floats():
    (compiled, _), other = counter(), Counter().requires_grad_(False)
    state = {name: value.double() for name, value in other.state_dict().items()}
    del state["second.weight"]
    compiled.load_state_dict(state)
    CPU.compare(compiled, other, X)
    other.turned.mul_(2)
    compiled.load_state_dict({"turned": other.turned, "unknown": X}, strict=False)
    CPU.compare(compiled, other, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"turned": None, "turnd": X}, "lacks 'turned'\n.*no 'turnd'; did you mean 'turned'"),
        ({"turned": X}, r"'turned' has shape \[3, 8\]; expected \[8, 8\]"),
        ({"counts": torch.arange(16)}, "'counts' has dtype torch.int64"),
        ({"counts": torch.ones(16, device="meta")}, "'counts' must be a dense tensor with data"),
        ({"first.weight": torch.ones(8, 8)}, "share storage, but got different values"),
    ],
)
def test_a_wrong_state_dict_changes_nothing(change, message):
    compiled, eager = counter()
    state = {**Counter().state_dict(), **change}
    with pytest.raises(ascir.AscirError, match=message):
        compiled.load_state_dict({k: v for k, v in state.items() if v is not None})
    CPU.compare(compiled, eager, X)


def test_a_state_dict_with_a_prefix_is_refused_even_if_not_strict():
    state = {f"_orig_mod.{name}": value for name, value in Counter().state_dict().items()}
    with pytest.raises(ascir.AscirError, match="no name matches: it has '_orig_mod"):
        counter()[0].load_state_dict(state, strict=False)


def test_a_deep_copy_has_its_own_buffers_and_pickling_points_to_save():
    compiled, eager = counter()
    CPU.compare(copy.deepcopy(compiled), eager, X)
    assert not compiled.state_dict()["counts"].any()
    with pytest.raises(ascir.AscirError, match="use its save"):
        pickle.dumps(compiled)


def test_meta_weights_are_saved_as_shapes_and_filled_later(tmp_path):
    def block():
        return nn.Sequential(nn.Linear(8, 512), nn.ReLU(), nn.Tanh())

    with torch.device("meta"):
        ascir.compile(export(block(), X.to("meta"))).save(tmp_path)
    assert next(tmp_path.glob("*.safetensors")).stat().st_size < 100
    loaded, model = ascir.load(tmp_path), block()
    with pytest.raises(ascir.AscirError, match=r"'0\.weight'.*load_state_dict"):
        loaded(X)
    loaded.load_state_dict(model.state_dict())
    CPU.compare(loaded, model, X)
