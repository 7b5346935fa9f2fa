"""Matmuls that have one column, or are grouped, packed or fused with a collective."""

from collections.abc import Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Formula, formulas, reduce
from ascir.dialects.npu.fused import FusedOp, Gradients, PureOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, CallOp, DType, TensorType, Term, check, layouts, parse_schema
from ascir.ir.effects import OrderedEffects, SchemaEffects

EPILOGUES: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("relu", {}),
    "silu": ("silu", {}),
    "gelu": ("gelu", {"approximate": "none"}),
    "gelu_tanh": ("gelu", {"approximate": "tanh"}),
}
"""The ATen operator of each activation that a packed matmul can fuse."""


class RowDotOp(PureOp):
    """Computes `x @ weight` for a weight of one column, which a kernel can do for each row."""

    SCHEMA = parse_schema("npu::row_dot(Tensor x, Tensor weight) -> Tensor")

    @staticmethod
    def infer(x: TensorType, weight: TensorType) -> list[TensorType]:
        computed_in_f32(x, x.dtype)
        fits = len(x.shape) >= 2 and weight == TensorType.of((x.shape[-1], 1), x.dtype)
        check(fits, "the weight is not one column for the input")
        return [TensorType.of((*x.shape[:-1], 1), x.dtype)]


@RowDotOp.formula
def row_dot(x: Formula, weight: Formula) -> Formula:
    vector = formulas.reshape(weight, weight.shape[:1])
    return reduce("sum", x.to(DType.f32) * vector.to(DType.f32)).to(x.dtype)


@RowDotOp.decomposition
def one_column_matmul(x: Term, weight: Term) -> Term:
    return build.matmul(x, weight)


@samples
def _one_column(dtype: DType) -> list[Call]:
    return [RowDotOp.plan(tensor(dtype, 16, 64), tensor(dtype, 64, 1))]


class GroupedMatmulOp(PureOp):
    """Computes `inputs[i] @ weights[i] + biases[i]` for each i. `biases` may be empty."""

    SCHEMA = parse_schema(
        "npu::grouped_matmul(Tensor[] inputs, Tensor[] weights, Tensor[] biases=[]) -> Tensor[]"
    )

    @staticmethod
    def infer(
        inputs: Sequence[TensorType], weights: Sequence[TensorType], biases: Sequence[TensorType]
    ) -> list[TensorType]:
        check(inputs, "there is no group")
        check(len(weights) == len(inputs), "inputs and weights differ in number")
        check(len(biases) in (0, len(inputs)), "there is not one bias for each group, or none")
        dtype = inputs[0].dtype
        check(all(x.dtype is dtype for x in (*inputs, *weights, *biases)), "the dtypes differ")
        for index, (x, weight) in enumerate(zip(inputs, weights, strict=True)):
            check(len(x.shape) == len(weight.shape) == 2, f"group {index} is not two matrices")
            check(x.shape[1] == weight.shape[0], f"the inner sizes of group {index} differ")
            if biases:
                check(biases[index].shape == weight.shape[1:], f"bias {index} is not [columns]")
        return [
            TensorType.of((x.shape[0], weight.shape[1]), dtype)
            for x, weight in zip(inputs, weights, strict=True)
        ]


@GroupedMatmulOp.decomposition
def separate_matmuls(
    inputs: Sequence[Term], weights: Sequence[Term], biases: Sequence[Term]
) -> Sequence[Term]:
    if not biases:
        return list(map(build.matmul, inputs, weights))
    return [build.aten("addmm", *group) for group in zip(biases, inputs, weights, strict=True)]


def _of_weight(x: Term, weight: Term, gradient: Term) -> Term:
    """Plan the weight's gradient in the weight's layout, since autograd would copy any other."""
    if layouts.is_transposed(weight):
        return build.transpose(build.matmul(build.transpose(gradient), x))
    return build.matmul(build.transpose(x), gradient)


@GroupedMatmulOp.gradient
def _of_matmuls(gradients: Gradients, _: Any, *arguments: Sequence[Term]) -> Sequence[Any]:
    inputs, weights, biases = arguments
    if not all(gradients):
        return ()
    given = tuple(filter(None, gradients))
    return (
        GroupedMatmulOp.plan(given, tuple(map(build.transpose, weights))).results,
        list(map(_of_weight, inputs, weights, given)),
        [build.aten("sum.dim_IntList", gradient, (0,)) for gradient in given if biases],
    )


