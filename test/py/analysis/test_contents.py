"""Each claim about contents holds for the real values, and the useful ones are made."""

import collections
import math
import random

import pytest
import torch
from harness import export, run_passes

from ascir.analysis.content_rules import contents_of
from ascir.analysis.contents import Band
from ascir.dialects.torch import build
from ascir.frontend.fx_graph import torch_dtype
from ascir.ir import sizes
from ascir.ir.call import map_leaves
from ascir.ir.dtypes import DType
from ascir.ir.literals import Device
from ascir.ir.sizes import Bounds, Polynomial
from ascir.ir.terms import Placeholder, Term, ancestor_calls
from ascir.ir.types import TensorType
from ascir.rewrite.reuse import current_graphs
from ascir.targets.catalog import find_target

N, M = sizes.symbol("n"), sizes.symbol("m")
BOUNDS = Bounds({"n": (0, math.inf), "m": (0, 6)})
BOOL, I64, F32 = DType.bool, DType.i64, DType.f32
INTEGERS, FLOATS = (I64, I64, DType.i32, DType.i8, DType.u8), (F32, DType.f16, DType.bf16)


class Programs:
    """Random expressions of a given shape and dtype."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def number(self, dtype):
        if dtype.is_float:
            return self.pick([0.0, -0.0, 1.0, 0.3, -2.5, 0.999, 7e3, -math.inf, math.nan])
        return self.pick([True, False] if dtype is BOOL else [0, 0, 1, 1, 2, 3, 100])

    def shape(self):
        rows, columns = (self.pick([1, 2, 4, 5, N, N, M, N + M, N + 1]) for _ in range(2))
        return self.pick([(rows, columns), (rows, rows), (2, rows, columns)])

    def term(self, shape, dtype, depth):
        kind = TensorType.of(shape, dtype)

        def call(name, *args):
            return build.aten(name, *args, gives=kind)

        def part(dtype=dtype, shape=shape):
            return self.term(shape, dtype, depth - 1)

        if depth <= 0:
            return self.leaf(kind)
        choices = [
            lambda: call("where.self", part(BOOL), part(), part()),
            lambda: build.cast(part(self.pick([BOOL, *INTEGERS])), dtype),
            lambda: self.view(shape, part),
            lambda: self.leaf(kind),
        ]
        if len(shape) >= 2:
            choices += [lambda: call(self.pick(["tril", "triu"]), part(), self.pick([0, 1, -1, M]))]
        compare = self.pick(["le", "le", "ge", "ge", "lt", "gt", "eq", "ne"])
        other = self.pick([I64, I64, I64, *INTEGERS, F32])
        if dtype is BOOL:
            choices += [
                lambda: call("logical_not", part()),
                lambda: call(f"{compare}.Scalar", part(other), self.number(other)),
                lambda: call(f"{compare}.Scalar", part(other), self.pick([N, 300, 0.5, -1])),
                *[lambda: call(self.pick(["logical_and", "__or__.Tensor"]), part(), part())] * 2,
                *[lambda: call(f"{compare}.Tensor", part(other), part(self.pick([other, I64])))]
                * 4,
            ]
        elif dtype.is_integer:
            arithmetic = self.pick(["add", "sub", "mul"])
            choices += [
                lambda: call(f"{arithmetic}.Tensor", part(), part()),
                lambda: call(f"{arithmetic}.Tensor", part(), self.pick([self.number(dtype), M])),
                lambda: call("neg", part()),
                lambda: build.cast(self.counting(shape, depth), dtype),
                lambda: call("remainder.Scalar", part(), self.pick([3, 100, -2])),
                lambda: call("clamp", part(), self.pick([None, 1, 5]), self.pick([3, 50])),
            ]
        else:
            choices += [
                lambda: call(self.pick(["cos", "sin", "neg"]), part()),
                lambda: call("mul.Tensor", part(), self.pick([self.number(dtype), part()])),
                lambda: build.cast(part(self.pick(FLOATS)), dtype),
                *[lambda: build.cast(self.counting(shape, depth), dtype)] * 2,
            ]
        return self.pick(choices)()

    def counting(self, shape, depth):
        """Whole numbers in floats, which may grow past those that are exact."""
        kind = TensorType.of(shape, dtype := self.pick([F32, F32, F32, DType.bf16]))
        each = build.full(shape, self.pick([1.0, 1.0, -3.0, 0.5, 4194305.0]), dtype)
        totals = build.aten("cumsum", each, self.pick([0, -1]), gives=kind)
        other = self.pick([each, 1, 2.0, 0.5, 16777215, self.term(shape, dtype, depth - 1)])
        return build.aten(f"{self.pick(['add', 'sub', 'mul'])}.Tensor", totals, other, gives=kind)

    def leaf(self, kind):
        shape, dtype = kind.shape, kind.dtype
        if dtype.is_integer and shape and self.pick([True, True, True, False]):
            axis, start = self.pick(range(len(shape))), self.pick([0, 0, 0, 2, M, 125])
            step, line = self.pick([1, 1, 1, 2, -1]), TensorType.of(shape[axis : axis + 1], I64)
            ends = (start, start + step * shape[axis], step)
            counted = build.aten("arange.start_step", *ends, device=Device(), gives=line)
            along = tuple(size if a == axis else 1 for a, size in enumerate(shape))
            return build.expand(build.reshape(build.cast(counted, dtype), along), shape)
        constants = [build.full(shape, self.number(dtype), dtype)] * 5
        return self.pick([*constants, Placeholder(kind)])

    def view(self, shape, part):
        if not shape:
            return build.select(part(shape=(3,)), 0, self.pick([0, 2, -1]))
        first, *rest = shape
        choices = [
            lambda: build.narrow(
                part(shape=(2 * first + 1, *rest)), 0, 1, first, self.pick([1, 2])
            ),
            lambda: build.select(part(shape=(first, 3, *rest)), 1, self.pick([0, 2, -1])),
            lambda: build.permute(part(shape=shape[::-1]), range(len(shape))[::-1]),
            lambda: build.reshape(part(shape=(sizes.product(shape),)), shape),
            lambda: build.reshape(part(shape=shape[::-1]), shape),
            lambda: build.expand(part(shape=(1, *rest)), shape),
            lambda: build.narrow(build.cat([part(shape=(1, *rest)), part()], 0), 0, 0, first),
        ]
        return self.pick(choices)()


def evaluate(term, symbols):
    """The real value of each call's result."""
    values = {}

    def real(x):
        if isinstance(x, Placeholder) and x not in values:
            values[x] = (torch.randn(map_leaves(real, x.shape)) * 50).to(real(x.dtype))
        if isinstance(x, Polynomial):
            return sizes.substitute(x, symbols.get)
        if isinstance(x, DType):
            return torch_dtype(x)
        return values[x] if isinstance(x, Term) else "cpu" if isinstance(x, Device) else x

    for call in ancestor_calls([term]):
        operator = getattr(torch.ops.aten, call.schema.operator)
        given = {p: map_leaves(real, call.arguments[p.name]) for p in call.schema.parameters}
        values[call.result] = getattr(operator, call.schema.overload or "default")(
            *(x for p, x in given.items() if not p.keyword_only),
            **{p.name: x for p, x in given.items() if p.keyword_only and x is not p.default},
        )
        assert values[call.result].shape == map_leaves(real, call.result.shape)
    return values, real


