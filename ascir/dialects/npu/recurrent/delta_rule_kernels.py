"""The kernels of the delta rule. Columns of a state are independent, so each carries a block."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ascir.dialects.kernel import LaunchBuilder, Strided, Value, Variable, Work
from ascir.dialects.kernel.builder import Operand
from ascir.dialects.kernel.composites import softplus
from ascir.dialects.npu.recurrent.base import STATE_ELEMENTS, blocks_in, constant, lanes_for
from ascir.ir import DType, TensorType, Term, sizes

F32 = DType.f32
CHUNK = 64
_DOUBLINGS = CHUNK.bit_length() - 2
_LEAST_DOT, _DEEPEST_IN_CHUNKS, _DEEPEST = 16, 256, 512


class Operands(NamedTuple):
    """The arguments of `npu.delta_rule` that follow its state."""

    query: Term
    key: Term
    value: Term
    decay: Term
    beta: Term | None
    rate: Term | None
    bias: Term | None
    resumes: bool
    scale: float
    eps: float | None
    most_beta: float | None


class _Widths:
    def __init__(self, given: Operands) -> None:
        self.batch, self.tokens, self.heads, _ = given.value.shape
        self.key, self.value = (constant(x.shape[3], "a depth") for x in (given.key, given.value))
        self.repeats = self.heads // given.key.shape[2]
        self.key_lanes = lanes_for(self.key, _DEEPEST, "a key's depth")
        self.key_bound = None if self.key == self.key_lanes else self.key
        # A decay for each channel takes a tile of its own beside the state.
        elements = STATE_ELEMENTS // 2 if given.decay.rank == 4 else STATE_ELEMENTS
        self.block = min(sizes.power_of_two_above(self.value), elements // self.key_lanes, CHUNK)
        self.blocks, self.chunks = blocks_in(self.value, self.block), blocks_in(self.tokens, CHUNK)

    def columns_from(self, column: Value) -> Value | None:
        return self.value - column if self.value % self.block else None


class _Inputs:
    """The operands' buffers, and the gates that the kernel applies."""

    def __init__(self, k: LaunchBuilder, given: Operands, w: _Widths) -> None:
        self.k, self.given, self.w = k, given, w
        self.query, self.key = k.strided(given.query, "query"), k.strided(given.key, "key")
        self.value, self.decay = k.strided(given.value, "value"), k.strided(given.decay, "decay")
        self.beta = given.beta and k.strided(given.beta, "beta")
        self.gate = [k.input(x) for x in (given.rate, given.bias) if x is not None]

    def log_decay(self, x: Value, head: Value) -> Value:
        if not self.gate:
            return x
        rate, bias = (y.load(head, (1, 1)).to(F32) for y in self.gate)
        return rate * softplus(x + bias, self.k.apply)

    def step_size(self, x: Value) -> Value:
        most = self.given.most_beta
        return x if most is None else most / (1.0 + self.k.apply("exp", -x))


class _Block(NamedTuple):
    row: Value
    head: Value
    column: Value
    state: Variable


