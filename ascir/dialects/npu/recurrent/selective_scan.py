"""Mamba's selective scan, in which every element of the state decays at a rate of its own."""

from ascir.dialects.kernel import LaunchBuilder, Work, loop_kernel
from ascir.dialects.npu.recurrent.base import (
    STATE_ELEMENTS,
    RecurrentOp,
    blocks_in,
    check_floats,
    check_state,
    constant,
    lanes_for,
)
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, sizes

F32 = DType.f32
_MOST_CHANNELS = 128
"""The channels of one item of work. Tokens run in order, so only these fill the cores."""


class SelectiveScanOp(RecurrentOp):
    """For each token: `S = S * exp(dt * a) + outer(dt * x, b)`, and the output is `S @ c`.

    `x` and `dt` are `[batch, tokens, channels]`, `b` and `c` are `[batch, tokens, depth]`, and `a`
    is `[channels, depth]`. `S` is a row of `state`, which `resumes` says to start from.
    """

    SCHEMA = parse_schema(
        "npu::selective_scan(Tensor(a!) state, Tensor x, Tensor dt, Tensor a, Tensor b, Tensor c, "
        "*, bool resumes) -> (Tensor(a!), Tensor)"
    )

    @staticmethod
    def infer(*arguments: TensorType) -> list[TensorType]:
        state, x, dt, a, b, c, _ = arguments
        check_floats(x, dt, a, b, c)
        check(
            len(x.shape) == 3 and dt.shape == x.shape, "x and dt are not [batch, tokens, channels]"
        )
        check(len(a.shape) == 2 and a.shape[0] == x.shape[2], "a is not [channels, depth]")
        fits = b.shape == c.shape == (*x.shape[:2], a.shape[1])
        check(fits, "b and c are not [batch, tokens, depth]")
        check_state(state, (x.shape[0], *a.shape))
        return [state, TensorType.of(x.shape, F32)]


@SelectiveScanOp.decomposition
def in_pytorch(
    state: Term, x: Term, dt: Term, a: Term, b: Term, c: Term, resumes: bool
) -> list[Term]:
    return SelectiveScanOp.by_operator(TensorType.of(x.shape, F32), state, resumes, x, dt, a, b, c)


@loop_kernel(SelectiveScanOp)
def selective_scan(
    k: LaunchBuilder, _: Term, x: Term, dt: Term, a: Term, b: Term, c: Term, resumes: bool
) -> None:
    """Carry a block of channels through the tokens. They are the lanes of its state."""
    (batch, tokens), channels = x.shape[:2], constant(x.shape[2], "the number of channels")
    depth = constant(a.shape[1], "the state's depth")
    rows = lanes_for(depth, 256, "the state's depth")
    lanes = min(sizes.power_of_two_above(channels), _MOST_CHANNELS, STATE_ELEMENTS // 2 // rows)
    xs, dts, bs, cs = map(k.strided, (x, dt, b, c), ("x", "dt", "b", "c"))
    rates, state, out = k.input(a, "a"), k.output("state"), k.output("out")
    k.work, blocks = Work(14 * batch * tokens * channels * depth), blocks_in(channels, lanes)

    for item in k.parallel(batch * blocks):
        row, column = item // blocks, item % blocks * lanes
        left = channels - column if channels % lanes else None
        deep = None if depth == rows else depth
        place, stored = (row * channels + column) * depth, ((lanes, rows), (depth, 1), (left, deep))
        rate = rates.load_padded(column * depth, *stored).transpose()
        start = (
            state.load_padded(place, *stored).transpose() if resumes else k.full((rows, lanes), 0.0)
        )
        s = k.variable(start, "s")
        for token in k.range(tokens):
            given, step = (
                y.buffer.load(y.offset(row, token) + column, (1, lanes), bounds=(None, left)).to(
                    F32
                )
                for y in (xs, dts)
            )
            into, out_of = (
                y.buffer.load_padded(y.offset(row, token), (rows, 1), bounds=(deep, None))
                for y in (bs, cs)
            )
            s.set(s * k.apply("exp", step * rate) + into * (step * given))
            at = (row * tokens + token) * channels + column
            out.store((s * out_of).reduce("sum", 0), at, bounds=(None, left))
        state.store(s.transpose(), place, *stored[1:])


@samples
def _prompt(dtype: DType) -> list[Call]:
    x, b = tensor(dtype, 2, 5, 96), tensor(dtype, 2, 5, 16)
    state, a = tensor(F32, 2, 96, 16), tensor(F32, 96, 16)
    return [SelectiveScanOp.plan(state, x, x, a, b, b, resumes=False)]
