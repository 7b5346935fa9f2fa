"""A chain of views finds its base, and the address that it states is eager's."""

import math
import random

import pytest
import torch

from ascir.analysis.views import (
    COPIES,
    PERMUTE,
    RESHAPE,
    VIEWS,
    alias_chain,
    base_of,
    peek_base,
    users_below,
    view_chain,
    view_of,
)
from ascir.dialects.torch import build
from ascir.ir import Bounds, DType, TensorType, sizes
from ascir.ir.terms import Placeholder
from ascir.rewrite import current_graphs
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module

STATIC = Bounds({})
N = sizes.symbol("n")


def tensor(*shape, dtype=DType.f32):
    return Placeholder(TensorType.of(shape, dtype))


def random_view(pick, term, real):
    """Return one more view of a term, and the same view of a tensor."""
    axis = pick.randrange(real.ndim)
    start = pick.randrange(size := real.shape[axis])
    match pick.choice(["permute", "slice", "select", "expand", "reshape", "clone"]):
        case "permute":
            order = pick.sample(range(real.ndim), real.ndim)
            return build.permute(term, order), real.permute(order)
        case "slice":
            step = pick.choice([1, 2])
            index = torch.arange(start, size, step)
            return build.narrow(term, axis, start, len(index), step), real.index_select(axis, index)
        case "select" if real.ndim > 1:
            return build.select(term, axis, start), real.select(axis, start)
        case "expand":
            return build.expand(term, (2, *real.shape)), real.expand(2, *real.shape)
        case "reshape":
            shape = (*real.shape[:axis], math.prod(real.shape[axis:]))
            return build.reshape(term, shape), real.reshape(shape)
    return build.aten("clone", term, gives=term.type), real


def test_an_address_reads_what_the_views_give():
    proved = 0
    for seed in range(300):
        pick, base, memory = random.Random(seed), tensor(4, 5, 6), torch.arange(120)
        term, real = base, memory.view(4, 5, 6)
        for _ in range(4):
            term, real = random_view(pick, term, real)
        chain = view_chain(term, *VIEWS, *COPIES)
        assert chain.base is base
        assert all(view.is_in_bounds(STATIC) for view in chain.views)
        if address := chain.address(STATIC):
            proved += 1
            assert torch.equal(memory.as_strided(term.shape, address.scales, address.offset), real)
            again = view_chain(chain.apply(tensor(4, 5, 6, dtype=DType.i8)), *VIEWS)
            assert again.values[-1].type == TensorType.of(term.shape, DType.i8)
            assert again.address(STATIC).offset == address.offset
    assert proved > 200


def test_a_reshape_that_copies_has_no_address():
    flat = build.reshape(build.transpose(tensor(2, 3)), (6,))
    assert view_chain(flat, *VIEWS).address(STATIC) is None
    assert view_chain(flat, *VIEWS).address(STATIC, (1, 2)).scales == (1,)


@pytest.mark.parametrize(
    ("low", "high", "offset", "is_inside"),
    [(0, 7, 4 * N, True), (0, 8, 4 * N, False), (-1, 7, None, False)],
)
def test_a_symbolic_index_needs_its_bounds(low, high, offset, is_inside):
    chain = view_chain(build.select(tensor(8, 4), 0, N), *VIEWS)
    bounds = Bounds({"n": (low, high)})
    assert getattr(chain.address(bounds), "offset", None) == offset
    assert chain.views[0].is_in_bounds(bounds) == is_inside


def test_the_axes_pass_copies():
    first = build.contiguous(build.permute(tensor(2, 3, 4), (1, 2, 0)))
    assert view_chain(build.permute(first, (0, 2, 1)), PERMUTE, *COPIES).axes == (1, 0, 2)


def test_a_chain_stops_where_it_is_told():
    base = tensor(2, 3)
    cast = build.cast(base, DType.f16)
    transposed = build.transpose(cast)
    flat = build.reshape(transposed, (6,))
    assert view_chain(flat, *VIEWS, "aten._to_copy").values == [base, cast, transposed, flat]
    assert base_of(flat, RESHAPE) is transposed
    assert base_of(flat, *VIEWS, where=lambda x: x.rank == 1) is transposed
    assert view_chain(flat, *VIEWS, limit=1).base is transposed
    assert view_of(flat, PERMUTE) is None
    assert alias_chain(flat) == [flat, transposed, cast]


PROGRAM = """
!t = !torch.tensor<[2, 3], f32>
func.func @main(%x: !t) -> (!t, !torch.tensor<[6], f32>) {
  %y = torch.aten.neg(%x) : !t
  %flat = torch.aten.reshape(%x, [6]) : !torch.tensor<[6], f32>
  %again = torch.aten.reshape(%flat, [2, 3]) : !t
  %early = torch.aten.neg(%flat) : !torch.tensor<[6], f32>
  %written = torch.aten.add_.Tensor(WRITTEN, 1) : !t
  %late = torch.aten.relu(%again) : !t
  func.return %late, %early : !t, !torch.tensor<[6], f32>
}
"""


@pytest.mark.parametrize("written", ["%x", "%y"])
def test_a_chain_in_a_program(written):
    module = parse_module(PROGRAM.replace("WRITTEN", written))
    (graph,) = current_graphs(module, find_target("cpu"))
    ops = list(graph.block.ops)[1:]
    flat, again, early, write, late = map(graph.node, ops[:5])
    x, is_written = flat.operands[0], written == "%x"

    below = dict(users_below(x, lambda node: node.key == RESHAPE))
    assert (below[early], below[late], write in below) == ([flat], [flat, again], is_written)
    assert flat not in below

    graph.begin_match(ops[4])
    assert peek_base(again.result, RESHAPE) is (again.result if is_written else x)
    assert not graph.mentions
    assert base_of(again.result, RESHAPE) is (again.result if is_written else x)
    assert set(graph.mentions) == (set() if is_written else set(ops[:2]))
