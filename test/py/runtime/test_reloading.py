"""A program follows writes to its weights, also where it has worked on them at load."""

import contextlib
import copy
import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import Backend, assert_close, export

import ascir
from ascir.runtime import loader, write_watch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.gain = torch.nn.Parameter(torch.randn(4))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return (self.layer(x) * (1 + self.gain)).relu()


X = torch.randn(3, 4)


@pytest.fixture
def loads(monkeypatch):
    seen, load = [], loader.load_forward
    monkeypatch.setattr(loader, "load_forward", lambda *args: seen.append(1) or load(*args))
    return seen


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_checkpoint_loaded_into_the_model_is_seen_whole(target, mode):
    model = Model()
    program = export(model, X)
    with mode():
        compiled = Backend(target).compile(program)
        compiled(X)
        model.load_state_dict(Model().state_dict())
        assert_close(compiled(X), model(X).detach())
    assert_close(compiled(X), model(X).detach())


@torch.no_grad()
def test_so_is_a_weight_with_gaps_that_a_kernel_reads_from_a_copy():
    model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.ReLU())
    model[0].weight = torch.nn.Parameter(torch.randn(4, 2)[:, 0])
    compiled = Backend("cpu").check(model, X, applied={"generated_kernel": 1})
    model[0].weight.add_(1)
    assert_close(compiled(X), model(X))


def test_so_is_a_write_to_the_state_dict_of_an_artifact(tmp_path):
    ascir.compile(export(Model(), X)).save(tmp_path / "model")
    loaded, other = ascir.load(tmp_path / "model"), Model()
    for name, weight in loaded.state_dict().items():
        weight.copy_(other.state_dict()[name])
    assert_close(loaded(X), other(X).detach())


@torch.no_grad()
def test_it_loads_again_only_for_a_weight_that_load_read(loads):
    model = Model()
    compiled = ascir.compile(export(model, X))
    for weight, count in ((model.calls, 1), (model.layer.weight, 1), (model.gain, 2)):
        weight.add_(1)
        for _ in range(2):
            assert_close(compiled(X), model(X))
        assert len(loads) == count


def test_weights_made_in_inference_mode_still_run():
    with torch.inference_mode():
        model = Model()
        assert_close(ascir.compile(export(model, X))(X), model(X))


def test_a_dropped_program_frees_its_weights_at_once(tmp_path):
    ascir.compile(export(Model(), X)).save(tmp_path / "model")
    loaded = ascir.load(tmp_path / "model")
    storage = weakref.ref(loaded.state_dict()["gain"].untyped_storage())
    gc.disable()
    try:
        del loaded
        assert storage() is None
    finally:
        gc.enable()


class Gated(torch.nn.Module):
    """Its projections are merged, and at this width their storages take a mark."""

    def __init__(self, width=96):
        super().__init__()
        self.gate, self.up = (torch.nn.Linear(width, width, bias=False) for _ in range(2))
        self.register_buffer("shift", torch.randn(width))

    def forward(self, x):
        return torch.nn.functional.silu(self.gate(x)) * self.up(x) + self.shift


ROWS = torch.randn(8, 96)


def gated(model=None, target="cpu", **options):
    model = (model or Gated()).requires_grad_(False)
    compiled = Backend(target).compile(export(model, ROWS), **options)
    assert compiled.report.applied["merge_projections"] == 1
    return model, compiled


def fused_step(model):
    model.gate.weight.grad = torch.nn.functional.pad(torch.ones(94, 96), (0, 0, 1, 1))
    torch.optim.Adam([model.gate.weight], lr=0.1, fused=True).step()


def swap_data(model):
    model.gate.weight.data, model.up.weight.data = model.up.weight.data, model.gate.weight.data


def flatten(model):
    vector = torch.nn.utils.parameters_to_vector(model.parameters())
    torch.nn.utils.vector_to_parameters(vector * 2, model.parameters())


