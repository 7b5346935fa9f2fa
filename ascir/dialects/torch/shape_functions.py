"""This module has the shape functions of the ATen operations that passes read and write.

They serve the verifier and the plans of rules alike. A function returns None where it cannot
tell, and raises ShapeError only where the operands are wrong for every value of their symbols.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ascir.ir import Polynomial, Schema, Shape, Size, is_tensor, leaves, map_leaves, sizes
from ascir.ir.shapes import ShapeError, axis_in, broadcast, differ, shapes_differ, with_size

ShapeFunction = Callable[..., Shape | None]
SHAPE_FUNCTIONS: dict[str, ShapeFunction] = {}


def _shape_of(*names: str) -> Callable[[ShapeFunction], ShapeFunction]:
    """Register a function of the arguments in schema order, with a shape for each tensor."""

    def register(function: ShapeFunction) -> ShapeFunction:
        SHAPE_FUNCTIONS.update({f"aten.{name}": function for name in names})
        return function

    return register


@_shape_of("cat")
def _cat(parts: Sequence[Shape], dim: int) -> Shape | None:
    if not parts:
        raise ShapeError("there is nothing to concatenate")
    # For old programs' sake, cat skips an operand of shape [0].
    parts = [part for part in parts if part != (0,)] or [(0,)]
    if not parts[0]:
        raise ShapeError("a tensor of rank 0 cannot be concatenated")
    axis = axis_in(dim, len(parts[0]))
    if any(
        len(part) != len(parts[0])
        or shapes_differ(with_size(part, axis), with_size(parts[0], axis))
        for part in parts
    ):
        raise ShapeError(f"the operands differ on an axis other than {axis}")
    return with_size(parts[0], axis, sizes.total(part[axis] for part in parts))


@_shape_of("stack")
def _stack(parts: Sequence[Shape], dim: int) -> Shape | None:
    if not parts or any(shapes_differ(part, parts[0]) for part in parts):
        raise ShapeError("the operands do not have one shape")
    return _insert_axis(parts[0], dim, len(parts))


def _axis_of(shape: Shape, dim: Any) -> int:
    if not shape:
        raise ShapeError("a tensor of rank 0 has no axis")
    return axis_in(dim, len(shape))


@_shape_of("slice.Tensor")
def _slice(x: Shape, dim: int, start: Any, end: Any, step: Any) -> Shape | None:
    axis = _axis_of(x, dim)
    if isinstance(step, int) and step < 1:
        raise ShapeError("the step is not positive")
    if any(isinstance(size, Polynomial) for size in (x[axis], start, end, step)):
        return None
    length = x[axis]
    assert isinstance(length, int)
    return with_size(x, axis, len(range(length)[slice(start, end, step)]))


@_shape_of("select.int")
def _select(x: Shape, dim: int, index: Size) -> Shape:
    axis = _axis_of(x, dim)
    length = x[axis]
    if isinstance(length, int) and isinstance(index, int) and not -length <= index < length:
        raise ShapeError(f"index {index} is out of range for size {length}")
    return with_size(x, axis)


@_shape_of("permute")
def _permute(x: Shape, dims: Sequence[int]) -> Shape:
    axes = [axis_in(dim, len(x)) for dim in dims]
    if sorted(axes) != list(range(len(x))):
        raise ShapeError(f"{list(dims)} is not a permutation of {len(x)} axes")
    return tuple(x[axis] for axis in axes)


@_shape_of("transpose.int")
def _transpose(x: Shape, first: int, second: int) -> Shape:
    a, b = axis_in(first, len(x)), axis_in(second, len(x))
    return tuple(x[{a: b, b: a}.get(axis, axis)] for axis in range(len(x)))


@_shape_of("unsqueeze")
def _insert_axis(x: Shape, dim: int, size: int = 1) -> Shape:
    axis = axis_in(dim, len(x) + 1)
    return (*x[:axis], size, *x[axis:])


@_shape_of("reshape", "view", "_unsafe_view")
def _reshape(x: Shape, shape: Shape) -> Shape | None:
    if -1 in shape:
        axis = shape.index(-1)
        rest = sizes.exact_quotient(sizes.product(x), sizes.product(with_size(shape, axis)))
        return None if rest is None else with_size(shape, axis, rest)
    if differ(sizes.product(x), sizes.product(shape)):
        raise ShapeError(f"{list(x)} does not have the elements of {list(shape)}")
    return shape


@_shape_of("expand")
def _expand(x: Shape, size: Shape, implicit: bool) -> Shape:
    padded = (1,) * (len(size) - len(x)) + x
    result = tuple(old if new == -1 else new for old, new in zip(padded, size, strict=False))
    if len(x) > len(size) or any(
        a != 1 and differ(a, b) for a, b in zip(padded, result, strict=True)
    ):
        raise ShapeError(f"{list(x)} does not expand to {list(size)}")
    return result


@_shape_of("matmul", "bmm")
def _matmul(left: Shape, right: Shape) -> Shape | None:
    if not left or not right or differ(left[-1], right[-2:][0]):
        raise ShapeError(f"{list(left)} cannot be multiplied by {list(right)}")
    batch = broadcast(left[:-2], right[:-2])
    return None if batch is None else (*batch, *left[-2:-1], *right[1:][-1:])


@_shape_of("mm")
def _mm(left: Shape, right: Shape) -> Shape | None:
    if (len(left), len(right)) != (2, 2):
        raise ShapeError("the operands are not matrices")
    return _matmul(left, right)


@_shape_of("addmm")
def _addmm(bias: Shape, left: Shape, right: Shape, beta: Any, alpha: Any) -> Shape | None:
    return _mm(left, right)


@_shape_of("linear")
def _linear(x: Shape, weight: Shape, bias: Shape | None) -> Shape | None:
    return _matmul(x, weight[::-1])


@_shape_of("sum.dim_IntList", "mean.dim", "amax", "amin", "any.dim")
def _reduction(x: Shape, dim: Any, keepdim: bool, dtype: Any = None) -> Shape:
    dims = (dim,) if isinstance(dim, int) else dim or range(len(x))
    axes = {axis_in(d, len(x)) for d in dims}
    return tuple(1 if a in axes else s for a, s in enumerate(x) if keepdim or a not in axes)


@_shape_of("softmax.int", "_softmax", "_safe_softmax")
def _softmax(x: Shape, dim: int, _: Any) -> Shape:
    axis_in(dim, len(x))
    return x


@_shape_of("_to_copy", "to.dtype", "contiguous", "copy", "triu", "tril", "zeros_like", "full_like")
@_shape_of("full", "zeros", "ones")
def _first_argument(shape: Shape, *_: Any) -> Shape:
    return shape


@_shape_of("scaled_dot_product_attention")
def _attention(query: Shape, key: Shape, value: Shape, *options: Any) -> Shape | None:
    *_, enable_gqa = options
    if min(len(query), len(key), len(value)) < 2:
        raise ShapeError("query, key and value need two axes or more")
    if differ(query[-1], key[-1]) or differ(key[-2], value[-2]):
        raise ShapeError("the key does not fit the query and the value")
    if enable_gqa:
        return None
    batch = broadcast(query[:-2], key[:-2], value[:-2])
    return None if batch is None else (*batch, query[-2], value[-1])


def infer_shape(schema: Schema, arguments: Mapping[str, Any]) -> Shape | None:
    """Return the result's shape if it is known. A tensor is anything with a tensor `type`."""
    values = list(arguments.values())
    if "pointwise" in schema.tags and schema.namespace == "aten" and "out" not in arguments:
        return broadcast(*(x.type.shape for x in leaves(values) if is_tensor(x)))
    function = SHAPE_FUNCTIONS.get(schema.name)
    if function is None or any(hasattr(x, "type") and not is_tensor(x) for x in leaves(values)):
        return None
    for parameter, value in zip(schema.parameters, values, strict=True):
        wanted = parameter.type.startswith("Tensor") and schema.name != "aten.copy"
        if wanted and not all(x is None or is_tensor(x) for x in leaves(value)):
            raise ShapeError(f"argument '{parameter.name}' is not a tensor")
    return function(*map_leaves(lambda x: x.type.shape if is_tensor(x) else x, values))
