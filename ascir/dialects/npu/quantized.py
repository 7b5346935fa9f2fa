"""Matmuls with integer weights."""

from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.npu.int4 import unpacked, words_of
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, CallOp, DType, TensorType, Term, check, is_tensor, parse_schema, sizes
from ascir.ir.effects import SchemaEffects


class AtEachCallOp(CallOp):
    """Returns `x`, and keeps the operations that use it from being moved to load time."""

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::at_each_call(Tensor(a) x) -> Tensor(a)")
    MAY_RUN_AT_LOAD = False

    def verify_call(self, x: Any) -> None:
        check(is_tensor(x) and list(self.result_types) == [x.type], "the type changes")


def at_each_call(x: Term) -> Term:
    return Call(AtEachCallOp, {"x": x}, [x.type]).result if x.is_constant else x


class Int8LinearOp(CallOp):
    """Computes `(x @ weight^T) * scale` with the torch matmul that suits the number of rows."""

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::int8_linear(Tensor x, Tensor weight, Tensor scale) -> Tensor")

    def verify_call(self, *operands: Any) -> None:
        check(all(map(is_tensor, operands)), "an operand is not a tensor")
        x, weight, scale = (operand.type for operand in operands)
        check(len(x.shape) == 2 and len(scale.shape) == 1, "the ranks are wrong")
        fits = weight == TensorType.of((*scale.shape, x.shape[1]), DType.i8)
        check(fits, "the weight is not [columns, inner] of i8")
        result = TensorType.of((x.shape[0], *scale.shape), x.dtype)
        check(list(self.result_types) == [result], f"the result type is {result}")


class UnlessAllOp(CallOp):
    """Passes `x` to `npu.corrected`, which skips it if every element equals `value`."""

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::unless_all(Tensor(a) x, int value) -> Tensor(a)")

    def verify_call(self, x: Any, value: Any) -> None:
        check(is_tensor(x) and list(self.result_types) == [x.type], "the type changes")
        users = (use.operation for use in self.results[0].uses)
        check(all(isinstance(user, CorrectedOp) for user in users), "a user is no npu.corrected")


def unless_all(x: Term, value: int) -> Term:
    """Wrap a constant in `npu.unless_all`. To inspect any other would wait for the device."""
    return Call(UnlessAllOp, {"x": x, "value": value}, [x.type]).result if x.is_constant else x


class CorrectedOp(CallOp):
    """Applies to a quantised matmul the scales and offsets that the vendor's call cannot take.

    It computes `product * factor + sums @ offsets + bias` in f32, with the sums of each group of
    `x`. With `counts`, each expert has a factor and offsets for its run of rows. If all three are
    left out, it returns the product itself and launches nothing.
    """

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        "npu::corrected(Tensor(a) product, Tensor? factor=None, Tensor? bias=None, "
        "Tensor? offsets=None, Tensor? x=None, Tensor? counts=None) -> Tensor(a)"
    )

    def verify_call(self, *arguments: Any) -> None:
        product, factor, bias, offsets, x, _counts = arguments
        check(is_tensor(product) and list(self.result_types) == [product.type], "the type changes")
        check(len(product.type.shape) == 2, "the matmul gives no matrix")
        for part in filter(None, (factor, bias, offsets)):
            fits = is_tensor(part) and part.type.shape[-1:] == product.type.shape[1:]
            check(fits and part.type.dtype is DType.f32, "a part is not f32, by column")
        check((offsets is None) == (x is None), "the offsets and the input go together")


def negated(x: Term) -> Term:
    """Plan `-x` for floats. Of a negation that is its operand, which spares a copy at load."""
    key, given = x.definition or ("", {})
    return given["self"] if key == "aten.neg" else build.aten("neg", x)


def as_matrix(x: Term) -> Term:
    return build.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))


def _matmul_shape(x: TensorType, weight: TensorType) -> sizes.Shape:
    check(len(x.shape) >= 2 and len(weight.shape) == 2, "it is no matmul with a matrix")
    check(x.shape[-1] == weight.shape[0], "the inner sizes differ")
    check(weight.dtype is DType.i8, "the weight is not i8")
    return (*x.shape[:-1], weight.shape[1])


