"""Work grows with the program and no faster. It is counted in calls; benchmarks.scale times it."""

import cProfile
import gc
import itertools
import sys

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ascir
from ascir.compiler.driver import compile_module
from ascir.dialects.verify import verify
from ascir.import_fx import import_traced
from ascir.lower.kernels import grouping
from ascir.rewrite import commit, reuse
from ascir.rewrite.cleanup import CSE
from ascir.rewrite.context import Options, PassContext
from ascir.rewrite.graph import blocks_of
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.transforms.canonicalize import CanonicalizeOps
from ascir.transforms.fusions import merge_projections, small_matmuls
from benchmarks.scale import compile_all_the_way
from benchmarks.workloads import large

aten = torch.ops.aten
ASCEND = find_target("ascend910b")
TWINS = """
func.func @main(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[4], f32> {
  %a = torch.aten.relu(%x) : !torch.tensor<[4], f32>
  %b = torch.aten.relu(%x) : !torch.tensor<[4], f32>
  %c = torch.aten.add.Tensor(%a, %b) : !torch.tensor<[4], f32>
  func.return %c : !torch.tensor<[4], f32>
}
"""


def calls_by_function(shape, size):
    recording = large.Recording(shape, size, torch.float16)
    profile = cProfile.Profile(builtins=False)
    profile.runcall(compile_all_the_way, recording, ASCEND.name)
    # Generated methods of two dataclasses may have equal code.
    return {(entry.code, id(entry.code)): entry.callcount for entry in profile.getstats()}


@pytest.fixture(scope="module")
def warmed_up():
    """Loading the rules and schemas would count as work on the first program."""
    compile_module(parse_module(TWINS), ASCEND, Options())


@pytest.mark.usefixtures("warmed_up")
@pytest.mark.parametrize("shape", large.SIZES)
def test_no_function_is_called_quadratically_often(shape, monkeypatch, tmp_path):
    # With narrow windows, a small program behaves as a large one does.
    monkeypatch.setattr(small_matmuls, "_LOOK_BACK", 8)
    monkeypatch.setattr(merge_projections, "_LOOK_BACK", 8)
    monkeypatch.setattr(grouping, "_LOOK_BACK", 4)
    monkeypatch.setattr(grouping, "_MAX_DEPTH", 8)
    monkeypatch.setattr(commit, "_WIDE", 8)
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path))
    # Large enough that the search for repeated layers takes the same way at both sizes.
    least = {large.layers: 4 * 47, large.towers: 33, large.inputs_outputs: 96, large.symbols: 64}
    size = least.get(shape, 28)
    few, many = (calls_by_function(shape, n) for n in (size, 4 * size))
    # Four times the size is sixteen times the calls of a quadratic function.
    steep = {code: (few.get(code), n) for code, n in many.items() if n > 7 * few.get(code, 0) + 300}
    assert not steep
    assert sum(many.values()) < 6 * sum(few.values())


def test_a_chain_of_views_may_be_longer_than_the_stack_is_deep():
    def projections_under_views(call, ops):
        x = call.input(4, 16)
        first, y = (call(aten.mm.default, x, call.weight(16, 16)) for _ in range(2))
        for _ in range(ops // 2):
            y = call(aten.select.int, call(aten.expand.default, y, [2, 4, 16]), 0, 1)
        return [call(aten.add.Tensor, first, y)]

    recording = large.Recording(projections_under_views, 1100, torch.float32)
    artifact = compile_all_the_way(recording, "cpu")
    program = ascir.CompiledProgram(artifact, torch.device("cpu"), False, 0)
    assert program.report.applied["merge_projections"] == 1
    torch.testing.assert_close(program(recording.inputs), recording.expected)


def test_a_wide_operation_is_rewired_in_place():
    def transposes(call, count):
        x = call.input(4, count)
        columns = [
            call(aten.t.default, call(aten.narrow.default, x, 1, i, 1)) for i in range(count)
        ]
        return [call(aten.cat.default, columns[::-1]), *columns]

    recording = large.Recording(transposes, commit._WIDE + 1, torch.float32)
    module = import_traced(recording.traced).module
    CanonicalizeOps().run(PassContext(ASCEND, Options()), module)
    verify(module)
    assert module.is_structurally_equivalent(module.clone())
    artifact = compile_all_the_way(recording, "cpu")
    program = ascir.CompiledProgram(artifact, torch.device("cpu"), False, 0)
    torch.testing.assert_close(program(recording.inputs), recording.expected)


def test_an_analysis_is_reused_until_its_block_changes():
    module = parse_module(TWINS)
    ((block, bounds),) = blocks_of(module)
    with reuse.reusing_graphs():
        first = reuse.current_graph(block, bounds, ASCEND).storage
        assert reuse.current_graph(block, bounds, ASCEND).storage is first
        CSE().run(PassContext(ASCEND, Options()), module)
        second = reuse.current_graph(block, bounds, ASCEND).storage
        block.last_op.operands[0] = block.args[0]
        assert len({first, second, reuse.current_graph(block, bounds, ASCEND).storage}) == 3


def test_positions_keep_their_order_however_much_is_inserted_at_one_place():
    module = parse_module(TWINS)
    graph = next(reuse.current_graphs(module, ASCEND))
    root = graph.block.last_op
    for _ in range(500):
        commit._insert(graph, [graph.block.first_op.clone()], root)
    positions = [graph.positions[op] for op in graph.block.ops]
    assert all(a < b for a, b in itertools.pairwise(positions))


def test_the_collector_is_left_as_it_was():
    before = gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit()
    compile_module(parse_module(TWINS), ASCEND, Options())
    assert (gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit()) == before


def test_a_near_miss_at_a_wide_cat_is_short():
    def negated_part(call, count):
        parts = [call(aten.relu.default, call.input(2, 4)) for _ in range(count)]
        x, cos, sin = (call.input(2, 4 * count) for _ in range(3))
        turned = call(aten.mul.Tensor, call(aten.cat.default, parts, 1), sin)
        return [call(aten.add.Tensor, call(aten.mul.Tensor, x, cos), turned)]

    module = import_traced(large.Recording(negated_part, 5, torch.float16).traced).module
    reason = compile_module(module, ASCEND, Options()).report.nearest_miss("rope")
    assert reason.endswith("expected a list of 2, found a list of 5")


class Allocations(TorchDispatchMode):
    """The bytes of each storage that an operator gives and did not take."""

    def __init__(self):
        super().__init__()
        self.bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        def storages(tree):
            found = (x.untyped_storage() for x in tree_leaves(tree) if torch.is_tensor(x))
            return {storage.data_ptr(): storage.nbytes() for storage in found}

        result = operator(*args, **kwargs or {})
        taken = storages((args, kwargs))
        self.bytes += sum(size for place, size in storages(result).items() if place not in taken)
        return result


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
def test_compiling_copies_no_weight(target):
    layers = nn.Embedding(512, 256), nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU()
    model = nn.Sequential(*layers, nn.Linear(1024, 256), nn.Linear(256, 512, bias=False)).eval()
    model[-1].weight = model[0].weight
    tokens = torch.randint(512, (2, 8))
    program = torch.export.export(model, (tokens,))
    with Allocations() as allocated:
        compiled = ascir.compile(program, target, simulate=target != "cpu", disable="packed_linear")
    assert allocated.bytes == 0
    places = {name: weight.data_ptr() for name, weight in model.state_dict().items()}
    assert {name: weight.data_ptr() for name, weight in compiled.state_dict().items()} == places
    torch.testing.assert_close(compiled(tokens), model(tokens))
