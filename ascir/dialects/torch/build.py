"""This module builds planned ATen calls for replacements, such as `build.cast(x, dtype)`.

The calls are in canonical form. A call that would change nothing is left out.
"""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.torch import collectives
from ascir.dialects.torch.collectives import GROUP_ATTRIBUTE
from ascir.dialects.torch.ops import SCHEMA_ATTRIBUTE, overload_class
from ascir.dialects.torch.schemas import VendorOperator
from ascir.dialects.torch.shape_functions import infer_shape
from ascir.ir import Device, Refusal, Shape, Size, TensorType, parse_schema, required, shapes, sizes
from ascir.ir.dtypes import DType, represent
from ascir.ir.function import GUARDS_ATTRIBUTE
from ascir.ir.terms import Call, Result, Term, terms_in


def aten(name: str, *args: Any, gives: DType | TensorType | None = None, **kwargs: Any) -> Term:
    """Plan an ATen call. `gives` is its type, or its dtype if that is not the first operand's."""
    kind = overload_class(f"torch.aten.{name}")
    arguments = (schema := kind.schema_given({})).bind(args, kwargs)
    if not isinstance(gives, TensorType):
        try:
            shape = infer_shape(schema, arguments)
        except shapes.ShapeError as error:
            raise Refusal(str(error)) from None
        shape = required(shape, f"the shape of {kind.key} cannot be proved")
        gives = TensorType.of(shape, gives or terms_in(args)[0].dtype)
    return Call(kind, arguments, [gives]).result


def custom(line: str, gives: TensorType, /, **arguments: Any) -> Term:
    """Plan a call that carries its schema."""
    kind = overload_class(f"torch.{parse_schema(line).name}")
    return Call(kind, arguments, [gives], attributes={SCHEMA_ATTRIBUTE: line}).result


def torch_npu(
    operator: VendorOperator,
    *args: Any,
    gives: Sequence[Any],
    guards: Sequence[Size] = (),
    process_group: Any = None,
    **kwargs: Any,
) -> Call:
    """Plan a call of the vendor's operator, for the sizes at which no guard is zero."""
    kind = overload_class(f"torch.npu.{operator.name}")
    given = {GROUP_ATTRIBUTE: process_group, GUARDS_ATTRIBUTE: tuple(dict.fromkeys(guards)) or None}
    attributes = {name: value for name, value in given.items() if value is not None}
    return Call(kind, kind.schema_given({}).bind(args, kwargs), gives, attributes=attributes)


