"""Kernels that are written with the builder, as Triton and as C."""

import delta_rule
import pytest
import torch
import torch.nn.functional as F
from harness import assert_round_trips

from ascir.dialects.kernel import KernelBuilder
from ascir.ir import DType, TensorType, sizes
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module

W = delta_rule.Widths(heads=2, repeats=2, key=16, value=32, block=16, chunk=16)
N = sizes.symbol("n")


def compiled(backend, kernel, args):
    text = delta_rule.program(kernel, W, DType.f16, N, find_target(backend.target))
    assert_round_trips(parse_module(text))
    count = 3 if kernel is delta_rule.prepare else 1
    return backend.compile_ir(text, lambda *x: tuple(x[1] + n for n in range(count)), *args)


def token_loop(state, q, k, v, g, beta):
    """Return the results and the last state in f64, for operands of [tokens, heads, ...]."""
    state, results = state.double(), []
    for qq, kk, vv, gg, bb in zip(*(x.double() for x in (q, k, v, g, beta)), strict=True):
        state = state * gg.exp()[..., None, None]
        delta = (vv - (state * kk[..., None]).sum(-2)) * bb[..., None]
        state = state + kk[..., None] * delta[..., None, :]
        results.append((state * qq[..., None]).sum(-2))
    return torch.stack(results), state


def sequence(tokens):
    q, k = (F.normalize(torch.randn(tokens, W.heads, W.key), dim=-1).half() for _ in range(2))
    v, gates = torch.randn(tokens, W.heads, W.value).half(), torch.rand(2, tokens, W.heads)
    return torch.randn(W.heads, W.key, W.value), q, k, v, -0.2 * gates[0], gates[1]


def assert_near(actual, expected, tolerance):
    assert (actual.cpu().double() - expected).norm() < tolerance * expected.norm()


def test_a_step(backend):
    q, k = torch.randn(2, 3, W.heads // W.repeats, W.key).half()
    v, z = torch.randn(2, 3, W.heads, W.value).half()
    (a, b), (a_log, dt_bias) = torch.randn(2, 3, W.heads).half(), torch.randn(2, W.heads)
    state, gamma = torch.randn(3, W.heads, W.key, W.value), torch.randn(W.value).half()
    units = [F.normalize(x.double(), dim=-1).repeat_interleave(W.repeats, 1) for x in (q, k)]
    g, beta = -a_log.exp() * F.softplus(a.double() + dt_bias), b.double().sigmoid()
    o, last = token_loop(state, *(x[None] for x in (units[0] / W.key**0.5, units[1], v, g, beta)))
    expected = F.rms_norm(o[0], (W.value,), gamma.double(), 1e-6) * F.silu(z.double())
    args = backend.place([x.clone() for x in (state, q, k, v, a, b, a_log, dt_bias, z, gamma)])
    (out,) = compiled(backend, delta_rule.step, args)(*args)
    assert_near(out, expected, 5e-4)
    assert_near(args[0], last, 1e-6)


@pytest.mark.parametrize("tokens", [2, 7])
def test_a_loop_over_tokens(backend, tokens):
    args = backend.place(given := sequence(tokens))
    (out,), (expected, last) = compiled(backend, delta_rule.scan, args)(*args), token_loop(*given)
    assert_near(out, expected, 5e-4)
    assert_near(args[0], last, 1e-6)


def test_a_loop_over_chunks(backend):
    state, *given = sequence(3 * W.chunk)
    expected, last = token_loop(state, *given)
    state, q, k, *rest = backend.place([state, *(x.transpose(0, 1).contiguous() for x in given)])
    args = state, q, k, *compiled(backend, delta_rule.prepare, (k, *rest))(k, *rest)
    (out,) = compiled(backend, delta_rule.carry, args)(*args)
    assert_near(out.transpose(0, 1), expected, 1e-3)
    assert_near(state, last, 1e-3)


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
    text = delta_rule.launching(define, [operand], types, find_target(backend.target))
    x = torch.randn(shape)
    backend.compare(backend.compile_ir(text, reference, x), reference, x)


def test_a_value_is_no_python_condition():
    with pytest.raises(TypeError, match="use `when` or `where`"):
        bool(KernelBuilder().program > 0)