def check_claims(contents, value, real):
    """Yields the name of each claim that was made."""
    if contents.each_row_has_a_true:
        assert value.any(-1).all()
        yield "row"
    if not value.numel():
        return
    grid = torch.meshgrid(*map(torch.arange, value.shape), indexing="ij") if value.dim() else ()

    def at_each_index(function):
        terms = (real(scale) * index for scale, index in zip(function.scales, grid, strict=True))
        return sum(terms, torch.tensor(real(function.offset)))

    numbers = value[value == value].flatten().tolist()
    assert all(contents.range[0] <= number <= contents.range[1] for number in numbers)
    if contents.constant is not None:
        assert set(map(repr, value.flatten().tolist())) == {repr(contents.constant)}
        yield "all true" if contents.is_all_true else "constant"
    elif contents.affine:
        assert torch.equal(value.long(), at_each_index(contents.affine))
        yield "affine"
    elif pieces := contents.pieces:
        inside = torch.stack([at_each_index(c) >= 0 for c in pieces.constraints]).all(0)
        expected = [pieces.inside if flag else pieces.outside for flag in inside.flatten()]
        assert repr(value.flatten().tolist()) == repr(expected)
        yield "pieces"
    if contents.whole and contents.constant is None:
        assert torch.equal(value.double(), at_each_index(contents.whole).double())
        yield "whole"
    if band := contents.band:
        before, after = (math.inf if reach is None else real(reach) for reach in band)
        assert torch.equal(value, (-before <= grid[-1] - grid[-2]) & (grid[-1] - grid[-2] <= after))
        yield "band" if band != (None, None) else "full band"
    if contents.is_causal:
        assert torch.equal(value, torch.ones_like(value).tril())
        yield "causal"


