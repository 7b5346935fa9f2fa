"""The gated delta rule of linear attention.

torch_npu's operators for it are not used, since neither keeps eager's accuracy. The one for a step
holds its state in bf16, and the one for a prompt may overflow unless every decay is above -1.
"""

from typing import Any

from ascir.dialects.kernel import LaunchBuilder, loop_kernel
from ascir.dialects.npu.recurrent import delta_rule_kernels as kernels
from ascir.dialects.npu.recurrent.base import RecurrentOp, check_floats, check_state
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, sizes

F32 = DType.f32


class DeltaRuleOp(RecurrentOp):
    """For each token and head: `S *= exp(decay)`, `S += outer(k, beta * (v - k @ S))`, `q @ S`.

    The operands are `[batch, tokens, heads, depth]`, and neighbouring heads of `value` may share a
    query and a key. `S` is a head of `state`, which `resumes` says to start from. `decay` and
    `beta` have a value for each head, or `decay` one for each channel of a key. Without `beta`, the
    update is `outer(k, v)`. With `eps`, queries and keys are first scaled to length 1, and `scale`
    then multiplies the queries.

    The gates may be left to it. With `rate`, the decay is `rate * softplus(decay + bias)`, where
    both have a value for each head. With `most_beta`, beta is `most_beta * sigmoid(beta)`.
    """

    SCHEMA = parse_schema(
        "npu::delta_rule(Tensor(a!) state, Tensor query, Tensor key, Tensor value, Tensor decay, "
        "Tensor? beta=None, Tensor? rate=None, Tensor? bias=None, *, bool resumes, float scale, "
        "float? eps=None, float? most_beta=None) -> (Tensor(a!), Tensor)"
    )

    @staticmethod
    def infer(state: TensorType, *arguments: Any) -> list[TensorType]:
        query, key, value, decay, beta, rate, bias, *_, most_beta = arguments
        check_floats(query, key, value, decay, beta, rate, bias)
        check(len(key.shape) == len(value.shape) == 4, "it takes [batch, tokens, heads, depth]")
        fits = query.shape == key.shape and key.shape[:2] == value.shape[:2]
        check(fits, "the query, the key and the value do not fit each other")
        (batch, _, heads, depth), each = value.shape, value.shape[:3]
        check(sizes.exact_quotient(heads, key.shape[2]), "the heads do not share keys evenly")
        check(decay.shape in (each, (*each, key.shape[3])), "the decay does not fit the heads")
        check(beta is None or beta.shape == each, "beta is not one value a head")
        check(beta is not None or most_beta is None, "there is no beta for 'most_beta'")
        has_gate = decay.shape == each and all(x and x.shape == (heads,) for x in (rate, bias))
        check(has_gate or not (rate or bias), "the rate and the bias are not one value a head")
        check_state(state, (batch, heads, key.shape[3], depth))
        return [state, TensorType.of(value.shape, value.dtype)]


@DeltaRuleOp.decomposition
def in_pytorch(state: Term, *arguments: Any) -> list[Term]:
    query, key, value, decay, beta, rate, bias, resumes, scale, eps, most_beta = arguments
    if rate is not None:
        shifted = build.aten("add.Tensor", build.cast(decay, F32), build.cast(bias, F32))
        decay = build.aten("mul.Tensor", build.aten("softplus", shifted), build.cast(rate, F32))
    if most_beta is not None:
        beta = build.aten("mul.Tensor", build.aten("sigmoid", build.cast(beta, F32)), most_beta)
    out, rest = (
        TensorType.of(value.shape, value.dtype),
        (query, key, value, decay, beta, scale, eps),
    )
    return DeltaRuleOp.by_operator(out, state, resumes, *rest)


@loop_kernel(DeltaRuleOp)
def delta_rule(k: LaunchBuilder, _: Term, *arguments: Any) -> None:
    given = kernels.Operands(*arguments)
    tokens = given.value.shape[1]
    is_short = isinstance(tokens, int) and tokens < kernels.CHUNK // 4
    # A CPU has no unit for matmuls, so chunks would only add work. Decays that differ by channel
    # do not factor out of a chunk's matmuls.
    if is_short or k.in_chunks or given.decay.rank == 4 or not kernels.fits_in_chunks(given):
        kernels.token_by_token(k, given)
    else:
        kernels.chunk_by_chunk(k, given)


@samples
def _step(dtype: DType) -> list[Call]:
    key, value, gate = (
        tensor(dtype, 2, 1, 2, 32),
        tensor(dtype, 2, 1, 4, 32),
        tensor(dtype, 2, 1, 4),
    )
    operands = tensor(F32, 2, 4, 32, 32), key, key, value, gate, gate
    return [DeltaRuleOp.plan(*operands, resumes=True, scale=32**-0.5, eps=1e-6)]