class Int8MatmulOp(PureOp):
    """Computes `(x @ weight + offset) * row_scale * scale + bias`, in i32 and then in f32.

    With `dtype=i32` it is the sum alone.
    """

    SCHEMA = parse_schema(
        "npu::int8_matmul(Tensor x, Tensor weight, Tensor? offset=None, Tensor? scale=None, "
        "Tensor? bias=None, Tensor? row_scale=None, *, ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, offset, scale, bias, row_scale, dtype = arguments
        shape = _matmul_shape(x, weight)
        check(x.dtype is DType.i8, "the input is not i8")
        check(offset in (None, TensorType.of(shape[-1:], DType.i32)), "the offset does not fit")
        for column in (scale, bias):
            fits = column in (None, TensorType.of(shape[-1:], DType.f32))
            check(fits, "the scale or the bias is not one f32 a column")
        rows = TensorType.of((*shape[:-1], 1), DType.f32)
        check(row_scale in (None, rows), "the rows' scale is not one f32 a row")
        is_raw = dtype is DType.i32 and (scale, bias, row_scale) == (None, None, None)
        check(is_raw or dtype in FLOATS, f"it cannot give {dtype}")
        return [TensorType.of(shape, dtype)]


def scaled_sums(
    sums: Term, x: Term, scale: Term | None, bias: Term | None, row_scale: Term | None, dtype: DType
) -> Term:
    """Plan the result of `npu.int8_matmul` from its integer sums."""
    result = build.reshape(sums, (*x.shape[:-1], sums.shape[-1]))
    if dtype is DType.i32:
        return result
    result = build.cast(result, DType.f32)
    for name, operand in (("mul", row_scale), ("mul", scale), ("add", bias)):
        result = result if operand is None else build.aten(f"{name}.Tensor", result, operand)
    return build.cast(result, dtype)


@Int8MatmulOp.decomposition
def int_mm(x: Term, weight: Term, offset: Term | None, *rest: Any) -> Term:
    rows = build.contiguous(as_matrix(x))
    kind = TensorType.of((rows.shape[0], weight.shape[1]), DType.i32)
    sums = build.aten("_int_mm", rows, weight, gives=kind)
    return scaled_sums(sums if offset is None else build.aten("add.Tensor", sums, offset), x, *rest)


def check_groups(weight: TensorType, dtype: DType, scale: TensorType, zero: Any) -> None:
    """Check that the scale has one row for each equal group of the weight's rows."""
    *experts, inner, columns = weight.shape
    fits = len(scale.shape) == len(weight.shape) and scale.shape[:-2] == tuple(experts)
    check(fits and scale.shape[-1] == columns, "the scale is not [groups, columns]")
    check(sizes.exact_quotient(inner, scale.shape[-2]) is not None, "the groups are not equal")
    kinds = [TensorType.of(scale.shape, own) for own in (dtype, DType.f32)]
    check(scale in kinds and zero in (None, *kinds), "the scale or the zero does not fit")


def dequantized(weight: Term, scale: Term, zero: Term | None, dtype: DType) -> Term:
    (*experts, inner, columns), groups = weight.shape, scale.shape[-2]
    grouped = (*experts, groups, sizes.exact_quotient(inner, groups) or 0, columns)
    levels = unpacked(at_each_call(words)) if (words := words_of(weight)) else at_each_call(weight)
    result = build.cast(build.reshape(levels, grouped), DType.f32)
    for name, factor in (("sub", zero), ("mul", scale)):
        if factor is not None:
            by_group = build.reshape(build.cast(factor, DType.f32), (*experts, groups, 1, columns))
            result = build.aten(f"{name}.Tensor", result, by_group)
    return build.reshape(build.cast(result, dtype), weight.shape)


class WeightOnlyMatmulOp(PureOp):
    """Computes `x @ ((weight - zero) * scale) + bias`. With `bits=4`, weights are -8 to 7."""

    SCHEMA = parse_schema(
        "npu::weight_only_matmul(Tensor x, Tensor weight, Tensor scale, Tensor? zero=None, "
        "Tensor? bias=None, *, int bits=8) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, scale, zero, bias, bits = arguments
        shape = _matmul_shape(x, weight)
        check(x.dtype in FLOATS and bits in (4, 8), "it takes floats, and 4 or 8 bits")
        check_groups(weight, x.dtype, scale, zero)
        kinds = (TensorType.of(shape[-1:], own) for own in (x.dtype, DType.f32))
        check(bias in (None, *kinds), "the bias is not [columns]")
        return [TensorType.of(shape, x.dtype)]


@WeightOnlyMatmulOp.decomposition
def widened_matmul(
    x: Term, weight: Term, scale: Term, zero: Term | None, bias: Term | None, bits: int
) -> Term:
    dtype = DType.f32 if any(y and y.dtype is DType.f32 for y in (scale, zero, bias)) else x.dtype
    wide = build.transpose(dequantized(weight, scale, zero, dtype))
    result = build.aten("linear", build.cast(x, dtype), wide, bias and build.cast(bias, dtype))
    return build.cast(result, x.dtype)


@samples
def _dynamic_and_weight_only(dtype: DType) -> list[Call]:
    weight, columns = tensor(DType.i8, 128, 64), tensor(DType.f32, 64)
    rows, each = tensor(DType.i8, 32, 128), tensor(DType.f32, 32, 1)
    return [
        Int8MatmulOp.plan(rows, weight, scale=columns, row_scale=each, dtype=DType.f32),
        WeightOnlyMatmulOp.plan(tensor(dtype, 32, 128), weight, tensor(dtype, 1, 64)),
        WeightOnlyMatmulOp.plan(tensor(dtype, 32, 128), weight, tensor(dtype, 4, 64), bits=4),
    ]
