"""Patterns as a user writes them, with each way to name the replacement."""

from ascir.patterns import call, op, pattern, variables

(x,) = variables("x")


@pattern(x * op("aten.tanh", op("aten.softplus", x)))
def mish(x):
    return call("aten.mish", x, like=x)


@pattern(x * op("aten.sigmoid", 1.7 * x))
def rough_gelu(x):
    return call("npu.gelu", x, kind="quick", dtype=x.dtype, like=x)


@pattern(op("aten.sin", x) * op("aten.cos", x), casts=True)
def sin_cos(x):
    return call("demo::sin_cos(Tensor x, float scale=1.) -> Tensor", x, like=x)
