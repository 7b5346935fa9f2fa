"""The npu dialect: fused operations, defined by their math. A target chooses how each runs."""

from __future__ import annotations

from typing import Any

from xdsl.utils.exceptions import VerifyException

from ascir.ir import shapes, sizes
from ascir.ir.call import CallOp, check, leaves
from ascir.ir.dtypes import DType
from ascir.ir.schema import parse_schema
from ascir.ir.types import TensorType, is_tensor, tensor_type


class FusedOp(CallOp):
    """An operation whose results follow from its arguments. Only a collective is impure."""

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        """The result types, from the arguments in schema order with a type for each tensor."""
        raise NotImplementedError

    @classmethod
    def result_types_for(cls, *arguments: Any) -> list[TensorType]:
        assert cls.SCHEMA is not None
        typed = []
        for parameter, value in zip(cls.SCHEMA.parameters, arguments, strict=True):
            if parameter.type.startswith("Tensor") and value is not None:
                check(all(map(is_tensor, leaves(value))), f"'{parameter.name}' is not a tensor")
                value = [x.type for x in value] if parameter.is_list else tensor_type(value)
            else:
                constant = not any(hasattr(leaf, "type") for leaf in leaves(value))
                check(constant, f"'{parameter.name}' is not a literal")
                is_number = parameter.type != "float" or isinstance(value, int | float)
                check(is_number, f"the {parameter.name} is not a number")
            typed.append(value)
        return cls.infer(*typed)

    @classmethod
    def try_infer(cls, *arguments: Any) -> tuple[list[TensorType], str]:
        """The result types, or what the verifier would say."""
        try:
            return cls.result_types_for(*arguments), ""
        except VerifyException as error:
            return [], str(error)

    def verify_call(self, *arguments: Any) -> None:
        expected = self.result_types_for(*arguments)
        if list(self.result_types) != expected:
            check(False, f"the result type is {', '.join(map(str, expected))}")


class GroupedMatmulOp(FusedOp):
    """`inputs[i] @ weights[i] + biases[i]` for each i. `biases` may be empty."""

    name = "npu.grouped_matmul"
    SCHEMA = parse_schema(
        "npu::grouped_matmul(Tensor[] inputs, Tensor[] weights, Tensor[] biases=[]) -> Tensor[]"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        inputs, weights, biases = arguments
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


class MultiSliceConcatOp(FusedOp):
    """Column ranges side by side, bit for bit.

    Segment i is `widths[i]` columns of `sources[source_indices[i]]` from `offsets[i]` on. It is +0
    in the rows where `masks[mask_indices[i]]` is true; a mask index of -1 means no mask.
    """

    name = "npu.multi_slice_concat"
    SCHEMA = parse_schema(
        "npu::multi_slice_concat(Tensor[] sources, Tensor[] masks, *, int[] source_indices, "
        "int[] offsets, int[] widths, int[] mask_indices) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        sources, masks, *columns = arguments
        check(sources and all(len(x.shape) == 2 for x in sources), "a source is not a matrix")
        rows, dtype = sources[0].shape[0], sources[0].dtype
        check(all(x.shape[0] == rows for x in sources), "the sources differ in rows")
        check(all(x.dtype is dtype for x in sources), "the sources differ in dtype")
        for index, mask in enumerate(masks):
            is_row_mask = mask.shape == (rows, 1) and mask.dtype is DType.bool
            check(is_row_mask, f"mask {index} is not bool [{rows}, 1]")
        check(len(set(map(len, columns))) == 1, "the segment lists differ in length")
        check(columns[0], "there is no segment")
        check(all(type(n) is int for n in leaves(columns)), "a segment is not constant")
        for index, (source, offset, width, mask) in enumerate(zip(*columns, strict=True)):
            check(0 <= source < len(sources), f"segment {index}: source {source} is out of range")
            check(-1 <= mask < len(masks), f"segment {index}: mask {mask} is out of range")
            available = sources[source].shape[1]
            check(isinstance(available, int), f"source {source} has a symbolic width")
            check(
                offset >= 0 and width >= 0 and offset + width <= available,
                f"segment {index}: columns {offset} to {offset + width} are out of range",
            )
        return [TensorType.of((rows, sizes.total(columns[2])), dtype)]


class AttentionOp(FusedOp):
    """`softmax(scale * query @ key^T) @ value` on `[batch, heads, length, depth]`.

    A true mask element keeps a key, and `causal` keeps keys up to the query's own index. A query
    that keeps no key gives zeros. Each key head serves a run of adjacent query heads.
    """

    name = "npu.attention"
    SCHEMA = parse_schema(
        "npu::attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, *, "
        "float scale, bool causal=False) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        query, key, value, mask, _, causal = arguments
        check(all(len(x.shape) == 4 for x in (query, key, value)), "the operands are not of rank 4")
        check(query.dtype is key.dtype is value.dtype, "the dtypes differ")
        check(query.dtype.is_float, "the operands are not floating point")
        batch, heads, length, depth = query.shape
        check(key.shape[0] == batch, "the batch sizes differ")
        check(key.shape[3] == depth, "query and key differ in depth")
        check(key.shape[:3] == value.shape[:3], "key and value differ in shape")
        groups = sizes.exact_quotient(heads, key.shape[1])
        check(groups is not None, "the query heads are no multiple of the key heads")
        if mask is not None:
            check(not causal, "it has a mask and is causal too")
            check(mask.dtype is DType.bool, "the mask is not bool")
            scores = (batch, heads, length, key.shape[2])
            check(shapes.broadcasts_to(mask.shape, scores), "the mask does not fit the scores")
        return [TensorType.of((batch, heads, length, value.shape[3]), query.dtype)]


class MatmulAllReduceOp(FusedOp):
    """The sum of `input @ weight + bias + addend` over the ranks of a process group.

    Each rank's bias and addend are terms of that sum. The result needs no wait.
    """

    name = "npu.matmul_all_reduce"
    SCHEMA = parse_schema(
        "npu::matmul_all_reduce(Tensor input, Tensor weight, Tensor? bias=None, "
        "Tensor? addend=None, *, str group_name) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, weight, bias, addend, group_name = arguments
        check(isinstance(group_name, str), "the group's name is not a string")
        check(len(x.shape) >= 2, "the input has a rank below 2")
        check(len(weight.shape) == 2, "the weight is not a matrix")
        check(x.shape[-1] == weight.shape[0], "the inner sizes differ")
        others = (weight, bias, addend)
        check(all(y is None or y.dtype is x.dtype for y in others), "the dtypes differ")
        check(bias is None or bias.shape == weight.shape[1:], "the bias is not [columns]")
        shape = (*x.shape[:-1], weight.shape[1])
        check(addend is None or addend.shape == shape, "the addend is not of the product's shape")
        return [TensorType.of(shape, x.dtype)]


OPERATIONS: tuple[type[CallOp], ...] = (
    GroupedMatmulOp,
    MultiSliceConcatOp,
    AttentionOp,
    MatmulAllReduceOp,
)