WRITES = {
    "data": lambda model: model.gate.weight.data[5].zero_(),
    "fused optimiser": fused_step,
    "numpy": lambda model: model.up.weight.numpy()[40].fill(1),
    "swapped data": swap_data,
    "transposed data": lambda model: setattr(model.up.weight, "data", model.up.weight.data.t()),
    "one vector": flatten,
    "shared memory": lambda model: model.share_memory(),
    "moves": lambda model: model.half().float(),
    "assign": lambda model: model.load_state_dict(Gated().state_dict(), assign=True),
    "new buffer": lambda model: setattr(model, "shift", torch.randn(96)),
}


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
@pytest.mark.parametrize("write", WRITES)
@torch.no_grad()
def test_every_kind_of_write_is_followed_and_so_is_the_next(write, target):
    model, compiled = gated(target=target)
    for change in (WRITES[write], WRITES["data"], lambda model: model.shift.add_(1)):
        change(model)
        assert_close(compiled(ROWS), model(ROWS))


@pytest.mark.parametrize("write", WRITES)
@torch.no_grad()
def test_also_under_freeze(write):
    torch._dynamo.reset()
    model = Gated().requires_grad_(False)
    compiled = torch.compile(model, backend="ascir", options={"freeze": True})
    for change in (lambda model: None, WRITES[write], WRITES["data"]):
        change(model)
        assert_close(compiled(ROWS), model(ROWS))


@pytest.mark.parametrize("made", ["before", "after", "from numpy"])
def test_an_array_may_write_at_any_time(made):
    model, array = Gated().requires_grad_(False), None
    if made == "from numpy":
        model.gate.weight.data = torch.from_numpy(array := np.ones((96, 96), np.float32) / 96)
    array = model.gate.weight.numpy() if made == "before" else array
    _, compiled = gated(model)
    array = model.gate.weight.numpy() if array is None else array
    for row in (40, 50):
        compiled(ROWS)
        array[row] = 0
        assert not model.gate.weight[row].any()
        assert_close(compiled(ROWS), model(ROWS))


def test_one_program_does_not_hide_a_write_from_another():
    model, first = gated()
    _, second = gated(model)
    for program in (first, second, None):
        model.up.weight.data[7].add_(1)
        (program or gated(model)[1])(ROWS)
        assert_close([first(ROWS), second(ROWS)], [model(ROWS)] * 2)


def test_a_call_reads_no_large_weight_and_a_reader_causes_no_load(loads, monkeypatch):
    (model, compiled), hashed = gated(), []
    digest = write_watch.xxh3_128_intdigest
    monkeypatch.setattr(write_watch, "xxh3_128_intdigest", lambda x: hashed.append(1) or digest(x))
    compiled(ROWS), compiled(ROWS)
    assert not hashed
    model.gate.weight.data_ptr()
    compiled(ROWS), compiled(ROWS)
    assert (len(hashed), len(loads)) == (1, 1)


def test_weights_in_a_mapped_file_are_moved_out_so_that_no_call_reads_them(tmp_path):
    safetensors.torch.save_file(Gated().state_dict(), file := tmp_path / "model.safetensors")
    (model := Gated()).load_state_dict(safetensors.torch.load_file(file), assign=True)
    assert write_watch.is_slow_to_watch(model.gate.weight)
    _, compiled = gated(model)
    assert not write_watch.is_slow_to_watch(model.gate.weight)
    WRITES["data"](model)
    assert_close(compiled(ROWS), model(ROWS))


def test_on_a_device_merged_weights_are_views_and_other_work_is_repeated(monkeypatch, loads):
    for module in ("relocation", "loaded_module"):
        monkeypatch.setattr(f"ascir.runtime.{module}.can_be_watched", lambda weight: False)
    model, compiled = gated(target="ascend910b")
    WRITES["data"](model)
    assert_close(compiled(ROWS), model(ROWS))
    assert len(loads) == 1
    with pytest.warns(UserWarning, match="'gain' could not be seen"):
        compiled = ascir.compile(export(model := Model(), X))
    model.gain.data[2] = 5
    assert_close(compiled(X), model(X).detach())


def tie(model):
    model.up.weight = model.gate.weight
    return model


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (Gated, lambda m: m.half(), "was a torch.float32 .* and is now a torch.float16"),
        (Gated, lambda m: m.to("meta"), "is now .* on meta"),
        (Gated, lambda m: setattr(m.up.weight, "data", torch.ones(9, 96)), r"is now .*\[9, 96\]"),
        (Gated, lambda m: delattr(m, "shift"), "'shift' .* is now absent"),
        (Gated, lambda m: m.shift.untyped_storage().resize_(0), "'shift' has been freed"),
        (lambda: tie(Gated()), WRITES["assign"], "no longer tied"),
    ],
)
def test_a_change_that_the_code_cannot_follow_is_an_error(model, change, message):
    compiled = ascir.compile(export(model := model(), ROWS))
    kept, expected = copy.deepcopy(compiled), model(ROWS).detach()
    change(model)
    with pytest.raises(ascir.AscirError, match=message):
        compiled(ROWS)
    assert_close(kept(ROWS), expected)


