"""A pattern with a bug."""

from ascir.patterns import op, pattern, variables

(x,) = variables("x")


@pattern(op("aten.tan", x))
def faulty(x):
    return x.shape[5]
