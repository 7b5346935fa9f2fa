"""A short causal convolution of each channel, with the window of inputs that it keeps."""

from itertools import pairwise

from ascir.dialects.kernel import LaunchBuilder, Work, loop_kernel
from ascir.dialects.npu.recurrent.base import (
    RecurrentOp,
    blocks_in,
    check_floats,
    check_state,
    constant,
)
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, require, sizes

_LANES, _SPAN, _MOST_TAPS = 1024, 64, 8


class CausalConvOp(RecurrentOp):
    """Sums each token and those before it, times a row of `weight` each, and may apply SiLU.

    `x` is `[batch, tokens, channels]` and `weight` is `[taps, channels]`, with the newest token's
    row last. `state` has the last `taps` tokens. `resumes` says whether it has those before `x`.
    """

    SCHEMA = parse_schema(
        "npu::causal_conv(Tensor(a!) state, Tensor x, Tensor weight, Tensor? bias=None, *, "
        "bool resumes, bool silu=False) -> (Tensor(a!), Tensor)"
    )

    @staticmethod
    def infer(
        state: TensorType, x: TensorType, weight: TensorType, bias: TensorType | None, *_: bool
    ) -> list[TensorType]:
        check_floats(x, weight, bias)
        check(len(x.shape) == 3, "x is not [batch, tokens, channels]")
        check(weight.shape[1:] == x.shape[2:], "the weight is not [taps, channels]")
        check(bias is None or bias.shape == x.shape[2:], "the bias is not one value a channel")
        check_state(state, (x.shape[0], *weight.shape), x.dtype)
        return [state, TensorType.of(x.shape, x.dtype)]


@CausalConvOp.decomposition
def in_pytorch(
    state: Term, x: Term, weight: Term, bias: Term | None, resumes: bool, silu: bool
) -> list[Term]:
    out = TensorType.of(x.shape, x.dtype)
    return CausalConvOp.by_operator(out, state, resumes, x, weight, bias, silu)


@loop_kernel(CausalConvOp)
def causal_conv(
    k: LaunchBuilder, _: Term, x: Term, weight: Term, bias: Term | None, resumes: bool, silu: bool
) -> None:
    """Slide a window along a span of tokens, so that each is loaded once."""
    (batch, tokens), channels = x.shape[:2], constant(x.shape[2], "the number of channels")
    taps = constant(weight.shape[0], "the number of taps")
    require(taps <= _MOST_TAPS, f"it has more than {_MOST_TAPS} taps")
    source, weights = k.strided(x, "x"), k.input(weight, "weight")
    biases = None if bias is None else k.input(bias, "bias")
    state, out = k.output("state"), k.output("out")
    k.work = Work(batch * tokens * channels * (2 * taps + 10 * silu))
    # A state that is read must not be written by another span first.
    spans = 1 if resumes else sizes.apply("max", blocks_in(tokens, _SPAN), 1)
    lanes = min(sizes.power_of_two_above(channels), _LANES)
    tile, blocks = (1, lanes), blocks_in(channels, lanes)

    for item in k.parallel(batch * spans * blocks):
        column, span = item % blocks * lanes, item // blocks % spans
        row, bounds = (
            item // blocks // spans,
            (None, channels - column if channels % lanes else None),
        )
        first = span * _SPAN
        places = [(row * taps + tap) * channels + column for tap in range(taps)]
        window = [
            k.variable(
                state.load(at, tile, bounds=bounds).to(DType.f32) if resumes else k.full(tile, 0.0)
            )
            for at in places
        ]
        if not resumes:
            with k.when(span > 0):
                for back, earlier in enumerate(window, -taps):
                    at = source.offset(row, first + back) + column
                    earlier.set(source.buffer.load(at, tile, bounds=bounds).to(DType.f32))
        rows = [weights.load(column + n * channels, tile, bounds=bounds) for n in range(taps)]
        factors = [row_of_weight.to(DType.f32) for row_of_weight in rows]
        start = (
            biases.load(column, tile, bounds=bounds).to(DType.f32) if biases is not None else None
        )

        for token in k.range(
            first, tokens if resumes else k.apply("minimum", first + _SPAN, tokens)
        ):
            for older, newer in pairwise(window):
                older.set(newer)
            at = source.offset(row, token) + column
            window[-1].set(source.buffer.load(at, tile, bounds=bounds).to(DType.f32))
            terms = [seen * factor for seen, factor in zip(window, factors, strict=True)]
            y = sum(terms[1:], terms[0] if start is None else start + terms[0])
            y = y / (1.0 + k.apply("exp", -y)) if silu else y
            out.store(y.to(x.dtype), (row * tokens + token) * channels + column, bounds=bounds)
        with k.when(span.eq(spans - 1)):
            for seen, at in zip(window, places, strict=True):
                state.store(seen.to(x.dtype), at, bounds=bounds)


@samples
def _step(dtype: DType) -> list[Call]:
    operands = tensor(dtype, 2, 4, 96), tensor(dtype, 2, 1, 96), tensor(dtype, 4, 96)
    return [CausalConvOp.plan(*operands, resumes=True, silu=True)]