class PackedLinearOp(PureOp):
    """Computes `activation(x @ weight^T + bias)` in a CPU library, which may pack the weight."""

    SCHEMA = parse_schema(
        'npu::packed_linear(Tensor x, Tensor weight, Tensor? bias=None, *, str activation="none", '
        "bool packs=True) -> Tensor"
    )

    @staticmethod
    def infer(
        x: TensorType, weight: TensorType, bias: TensorType | None, activation: str, packs: bool
    ) -> list[TensorType]:
        check(activation in ("none", *EPILOGUES), "the activation is unknown")
        check(len(x.shape) >= 2 and len(weight.shape) == 2, "it is no matmul with a matrix")
        check(x.shape[-1] == weight.shape[1], "the inner sizes differ")
        check(all(y is None or y.dtype is DType.f32 for y in (x, weight, bias)), "it takes f32")
        check(bias is None or bias.shape == weight.shape[:1], "the bias is not [columns]")
        return [TensorType.of((*x.shape[:-1], weight.shape[0]), x.dtype)]


@PackedLinearOp.decomposition
def plain_linear(x: Term, weight: Term, bias: Term | None, activation: str, packs: bool) -> Term:
    result = build.aten("linear", x, weight, bias)
    if activation == "none":
        return result
    name, options = EPILOGUES[activation]
    return build.aten(name, result, **options)


class LibraryLinearOp(CallOp):
    """Computes `x @ weight^T + bias` for matrices, in the CPU library that suits the host."""

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::library_linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")

    def verify_call(self, *arguments: Any) -> None:
        expected = PackedLinearOp.result_types_for(*arguments, "none", False)
        check(list(self.result_types) == expected, f"the result type is {expected[0]}")


class MatmulAllReduceOp(FusedOp):
    """Sums `input @ weight + bias + addend` over the ranks of a process group.

    Each rank's bias and addend are terms of that sum. The result needs no wait.
    """

    traits = traits_def(OrderedEffects())
    SCHEMA = parse_schema(
        "npu::matmul_all_reduce(Tensor input, Tensor weight, Tensor? bias=None, "
        "Tensor? addend=None, *, str group_name) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, bias, addend, group_name = arguments
        check(isinstance(group_name, str), "the group's name is not a string")
        check(len(x.shape) >= 2, "the input has a rank below 2")
        check(len(weight.shape) == 2, "the weight is not a matrix")
        check(x.shape[-1] == weight.shape[0], "the inner sizes differ")
        others = (weight, bias, addend)
        check(all(y is None or y.dtype is x.dtype for y in others), "the dtypes differ")
        check(bias is None or bias.shape == weight.shape[1:], "the bias is not [columns]")
        shape = (*x.shape[:-1], weight.shape[1])
        check(addend is None or addend.shape == shape, "the addend is not of the matmul's shape")
        return [TensorType.of(shape, x.dtype)]


@MatmulAllReduceOp.decomposition
def matmul_then_all_reduce(
    x: Term, weight: Term, bias: Term | None, addend: Term | None, group_name: str
) -> Term:
    kind = TensorType.of((*x.shape[:-1], weight.shape[1]), x.dtype)
    part = build.aten("linear", x, build.transpose(weight), bias, gives=kind)
    part = part if addend is None else build.aten("add.Tensor", part, addend)
    return build.all_reduce(part, group=group_name)


@samples
def _each_matmul(dtype: DType) -> list[Call]:
    towers = GroupedMatmulOp.plan((tensor(dtype, 200, 32),) * 8, (tensor(dtype, 32, 64),) * 8)
    x, shard = tensor(dtype, 1, 512, 1024), tensor(dtype, 1024, 4096)
    rows, weight = tensor(DType.f32, 64, 256), tensor(DType.f32, 256, 256)
    packed = [PackedLinearOp.plan(rows, weight, activation="gelu")] if dtype is DType.f32 else []
    return [towers, MatmulAllReduceOp.plan(x, shard, group_name="0"), *packed]
