"""Patterns as a user writes them, with each way to name the replacement."""

from ascir.patterns import call, numbers, op, pattern, require, variables

(x,) = variables("x")
(cap,) = numbers("cap")


@pattern(x * op("aten.tanh", op("torch.aten.softplus", x)))
def mish(x):
    return call("aten.mish", x, like=x)


@pattern(x * op("aten.sigmoid", 1.7 * x))
def rough_gelu(x):
    return call("npu.gelu", x, kind="quick", dtype=x.dtype, like=x)


@pattern(op("aten.sin", x) * op("aten.cos", x), casts=True)
def sin_cos(x):
    return call("demo::sin_cos(Tensor x, float scale=1.) -> Tensor", x, like=x)


@pattern(cap * op("aten.tanh", x / cap))
def soft_cap(x, cap):
    require(cap != 1, "it is a plain tanh")
    return call("demo::soft_cap(Tensor x, float cap) -> Tensor", x, cap, like=x)
