"""The gated delta rule as four kernels, which between them use all that a kernel of loops has.

Each function takes a `LaunchBuilder`, the widths, and a term for each operand.
"""

from typing import NamedTuple

from ascir.dialects.kernel import LaunchBuilder
from ascir.ir import DType, ModuleOp, TensorType, layouts
from ascir.ir.literals import to_text
from ascir.ir.terms import Placeholder
from ascir.text.printer import print_module

F32 = DType.f32


class Widths(NamedTuple):
    heads: int
    repeats: int
    """The value heads that share a key head."""
    key: int
    value: int
    block: int
    """The columns of the state that are on the chip together. A whole head overflows it."""
    chunk: int


PUBLISHED = Widths(heads=32, repeats=2, key=128, value=128, block=64, chunk=64)


def _sigmoid(k, x):
    return 1.0 / (1.0 + k.apply("exp", -x))


def _columns(w, part):
    """Return the head, and the first column of its state, that a part of the work has."""
    return part // (w.value // w.block), part % (w.value // w.block) * w.block


def step(k, w, state, *operands):
    """Take one token: L2 norms, gates, the update, and the gated norm of the result."""
    q, key, v, a, b, a_log, dt_bias, z, gamma = map(k.input, operands)
    cache, out, blocks = k.output(), k.output(), (w.value // w.block, w.block)

    def unit(vector, item):
        x = vector.load(item // w.repeats * w.key, (w.key, 1)).to(F32)
        return x * k.apply("rsqrt", (x * x).reduce("sum", 0) + 1e-6)

    for item in k.parallel(state.shape[0] * w.heads):
        head, qq, kk = item % w.heads, unit(q, item) * w.key**-0.5, unit(key, item)
        x = a.load(item, (1, 1)).to(F32) + dt_bias.load(head, (1, 1))
        softplus = k.where(x > 20.0, x, k.apply("log", 1.0 + k.apply("exp", x)))
        decay = k.apply("exp", -k.apply("exp", a_log.load(head, (1, 1))) * softplus)
        beta = _sigmoid(k, b.load(item, (1, 1)).to(F32))
        o = k.variable(k.full(blocks, 0.0))
        for j in k.range(blocks[0]):
            place = item * w.key * w.value + j * w.block
            s = cache.load(place, (w.key, w.block), (w.value, 1)) * decay
            given = v.load(item * w.value + j * w.block, (1, w.block)).to(F32)
            s += kk * ((given - (s * kk).reduce("sum", 0)) * beta)
            cache.store(s, place, (w.value, 1))
            is_own = k.arange((blocks[0], 1)).to(F32).eq(j.to(DType.i32).to(F32))
            o.set(k.where(is_own, (s * qq).reduce("sum", 0), o))
        gate = z.load(item * w.value, blocks).to(F32)
        scale = k.apply("rsqrt", (o * o).reduce("sum").reduce("sum", 0) / w.value + 1e-6)
        result = o * scale * gamma.load(0, blocks).to(F32) * gate * _sigmoid(k, gate)
        out.store(result.to(out.dtype), item * w.value)


def scan(k, w, state, *operands):
    """Loop over any number of tokens, and carry the state."""
    q, key, v, g, beta = map(k.input, operands)
    cache, out = k.output(), k.output()
    for part in k.parallel(w.heads * (w.value // w.block)):
        head, column = _columns(w, part)
        place = head * w.key * w.value + column
        s = k.variable(cache.load(place, (w.key, w.block), (w.value, 1)), "state")
        for token in k.range(operands[0].shape[0]):
            i = token * w.heads + head
            qq, kk = (x.load(i * w.key, (w.key, 1)).to(F32) for x in (q, key))
            s.set(s * k.apply("exp", g.load(i, (1, 1))))
            given = v.load(i * w.value + column, (1, w.block)).to(F32)
            s.set(s + kk * ((given - (s * kk).reduce("sum", 0)) * beta.load(i, (1, 1))))
            out.store((s * qq).reduce("sum", 0).to(out.dtype), i * w.value + column)
        cache.store(s, place, (w.value, 1))


def _decays(k, g):
    """Return exp(g[i] - g[j]) for a row g. It is clamped, since half of it is masked later."""
    return k.apply("exp", k.apply("minimum", g.transpose() - g, 0.0))


def prepare(k, w, *operands):
    """For each chunk, take the running sum, invert I + A by block doubling, and apply that."""
    key, v, g, beta = map(k.input, operands)
    ws, us, sums, size = k.output(), k.output(), k.output(), w.chunk
    i, j = k.arange((size, 1)).to(F32), k.arange((1, size)).to(F32)

    def in_one_block(scale):
        return k.apply("floor", i * scale).eq(k.apply("floor", j * scale))

    for chunk in k.parallel(w.heads * (operands[0].shape[1] // size)):
        row = chunk * size
        running, bb = g.load(row, (1, size)).cumsum(), beta.load(row, (1, size))
        sums.store(running, row)
        kk = key.load(row * w.key, (size, w.key))
        a = k.where(i > j, (kk @ kk.transpose()) * bb.transpose() * _decays(k, running), 0.0)
        inverse = k.variable(k.where(i.eq(j), 1.0, 0.0) - k.where(in_one_block(0.5), a, 0.0))
        scale = k.variable(k.full((), 0.5))
        for _ in k.range(size.bit_length() - 2):
            off = k.where(in_one_block(scale), 0.0, k.where(in_one_block(scale * 0.5), a, 0.0))
            inverse.set(inverse - inverse @ off @ inverse)
            scale.set(scale * 0.5)
        u = (inverse * bb).to(v.dtype) @ v.load(row * w.value, (size, w.value))
        us.store(u.to(us.dtype), row * w.value)
        weighted = (inverse * (bb * k.apply("exp", running))).to(key.dtype)
        ws.store((weighted @ kk).to(ws.dtype), row * w.key)


def carry(k, w, state, *operands):
    """Loop over any number of chunks, with five matmuls and a carried state."""
    q, key, ws, us, sums = map(k.input, operands)
    cache, out, size, half = k.output(), k.output(), w.chunk, q.dtype
    chunks = operands[0].shape[1] // size
    is_low = k.arange((size, 1)).to(F32) >= k.arange((1, size)).to(F32)
    for part in k.parallel(w.heads * (w.value // w.block)):
        head, column = _columns(w, part)
        place = head * w.key * w.value + column
        s = k.variable(cache.load(place, (w.key, w.block), (w.value, 1)), "state")
        for n in k.range(chunks):
            row = (head * chunks + n) * size
            qq, kk, ww = (x.load(row * w.key, (size, w.key)) for x in (q, key, ws))
            g, last = sums.load(row, (1, size)), sums.load(row + size - 1, (1, 1))
            u = us.load(row * w.value + column, (size, w.block), (w.value, 1))
            new = u.to(F32) - ww @ s.to(half)
            a = k.where(is_low, (qq @ kk.transpose()) * _decays(k, g), 0.0)
            o = (qq @ s.to(half)) * k.apply("exp", g.transpose()) + a.to(half) @ new.to(half)
            out.store(o.to(half), row * w.value + column, (w.value, 1))
            kept = (new * k.apply("exp", last - g.transpose())).to(half)
            s.set(s * k.apply("exp", last) + kk.transpose() @ kept)
        cache.store(s, place, (w.value, 1))


def signature(kernel, w, half, count):
    """Return the types of the operands and of the new results, for a batch, tokens or chunks."""

    def of(dtype, *shape):
        return TensorType.of(shape, dtype)

    state, h = of(F32, w.heads, w.key, w.value), w.heads
    if kernel is step:
        keys, values = of(half, count, h // w.repeats, w.key), of(half, count, h, w.value)
        gates = [of(half, count, h)] * 2 + [of(F32, h)] * 2
        return [
            of(F32, count, *state.shape),
            keys,
            keys,
            values,
            *gates,
            values,
            of(half, w.value),
        ], [values]
    rows = (count, h) if kernel is scan else (h, count * w.chunk)
    keys, values, gate = of(half, *rows, w.key), of(half, *rows, w.value), of(F32, *rows)
    if kernel is scan:
        return [state, keys, keys, values, gate, gate], [values]
    if kernel is prepare:
        return [keys, values, gate, gate], [keys, values, gate]
    return [state, keys, keys, keys, values, gate], [values]


def launching(define, operands, results, target, written=0):
    """Return IR that launches one kernel, which writes the first operands and gives the results."""
    terms = list(map(Placeholder, operands))
    types = [*operands[:written], *results]
    k = LaunchBuilder(types, terms[:written], in_chunks=not target.kernels.has_tiles)
    define(k, *terms)
    kernel = print_module(ModuleOp([k.finish(define.__name__)]))

    def names(chosen):
        return ", ".join(f"%x{terms.index(term)}" for term in chosen)

    strides = tuple(layouts.dense_strides(x.shape) for x in (*k.inputs, *types))
    outs = [f"%out{n}" for n in range(len(types))]
    given = ", ".join(map(str, results))
    launched = ", ".join(map(str, types))
    return f"""
func.func @main({", ".join(f"%x{n}: {x}" for n, x in enumerate(operands))}) -> ({given}) {{
  {", ".join(outs)} = kernel.launch(@{define.__name__}, [{names(k.inputs)}], into=[{names(k.into)}],
    strides={to_text(strides)}, sizes={to_text(tuple(k.sizes))}, programs=3) : {launched}
  func.return {", ".join(outs[written:])} : {given}
}}
{kernel.removeprefix("builtin.module {").rstrip().removesuffix("}")}"""


def program(kernel, w, half, count, target):
    def define(k, *terms):
        kernel(k, w, *terms)

    define.__name__ = kernel.__name__
    return launching(define, *signature(kernel, w, half, count), target, int(kernel is not prepare))