def test_after_a_swap_of_some_weights_none_is_the_models():
    model, compiled = gated()
    compiled.load_state_dict({"shift": model.shift}, strict=False)
    expected = model(ROWS)
    model.load_state_dict(Gated().state_dict())
    assert_close(compiled(ROWS), expected)


def test_the_addresses_of_tables_follow_their_storage():
    tables = torch.nn.ModuleList(torch.nn.Embedding(20_000, 16) for _ in range(3))
    tables.forward = lambda ids: torch.cat([t(ids[:, n]) for n, t in enumerate(tables)], 1)
    ids = torch.randint(20_000, (8, 3))
    compiled = ascir.compile(export(tables, ids))
    assert compiled.report.applied["embedding_bags"] == 1
    tables.share_memory()[1].weight.data.add_(1)
    assert_close(compiled(ids), tables(ids).detach())
    assert not compiled._forwards[""]._loaded.sources


def test_a_kernel_that_reads_a_packed_weight_keeps_its_mark():
    model = torch.nn.Sequential(torch.nn.Embedding(256, 256), torch.nn.Tanh())
    model.append(torch.nn.Linear(256, 256))[2].weight = model[0].weight
    compiled = ascir.compile(export(model, ids := torch.arange(128)))
    assert compiled.report.applied["packed_linear"] == 1 and "address_of(" in compiled.source
    assert_close(compiled(ids), model(ids).detach())
    assert (
        compiled._forwards[""]._loaded.sources
        and compiled._forwards[""]._loaded.watch.is_unwritten()
    )


def test_a_write_that_another_thread_is_in_the_middle_of_is_seen_to_its_end(monkeypatch):
    (model, compiled), steps = gated(), threading.Barrier(2, timeout=60)

    def write():
        row = (ctypes.c_float * 96).from_address(model.gate.weight.data_ptr())
        steps.wait(), steps.wait()
        row[:] = [1] * 96

    (writer := threading.Thread(target=write)).start()
    monkeypatch.setattr(write_watch, "_SETTLING_SECONDS", 600)
    steps.wait(), compiled(ROWS), steps.wait(), writer.join()
    monkeypatch.setattr(write_watch, "_SETTLING_SECONDS", 0)
    for _ in range(3):
        assert_close(compiled(ROWS), model(ROWS))
    assert compiled._forwards[""]._loaded.watch.is_unwritten()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_model_is_followed_when_its_wrapper_is_gone(is_frozen):
    model = Gated().requires_grad_(False)
    program = export(torch.nn.Sequential(model), ROWS)
    gc.collect()
    if is_frozen:
        gc.freeze()
    try:
        compiled = ascir.compile(program)
    finally:
        gc.unfreeze()
    WRITES["assign"](model)
    assert_close(compiled(ROWS), model(ROWS))


def test_no_model_is_looked_for_when_the_program_comes_from_a_file(tmp_path, monkeypatch):
    model = Gated().requires_grad_(False)
    torch.export.save(export(model, ROWS), tmp_path / "model.pt2")
    for walk in ("get_objects", "get_referrers"):
        monkeypatch.delattr(gc, walk)
    assert_close(ascir.compile(tmp_path / "model.pt2")(ROWS), model(ROWS))


def test_entries_follow_each_of_their_models():
    gate, other = Gated().requires_grad_(False), torch.nn.Linear(96, 96).requires_grad_(False)
    program = ascir.compile({"gate": export(gate, ROWS), "other": export(other, ROWS)})
    WRITES["assign"](gate)
    assert_close(program["gate"](ROWS), gate(ROWS))


def test_a_shallow_copy_shares_the_weights_and_sees_writes_to_them():
    model, compiled = gated()
    own = copy.deepcopy(compiled)
    for holder in (copy.copy(own), model):
        holder.state_dict()["shift"].add_(1), holder.state_dict()["up.weight"].mul_(2)
    assert_close(own(ROWS), model(ROWS))
    assert own._weights.is_shared