def cast(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    return aten("_to_copy", x, dtype=dtype, gives=TensorType.of(x.shape, dtype))


def full(shape: Shape, value: Any, dtype: DType) -> Term:
    if (element := represent(value, dtype)) is not None:
        value = element
    return aten("full", shape, value, dtype=dtype, device=Device(), gives=dtype)


def reshape(x: Term, shape: Shape) -> Term:
    if x.shape == shape:
        return x
    return aten("reshape", x, shape, gives=TensorType.of(shape, x.dtype))


def expand(x: Term, shape: Shape) -> Term:
    if x.shape == shape:
        return x
    return aten("expand", x, shape, gives=TensorType.of(shape, x.dtype))


def permute(x: Term, order: Sequence[int]) -> Term:
    if isinstance(x, Result) and x.call.key == "aten.permute":
        x, earlier = x.call.arguments["self"], x.call.arguments["dims"]
        order = [earlier[axis] for axis in order]
    if list(order) == sorted(order):
        return x
    kind = TensorType.of(tuple([x.shape[axis] for axis in order]), x.dtype)
    return aten("permute", x, tuple(order), gives=kind)


def transpose(x: Term, first: int = -2, second: int = -1) -> Term:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def narrow(x: Term, axis: int, start: Size, length: Size, step: int = 1) -> Term:
    """Take `length` elements from `start` on. The caller has proved that they are there."""
    if start == 0 and step == 1 and length == x.shape[axis]:
        return x
    end = start if length == 0 else start + (length - 1) * step + 1
    kind = TensorType.of(shapes.with_size(x.shape, axis, length), x.dtype)
    return aten("slice.Tensor", x, axis, start, end, step, gives=kind)


def select(x: Term, axis: int, index: Size) -> Term:
    return aten("select.int", x, axis, index)


def as_real(x: Term) -> Term:
    dtype = next(d for d in DType if d.is_float and 2 * d.size == x.dtype.size)
    resolved = aten("resolve_conj", x, gives=x.type)
    return aten("view_as_real", resolved, gives=TensorType.of((*x.shape, 2), dtype))


def contiguous(x: Term) -> Term:
    if (made := x.definition) and made[0] == "aten.contiguous" and not made[1]["memory_format"]:
        return x
    return aten("contiguous", x, gives=x.type)


def cat(parts: Sequence[Term], axis: int) -> Term:
    """Concatenate the parts. Half precision is widened beside f32, as ATen promotes it."""
    is_wide = {x.dtype for x in parts if not x.dtype.is_half} == {DType.f32}
    return aten("cat", tuple(parts), axis, gives=DType.f32 if is_wide else None)


def where(condition: Term, chosen: Term | float, otherwise: Term | float, dtype: DType) -> Term:
    sides = [x if isinstance(x, Term) else full((), x, dtype) for x in (chosen, otherwise)]
    return aten("where.self", condition, *sides, gives=dtype)


def compare(name: str, x: Term, number: float) -> Term:
    """Plan a comparison with a number, such as "lt"."""
    return aten(f"{name}.Scalar", x, number, gives=DType.bool)


def matmul(left: Term, right: Term) -> Term:
    return aten("mm" if left.rank == right.rank == 2 else "matmul", left, right)


def arange(end: Size, dtype: DType) -> Term:
    kind = TensorType.of((end,), dtype)
    return aten("arange", end, dtype=dtype, device=Device(), gives=kind)


def repeat_interleave(x: Term, axis: int, times: Size) -> Term:
    """Repeat each element along an axis, several times in a row."""
    if times == 1:
        return x
    size = x.shape[axis]
    spread = reshape(x, shapes.with_size(x.shape, axis, size, 1))
    copies = expand(spread, shapes.with_size(x.shape, axis, size, times))
    return reshape(copies, shapes.with_size(x.shape, axis, sizes.product((size, times))))


def index_select(x: Term, axis: int, index: Term) -> Term:
    kind = TensorType.of(shapes.with_size(x.shape, axis, *index.shape), x.dtype)
    return aten("index_select", x, axis, index, gives=kind)


def _collective(name: str, x: Term, shape: Shape, group: str, **given: Any) -> Term:
    kind = TensorType.of(shape, x.dtype)
    pending = custom(collectives.SCHEMAS[name], kind, input=x, group_name=group, **given)
    return custom(collectives.SCHEMAS["wait_tensor"], kind, tensor=pending)


def all_reduce(x: Term, group: str = collectives.WORLD) -> Term:
    return _collective("all_reduce", x, x.shape, group, reduce_op="sum")


def all_gather(x: Term, ranks: int) -> Term:
    """Plan each rank's tensor in turn, along the first axis."""
    shape = (ranks * x.shape[0], *x.shape[1:])
    if x.dtype not in collectives.SENDABLE:
        kind = TensorType.of((*x.shape, x.dtype.size), DType.u8)
        sent = aten("view.dtype", reshape(contiguous(x), (*x.shape, 1)), DType.u8, gives=kind)
        kind = TensorType.of((*shape, 1), x.dtype)
        return reshape(aten("view.dtype", all_gather(sent, ranks), x.dtype, gives=kind), shape)
    return _collective(
        "all_gather_into_tensor", contiguous(x), shape, collectives.WORLD, group_size=ranks
    )


def all_to_all(x: Term, ranks: int) -> Term:
    """Plan the exchange in which each index of the first axis goes to that rank."""
    each = dict.fromkeys(("output_split_sizes", "input_split_sizes"), (1,) * ranks)
    return _collective("all_to_all_single", contiguous(x), x.shape, collectives.WORLD, **each)
