"""Several entries over one state."""

import copy

import pytest
import safetensors.torch
import torch
from harness import assert_close

import ascir


class Memory(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x=None, scale=None):
        if x is not None:
            return self.total.add_(self.linear(x).sum(0)) + torch.tensor(1.0)
        return self.linear(self.total * 2) * scale + torch.tensor(2.0)


def entries_of(model):
    return {
        "write": torch.export.export(model, (torch.ones(2, 16),)),
        "read": torch.export.export(model, (), {"scale": torch.ones(16)}),
    }


@torch.no_grad()
def assert_follows(program, model, device="cpu"):
    for _ in range(3):
        x, scale = torch.randn(2, 16), torch.randn(16)
        assert_close(program["read"](scale=scale.to(device)), model(scale=scale))
        assert_close(program["write"](x.to(device)), model(x))


def test_one_entry_sees_what_another_wrote(backend):
    model = Memory()
    program = backend.compile(entries_of(copy.deepcopy(model)))
    assert list(program.entries) == ["write", "read"]
    assert_follows(program, model, backend.device)


def test_they_save_as_one_artifact_with_one_copy_of_the_weights(tmp_path):
    model = Memory()
    program = ascir.compile(entries_of(copy.deepcopy(model)))
    assert_follows(program, model)
    program.save(tmp_path / "both")
    (file,) = (tmp_path / "both").glob("*.safetensors")
    assert [x.shape for x in safetensors.torch.load_file(file).values()].count((16, 16)) == 1
    assert_follows(ascir.load(tmp_path / "both"), model)


def test_swapped_weights_reach_every_entry_and_a_copy_has_its_own_state():
    program, other = ascir.compile(entries_of(Memory())), Memory()
    program.load_state_dict(other.state_dict())
    assert_follows(copy.deepcopy(program), copy.deepcopy(other))
    assert_follows(program, other)


def test_mistakes_are_named():
    entries = entries_of(Memory())
    with pytest.raises(ascir.AscirError, match=r"has another 'linear\.weight'"):
        ascir.compile(entries | {"read": entries_of(Memory())["read"]})
    program = ascir.compile(entries)
    with pytest.raises(ascir.AscirError, match=r"no entry 'reed'.*read"):
        program["reed"]
    with pytest.raises(ascir.AscirError, match="several entries"):
        program(torch.ones(2, 16))
    with pytest.raises(ascir.AscirError, match="only a language model"):
        program.generate([[1]])


def test_state_that_only_starts_equal_is_not_taken_for_one(tmp_path):
    model = Memory()
    entries = entries_of(model) | {"read": entries_of(copy.deepcopy(model))["read"]}
    with pytest.raises(ascir.AscirError, match="write 'total', but each has its own"):
        ascir.compile(entries)
    for name, entry in entries.items():
        torch.export.save(entry, tmp_path / f"{name}.pt2")
    assert_follows(ascir.compile({name: tmp_path / f"{name}.pt2" for name in entries}), model)


@torch.no_grad()
def test_entries_of_two_equal_models_follow_neither():
    first, x = torch.nn.Linear(4, 4), torch.ones(4)
    models = {"first": first, "second": copy.deepcopy(first)}
    program = ascir.compile({name: torch.export.export(m, (x,)) for name, m in models.items()})
    first.weight.add_(1)
    assert_close(program["second"](x), models["second"](x))


@torch.no_grad()
def test_dynamo_does_not_trace_into_an_entry():
    model, x, graphs = Memory(), torch.randn(2, 16), []
    write = ascir.compile(entries_of(copy.deepcopy(model)))["write"]
    outer = torch.compile(lambda x: write(x).sin(), backend=lambda g, _: graphs.append(g) or g)
    assert_close(outer(x), model(x).sin())
    assert [node.target for g in graphs for node in g.graph.nodes if "call" in node.op] == ["sin"]