def test_every_claim_holds_for_the_real_values():
    made = collections.Counter()
    for seed in range(1500):
        programs = Programs(seed)
        dtype = programs.pick([BOOL] * 8 + [*INTEGERS, *FLOATS])
        term = programs.term(programs.shape(), dtype, programs.pick([1, 2, 2, 3]))
        for n, m in ((0, 2), (1, 1), (3, 0), (5, 6), (programs.pick([2, 9, 20]), 3)):
            values, real = evaluate(term, {"n": n, "m": m})
            for part, value in values.items():
                made.update(check_claims(contents_of(part, BOUNDS), value, real))
    claims = ("constant", "affine", "pieces", "all true", "band", "causal", "row", "whole")
    assert min(made[claim] for claim in claims) > 100, made


def returned(function, x, dynamic=None):
    module, _ = run_passes(export(function, x, dynamic=dynamic), "canonicalize")
    graph = next(current_graphs(module, find_target("cpu")))
    return graph.value(graph.block.last_op.operands[0]).contents


def grid(x):
    positions = torch.arange(x.shape[0])
    return positions[:, None], positions[None, :]


def ones(x):
    return torch.ones(x.shape[0], x.shape[0], dtype=torch.bool)


def written(x):
    mask = ones(x).tril()
    mask[0] = False
    return mask


@pytest.mark.parametrize(
    ("function", "band", "has_rows"),
    [
        (lambda x: ones(x).tril(), Band(None, 0), True),
        (lambda x: ~ones(x).triu(1), Band(None, 0), True),
        (lambda x: torch.ge(*grid(x))[None, None].expand(2, 1, -1, -1), Band(None, 0), True),
        (lambda x: ones(x).float().masked_fill(torch.lt(*grid(x)), 0) == 1, Band(None, 0), True),
        (lambda x: torch.ge(*grid(x)) & (grid(x)[1] > grid(x)[0] - 64), Band(63, 0), True),
        (lambda x: torch.eq(*grid(x)), Band(0, 0), True),
        (lambda x: ones(x).tril(-1), Band(None, -1), False),
        (lambda x: ones(x).tril().t(), Band(0, None), True),
        (lambda x: grid(x)[0].expand_as(ones(x)) >= 0, Band(None, None), True),
        (lambda x: torch.ge(*(index.to(torch.int8) for index in grid(x))), None, False),
        (lambda x: ones(x).tril() & (x > 0), None, False),
        (written, None, False),
    ],
)
def test_masks_at_a_symbolic_length(function, band, has_rows):
    found = returned(function, torch.ones(8), ({0: torch.export.Dim("length")},))
    assert (found.band, found.each_row_has_a_true) == (band, has_rows)
    assert (found.is_causal, found.is_all_true) == (band == (None, 0), band == (None, None))


def test_it_builds_no_tensor_and_takes_no_stack():
    rows = build.reshape(build.arange(1 << 30, I64), (1 << 30, 1))
    for _ in range(5000):
        rows = build.aten("add.Tensor", rows, 1)
    mask = build.aten("ge.Tensor", rows, build.arange(1 << 30, I64), gives=BOOL)
    assert contents_of(mask, BOUNDS).band == Band(None, 5000)
    assert contents_of(rows, BOUNDS).range == (5000, 5000 + (1 << 30) - 1)


@pytest.mark.parametrize(("dtype", "is_proved"), [(torch.float32, True), (torch.bfloat16, False)])
def test_positions_that_are_counted_in_floats(dtype, is_proved):
    def mask(x):
        kept = torch.ones(x.shape[0], dtype=dtype)
        positions = (kept.cumsum(0) * kept - 1).long()
        return positions[None, :] <= positions[:, None]

    assert returned(mask, torch.ones(300)).is_causal == is_proved