def _blocks_of_state(k: LaunchBuilder, w: _Widths, resumes: bool) -> Iterator[_Block]:
    """Loop over the blocks, each of which is loaded before the body and stored after it."""
    state, tile = k.output("state"), (w.key_lanes, w.block)

    def blocks() -> Iterator[_Block]:
        for item in k.parallel(w.batch * w.heads * w.blocks):
            owner, column = item // w.blocks, item % w.blocks * w.block
            at = owner * (w.key * w.value) + column
            layout = (w.value, 1), (w.key_bound, w.columns_from(column))
            s = k.variable(
                state.load_padded(at, tile, *layout) if resumes else k.full(tile, 0.0), "s"
            )
            yield _Block(owner // w.heads, owner % w.heads, column, s)
            state.store(s, at, *layout)

    return blocks()


def token_by_token(k: LaunchBuilder, given: Operands) -> None:
    w = _Widths(given)
    inputs, blocks, out = (
        _Inputs(k, given, w),
        _blocks_of_state(k, w, given.resumes),
        k.output("out"),
    )
    k.work = Work(7 * w.batch * w.tokens * w.heads * w.key * w.value)

    def down(x: Strided, *indices: Operand) -> Value:
        return x.buffer.load_padded(
            x.offset(*indices), (w.key_lanes, 1), (1, 0), (w.key_bound, None)
        )

    def unit(x: Value) -> Value:
        return (
            x if given.eps is None else x * k.apply("rsqrt", (x * x).reduce("sum", 0) + given.eps)
        )

    def single(x: Strided, *indices: Operand) -> Value:
        return x.buffer.load(x.offset(*indices), (1, 1)).to(F32)

    for row, head, column, s in blocks:
        bounds = None, w.columns_from(column)
        for token in k.range(w.tokens):
            q, key = (
                unit(down(x, row, token, head // w.repeats)) for x in (inputs.query, inputs.key)
            )
            decay = (down if given.decay.rank == 4 else single)(inputs.decay, row, token, head)
            kept = s * k.apply("exp", inputs.log_decay(decay, head))
            at = inputs.value.offset(row, token, head) + column
            v = inputs.value.buffer.load(at, (1, w.block), bounds=bounds).to(F32)
            if inputs.beta:
                beta = inputs.step_size(single(inputs.beta, row, token, head))
                v = (v - (kept * key).reduce("sum", 0)) * beta
            s.set(kept + key * v)
            at = ((row * w.tokens + token) * w.heads + head) * w.value + column
            out.store(((s * q).reduce("sum", 0) * given.scale).to(out.dtype), at, bounds=bounds)


def fits_in_chunks(given: Operands) -> bool:
    w = _Widths(given)
    fits = w.key % _LEAST_DOT == 0 and w.key <= _DEEPEST_IN_CHUNKS and w.block >= _LEAST_DOT
    # The last chunk is filled up with zeros, whose length only an epsilon makes invertible.
    return fits and given.query.dtype is given.key.dtype and given.eps != 0


class _Chunk:
    """The tokens of one chunk of one head. A number for each token is a row."""

    def __init__(self, inputs: _Inputs, item: Value) -> None:
        k, w = self.k, self.w = inputs.k, inputs.w
        self.row, self.head = item // w.chunks // w.heads, item // w.chunks % w.heads
        self.key_head, self.first = self.head // w.repeats, item % w.chunks * CHUNK
        self.left = k.bound(k.index(w.tokens) - self.first, CHUNK)
        self.i, self.j = k.arange((CHUNK, 1)).to(F32), k.arange((1, CHUNK)).to(F32)
        self.eps = inputs.given.eps

    def each(self, x: Strided) -> Value:
        at = x.offset(self.row, self.first, self.head)
        return x.buffer.load_padded(at, (1, CHUNK), (0, x.strides[1]), (None, self.left))

    def columns(self, x: Strided, head: Value, start: Value, lanes: int, depth: int) -> Value:
        at, bound = (
            x.offset(self.row, self.first, head),
            depth - start if depth & (depth - 1) else None,
        )
        return x.buffer.load_padded(
            at + start, (CHUNK, lanes), (x.strides[1], 1), (self.left, bound)
        )

    def products(self, x: Strided, y: Strided) -> Value:
        """Multiply each pair of tokens. Products of halves are exact, so they need no cast."""
        k, lanes = self.k, self.w.key & -self.w.key

        def load(z: Strided, start: int) -> Value:
            at = z.offset(self.row, self.first, self.key_head) + start
            return z.buffer.load(at, (CHUNK, lanes), (z.strides[1], 1), (self.left, None))

        first, *rest = (load(x, n) @ load(y, n).transpose() for n in range(0, self.w.key, lanes))
        exists = (k.arange((CHUNK, 1)) < self.left) & (k.arange((1, CHUNK)) < self.left)
        return k.where(exists, sum(rest, first), 0.0)

    def inverse_lengths(self, squares: Value) -> Value:
        if self.eps is None:
            return self.k.full((1, CHUNK), 1.0)
        diagonal = self.k.where(self.i.eq(self.j), squares, 0.0).reduce("sum", 0)
        return self.k.apply("rsqrt", diagonal + self.eps)

    def running_sum(self, x: Value) -> Value:
        """Sum a triangle, since Huawei's compiler takes a cumsum one element at a time."""
        inside = self.k.where(self.k.arange((1, CHUNK)) < self.left, x, 0.0)
        return self.k.where(self.i <= self.j, inside.transpose(), 0.0).reduce("sum", 0)


def _within_chunks(k: LaunchBuilder, given: Operands, w: _Widths) -> None:
    """Do all that does not depend on the state, for every chunk at once.

    It gives each chunk's queries and keys with their decays, the scores between its tokens, the
    updates that it would make to a state of zeros, and its whole decay. With `beta` it also gives
    the keys through which the state lessens those updates. No tile in f32 is wider than a chunk,
    or they would overflow Ascend's unified buffer.
    """
    inputs = _Inputs(k, given, w)
    queries, keys, scores, updates, decays = (k.output() for _ in range(5))
    readers = k.output() if given.beta else None
    count, lanes = w.batch * w.heads * w.chunks, min(w.key_lanes, CHUNK)
    solving = w.key + w.value + 2 * _DOUBLINGS * CHUNK if given.beta else 0
    k.work = Work(
        count * CHUNK * (8 * w.key + 60 * CHUNK), 2 * count * CHUNK**2 * (w.key + solving)
    )

    for item in k.parallel(count):
        c = _Chunk(inputs, item)
        log_decay = c.running_sum(inputs.log_decay(c.each(inputs.decay), c.head))
        whole = k.where(c.j.eq(CHUNK - 1.0), log_decay, 0.0).reduce("sum")
        since_start, until_end = (k.apply("exp", x) for x in (log_decay, whole - log_decay))
        between = k.apply("exp", k.where(c.i >= c.j, log_decay.transpose() - log_decay, 0.0))
        decays.store(k.apply("exp", whole), item)

        key_products = c.products(inputs.key, inputs.key)
        by_key = c.inverse_lengths(key_products)
        by_query = c.inverse_lengths(c.products(inputs.query, inputs.query)) * given.scale
        score = c.products(inputs.query, inputs.key) * between * by_key * by_query.transpose()
        scores.store(k.where(c.i >= c.j, score, 0.0), item * CHUNK**2)

        mixing = None
        if inputs.beta:
            beta = inputs.step_size(c.each(inputs.beta))
            system = key_products * between * by_key * (by_key * beta).transpose()
            mixing = _inverse_with_ones(k, k.where(c.i > c.j, system, 0.0), c.i, c.j) * beta

        for column in k.range(0, w.key_lanes, lanes):
            at, strides = item * (CHUNK * w.key_lanes) + column, (w.key_lanes, 1)
            q = c.columns(inputs.query, c.key_head, column, lanes, w.key)
            queries.store(q * (by_query * since_start).transpose(), at, strides)
            key = c.columns(inputs.key, c.key_head, column, lanes, w.key)
            keys.store(key * (by_key * until_end).transpose(), at, strides)
            if readers is not None and mixing is not None:
                readers.store((mixing * (by_key * since_start)) @ key, at, strides)
        for column in k.range(0, w.value, w.block):
            v = c.columns(inputs.value, c.head, column, w.block, w.value)
            at = (item * w.blocks * w.block + column) * CHUNK
            updates.store(v if mixing is None else mixing @ v, at)


def _inverse_with_ones(k: LaunchBuilder, below: Value, i: Value, j: Value) -> Value:
    """Invert the identity plus a strictly lower triangle, in diagonal blocks that double."""

    def in_one_block(per_row: Operand) -> Value:
        return k.apply("floor", i * per_row).eq(k.apply("floor", j * per_row))

    inverse = k.variable(k.where(i.eq(j), 1.0, 0.0) - k.where(in_one_block(0.5), below, 0.0))
    per_row = k.variable(k.full((), 0.5))
    for _ in k.range(_DOUBLINGS):
        joining = k.where(in_one_block(per_row * 0.5), below, 0.0)
        inverse.set(inverse - inverse @ k.where(in_one_block(per_row), 0.0, joining) @ inverse)
        per_row.set(per_row * 0.5)
    return inverse


def chunk_by_chunk(k: LaunchBuilder, given: Operands) -> None:
    """Carry the state through the chunks. Its matmuls are in f32, as eager's are."""
    w = _Widths(given)
    count = w.batch * w.heads * w.chunks
    rows = (CHUNK, w.key_lanes)
    each = [
        rows,
        rows,
        (CHUNK, CHUNK),
        (w.blocks, CHUNK, w.block),
        (),
        *([rows] if given.beta else []),
    ]
    types = [TensorType.of((w.batch, w.heads, w.chunks, *shape), F32) for shape in each]
    prepared = k.launch_first(types, _within_chunks, given, w)
    queries, keys, scores, updates, decays, *readers = map(k.input, prepared)
    blocks, out = _blocks_of_state(k, w, given.resumes), k.output("out")
    products = (2 + len(readers)) * w.key + CHUNK
    k.work = Work(count * w.value * (2 * w.key + 3 * CHUNK), 2 * count * CHUNK * w.value * products)

    for row, head, column, s in blocks:
        for chunk in k.range(w.chunks):
            item = (row * w.heads + head) * w.chunks + chunk
            at = item * (CHUNK * w.key_lanes)
            new = updates.load((item * w.blocks * w.block + column) * CHUNK, (CHUNK, w.block))
            for reader in readers:
                new -= reader.load(at, rows) @ s
            y = queries.load(at, rows) @ s + scores.load(item * CHUNK**2, (CHUNK, CHUNK)) @ new
            s.set(s * decays.load(item, (1, 1)) + keys.load(at, rows).transpose() @ new)
            at = ((row * w.tokens + chunk * CHUNK) * w.heads + head) * w.value + column
            bounds = k.index(w.tokens) - chunk * CHUNK, w.columns_from(column)
            out.store(y.to(out.dtype), at, (w.heads * w.value, 1), bounds)
