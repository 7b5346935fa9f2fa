"""A softmax subtracts each row's maximum itself, so a model need not do that before it."""

from ascir.patterns import Node, Stage, Term, Value, either, op, pattern, require, variables

x, dim, axis, wide = variables("x dim axis wide")
maximum = either(op("aten.max.dim", x, dim, True), op("aten.amax", x, (dim,), True))
shifted = op("aten.sub.Tensor", x, maximum)


@pattern(op(("aten.softmax.int", "aten._softmax"), shifted, axis, wide), stage=Stage.RECOGNISE - 1)
def shifted_softmax(root: Node, x: Value, dim: int, axis: int) -> Term | None:
    """Drop the subtraction of the maximum before a softmax."""
    if not (x.rank and x.dtype.is_float):
        return None
    require(dim % x.rank == axis, "the maximum is over another axis")
    require(root.bounds.at_most(1, x.shape[axis]), "the axis may be empty, where eager raises")
    is_exact = root.result.dtype is x.dtype or root.result.dtype.size > x.dtype.size
    require(is_exact, "the softmax narrows its input, which rounds less once it is shifted")
    return root.changed(self=x).result
