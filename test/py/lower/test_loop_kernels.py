"""Kernels that are written with the builder, as Triton and as C."""

import pytest
import torch
from harness import assert_round_trips

from ascir.dialects.kernel import KernelBuilder, LaunchBuilder
from ascir.ir import DType, ModuleOp, TensorType, layouts
from ascir.ir.literals import to_text
from ascir.ir.terms import Placeholder
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module


def launching(define, operands, results, target):
    """Return IR that launches one kernel."""
    terms = list(map(Placeholder, operands))
    k = LaunchBuilder(results, (), in_chunks=not target.kernels.has_tiles)
    define(k, *terms)
    kernel = print_module(ModuleOp([k.finish(define.__name__)]))

    def names(chosen):
        return ", ".join(f"%x{terms.index(term)}" for term in chosen)

    strides = tuple(layouts.dense_strides(x.shape) for x in (*k.inputs, *results))
    outs = [f"%out{n}" for n in range(len(results))]
    given = ", ".join(map(str, results))
    return f"""
func.func @main({", ".join(f"%x{n}: {x}" for n, x in enumerate(operands))}) -> ({given}) {{
  {", ".join(outs)} = kernel.launch(@{define.__name__}, [{names(k.inputs)}],
    strides={to_text(strides)}, sizes={to_text(tuple(k.sizes))}, programs=3) : {given}
  func.return {", ".join(outs)} : {given}
}}
{kernel.removeprefix("builtin.module {").rstrip().removesuffix("}")}"""


def ragged(k, x):
    """Sum each row and each column of a matrix that is smaller than its tile."""
    source, rows, columns = k.input(x), k.output(), k.output()
    height, width = (k.bound(n, 8) for n in x.shape)
    for _ in k.parallel(1):
        tile = source.load(0, (8, 8), (x.shape[1], 1), (height, width))
        inside = (k.arange((8, 1)) < height) & (k.arange((1, 8)) < width)
        tile = k.where(inside, tile, 0.0)
        rows.store(tile.reduce("sum"), 0, (1, 0), (height, None))
        columns.store(tile.cumsum(0).reduce("max", 0), 0, bounds=(None, width))


def swaps(k, x):
    """Carry two tiles and two scalars that trade places, in a loop with a conditional."""
    source, first, second = k.input(x), k.output(), k.output()
    for _ in k.parallel(1):
        a, b = (k.variable(source.load(8 * n, (1, 8))) for n in range(2))
        i, j = k.variable(1), k.variable(2)
        for turn in k.range(5):
            with k.when(turn.ne(1)):
                for left, right in ((a, b), (i, j)):
                    old = left.get()
                    left.set(right)
                    right.set(old + right)
        first.store(a.gather(7 - k.arange((1, 8))))
        second.store(b * (i * 100 + j).to(DType.i32).to(DType.f32))


def resets(k, x):
    """Set two tiles to one that is read after their loop too, and keep a cast that does nothing."""
    source, first, second = k.input(x), k.output(), k.output()
    for _ in k.parallel(1):
        start = source.load(0, (1, 8))
        a, b = (k.variable(start * n) for n in (2, 3))
        before = a.to(DType.f32)
        for _ in k.range(2):
            b.set(a + b)
            a.set(start)
        first.store(a + before)
        second.store(b + start)


@pytest.mark.parametrize(
    ("define", "shape", "results", "reference"),
    [
        (ragged, (5, 3), (5, 3), lambda x: (x.sum(1), x.cumsum(0).amax(0))),
        (
            swaps,
            (2, 8),
            (8, 8),
            lambda x: ((2 * x[0] + 3 * x[1]).flip(0), (3 * x[0] + 5 * x[1]) * 813),
        ),
        (resets, (8,), (8, 8), lambda x: (3 * x, 7 * x)),
    ],
    ids=["ragged", "swaps", "resets"],
)
def test_bounds_conditionals_and_gathers(backend, define, shape, results, reference):
    operand, *types = (TensorType.of(x, DType.f32) for x in (shape, *zip(results)))
    text = launching(define, [operand], types, find_target(backend.target))
    assert_round_trips(parse_module(text))
    x = torch.randn(shape)
    backend.compare(backend.compile_ir(text, reference, x), reference, x)


def test_a_value_is_no_python_condition():
    with pytest.raises(TypeError, match="use `when` or `where`"):
        bool(KernelBuilder().program > 0)
