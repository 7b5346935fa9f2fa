"""Samples made hard for the kernel generator: inside a chain, strided, and on extreme values."""

import math
from dataclasses import replace

import torch
from samples import OPERATORS, pick, sample_of, samples_of, with_gaps
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

from ascir.ir.dtypes import DType

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_NUMBERS = _FLOATS | {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_PLAIN = _NUMBERS | {torch.bool}
_SINGLE = _PLAIN - {torch.float64}


def _each(names, dtypes):
    return {name.replace("F.", "nn.functional."): dtypes for name in names.split()}


# The dtypes in which each operator must reach a kernel, if the target's kernels have the dtype.
MOVING = {
    **_each(
        """clone select slice narrow permute transpose t T mT expand expand_as broadcast_to
        reshape reshape_as view view_as ravel flatten unflatten squeeze squeeze.multiple unsqueeze
        split split.list_args split_with_sizes chunk unbind cat stack where masked_fill""",
        _PLAIN,
    ),
    **_each("contiguous movedim repeat_interleave slice_scatter fill full_like zeros_like", set()),
    **_each("F.embedding", _FLOATS),
}
ELEMENTWISE = {
    **_each(
        """add sub rsub __radd__ __rsub__ neg square maximum minimum clamp F.relu
        eq ne lt le gt ge""",
        _NUMBERS,
    ),
    **_each(
        """mul __rmul__ div.no_rounding_mode reciprocal sqrt logical_and logical_or logical_xor
        logical_not""",
        _PLAIN,
    ),
    **_each("exp erf log sin cos rsqrt sigmoid tanh F.silu F.gelu F.softplus", _SINGLE),
    **_each("abs floor ceil F.leaky_relu F.hardtanh", _FLOATS),
    **_each("bitwise_and bitwise_or bitwise_xor bitwise_not", {torch.bool}),
    **_each("bool half bfloat16 float double char byte short int long to pow __rdiv__", set()),
}
REDUCING = {
    **_each("sum mean amax amin", _FLOATS),
    **_each("any", _PLAIN),
    **_each("softmax log_softmax F.layer_norm F.rms_norm", _FLOATS & _SINGLE),
    **_each("softmax.with_dtype log_softmax.with_dtype native_layer_norm F.softmin", set()),
}
GENERATED = {k: v for k, v in (REDUCING | ELEMENTWISE | MOVING).items() if k in OPERATORS}

_SCALARS = (
    *(0, 1, -1, 2, 3, 300, -129, 2**24 + 1, 2**31, 2**62 + 2**38 + 1, True, False),
    *(0.0, -0.0, 0.1, 2.0, 3.0, -2.5, 1e-40, 1e-50, 65520.0, 1e39, math.inf, -math.inf, math.nan),
)
_ROW_WISE = {
    "nn.functional.layer_norm": lambda width: ((width,),),
    "nn.functional.rms_norm": lambda width: ((width,),),
    "native_layer_norm": lambda width: ((width,), None, None, 1e-5),
}


def must_reach_a_kernel(name, dtype, target):
    support = target.kernels
    dtypes = support.moves if name in MOVING else support.computes
    is_taken = any(getattr(torch, d.torch_name, None) is dtype for d in DType if d in dtypes)
    function = "log" if name in ("log_softmax", "nn.functional.softplus") else name
    is_slow = function in support.slow_functions
    return dtype in GENERATED[name] and is_taken and not is_slow


def edges(dtype, huge=True):
    if dtype is torch.bool:
        return torch.tensor([False, True])
    if dtype.is_complex:
        return edges(dtype.to_real(), huge).to(dtype)
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        near = [low, low + 1, low // 2, high // 2 + 1, high - 1, high, 0, 1, 2, 7, max(low, -1)]
        return torch.tensor(near, dtype=dtype)
    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny / 2, info.tiny, 0.5, 1, 1 + info.eps, 2.5, math.inf]
    sizes += [20, 88.5, 104, info.max**0.5, info.max] * huge
    return torch.tensor([*sizes, *(-float(size) for size in sizes), math.nan], dtype=dtype)


def _extreme(x, name):
    if name == "nn.functional.embedding" and not x.is_floating_point():
        return x
    # A sum of huge numbers depends on its order, and one NaN a row would hide all the rest.
    is_reduced = name in REDUCING
    values = edges(x.dtype, huge=not is_reduced)
    share = 1 / max(1, *x.shape[-1:], 1) if is_reduced else 0.8
    picks = values[torch.randint(len(values), x.shape)]
    return torch.where(torch.rand(x.shape) < share, picks, x)


def _transposed(x):
    order = tuple(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


_LAYOUTS = {
    "dense": (lambda x: x, lambda x: x),
    "transposed": (_transposed, lambda x: x),
    "strided": (lambda x: torch.stack([torch.ones_like(x), x], -1), lambda x: x[..., 1]),
}
"""How an input is stored, and how the program then views it."""


def _copies(values):
    return [x.clone() if torch.is_tensor(x) else x for x in values]


def _chained(sample, name, layout):
    store, view = _LAYOUTS[layout]

    def function(tensors):
        # The copies make a chain in every dtype, and change no bit. A view is no launch.
        if name in MOVING:
            results = _copies(sample.function([view(x) for x in tensors]))
        else:
            results = sample.function(_copies(map(view, tensors)))
        return _copies(results)

    tensors = sample.calls[0]
    calls = ([store(x) for x in tensors], [with_gaps(store(_extreme(x, name))) for x in tensors])
    return replace(sample, label=f"{sample.label} {layout}", function=function, calls=calls)


def _further_samples(name, dtype, most, seed):
    """What the database leaves out: all pairs of edges, scalars, mixed dtypes and long rows."""
    op, values = OPERATORS[name], edges(dtype)
    if name in REDUCING:
        for width in (37, 2500)[:most]:
            x = torch.testing.make_tensor(9, width, dtype=dtype, device="cpu")
            yield sample_of(op, x, *_ROW_WISE.get(name, lambda width: (-1,))(width))
    elif name == "nn.functional.embedding":
        yield sample_of(op, values[:, None].repeat(1, 3), torch.arange(len(values)).flip(0))
    elif isinstance(op, BinaryUfuncInfo):
        yield sample_of(op, values[:, None], values)
        others = [*_SCALARS] * op.supports_rhs_python_scalar
        for other in sorted(_PLAIN - {dtype}, key=str):
            # A 0-d operand does not widen the result, and these become 0 in a narrower dtype.
            others += [edges(other), edges(other)[int(other.is_floating_point)]]
            others += [torch.tensor([2049]).to(other)]
        for other in pick(others, most, (name, dtype, seed)):
            yield sample_of(op, values[:, None], other)
    elif isinstance(op, UnaryUfuncInfo) and name != "fill":
        yield sample_of(op, values)


def chains_of(name, dtype, most, seed):
    found = samples_of(OPERATORS[name], dtype, most, seed)
    further = list(_further_samples(name, dtype, most, seed))
    layouts = list(_LAYOUTS)
    return [
        _chained(sample, name, layouts[(number + seed) % len(layouts)])
        for number, sample in enumerate(further + found)
    ]
