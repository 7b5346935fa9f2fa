"""The table of templates, and the pieces that several of them use."""

TEMPLATES = {}


def template(function):
    """The function is named after its rule. It writes to a `Builder`, and returns its result."""
    TEMPLATES[function.__name__] = function
    return function


def either(g, left, operator, right):
    return "({}) {} ({})".format(*g.pick((left, operator, right), (right, operator, left)))


def hidden(g, *ranks, width=None):
    shape, dtype = (*g.rows(*ranks), width or g.pick(8, 4, 16, 3, 32, 6, 70, 1)), g.floats()
    return g.tensor(shape, dtype), shape, dtype


def halves(g):
    return g.pick("f16", "bf16", "f16", "bf16", "f16", "f32")


def epsilon(g):
    return g.pick(1e-5, 1e-6, 0.1)


def optional(g, shape, dtype):
    return g.weight(shape, dtype) if g.pick(True, True, False) else None


def product(g, x, inner, outer, dtype, spelling):
    weight = g.weight((outer, inner) if "linear" in spelling else (inner, outer), dtype, "small")
    bias = g.weight((outer,), dtype) if "{b}" in spelling else None
    return g.let(spelling.format(x=x, w=weight, b=bias))


PRODUCTS = ("{x} @ {w}", "F.linear({x}, {w})", "F.linear({x}, {w}, {b})")
