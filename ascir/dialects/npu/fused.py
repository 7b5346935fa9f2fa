"""The base of the npu dialect's operations. A target chooses how each runs."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from xdsl.irdl import traits_def
from xdsl.utils.exceptions import VerifyException

from ascir.dialects.kernel import Formula
from ascir.ir import Call, CallOp, DType, KeepsLayout, Refusal, SchemaEffects, Term, check, leaves
from ascir.ir.shapes import ShapeError
from ascir.ir.types import TensorType, is_tensor, tensor_type

FLOATS = (DType.f16, DType.bf16, DType.f32)
Gradients = Sequence[Term | None]
"""The gradient of each result, or None where the loss does not depend on it."""
Definition = TypeVar("Definition", bound=Callable[..., Any])


class FusedOp(CallOp):
    """An operation whose meaning is a formula, a decomposition into other calls, or both.

    Each takes the arguments in schema order, with a formula or a term for each tensor.
    """

    FORMULA: ClassVar[Callable[..., Formula] | None] = None
    DECOMPOSITION: ClassVar[Callable[..., Term | Sequence[Term]] | None] = None
    GRADIENT: ClassVar[Callable[..., Sequence[Any]] | None] = None

    @classmethod
    def formula(cls, function: Definition) -> Definition:
        cls.FORMULA = function
        return function

    @classmethod
    def decomposition(cls, function: Definition) -> Definition:
        cls.DECOMPOSITION = function
        return function

    @classmethod
    def gradient(cls, function: Definition) -> Definition:
        """Register a function of the results' gradients, the results and the arguments.

        It returns a term for each leading argument, and what it reads is saved for the backward.
        The gradient of any other argument comes from differentiating the meaning.
        """
        cls.GRADIENT = function
        return function

    @staticmethod
    def infer(*arguments: Any, **_: Any) -> list[TensorType]:
        """Return the result types. The arguments are in schema order, with types for tensors."""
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
        try:
            return cls.infer(*typed)
        except ShapeError as error:
            raise VerifyException(str(error)) from None

    @classmethod
    def plan(cls, *args: Any, **kwargs: Any) -> Call:
        """Plan a call of the operation, or refuse arguments that would not verify."""
        arguments = cls.schema_given({}).bind(args, kwargs)
        try:
            return Call(cls, arguments, cls.result_types_for(*arguments.values()))
        except VerifyException as error:
            raise Refusal(str(error)) from None

    def verify_call(self, *arguments: Any) -> None:
        expected = self.result_types_for(*arguments)
        if list(self.result_types) != expected:
            raise VerifyException(f"the result type is {', '.join(map(str, expected))}")


class PureOp(FusedOp):
    """A fused operation that writes nothing, and whose results are new tensors."""

    traits = traits_def(SchemaEffects())


class LayoutKeepingOp(FusedOp):
    """A pure operation whose result lies in memory as its first operand does."""

    traits = traits_def(SchemaEffects(), KeepsLayout())


def computed_in_f32(x: TensorType, dtype: DType, *others: TensorType | None) -> list[TensorType]:
    """Return the result type of an operation that computes in f32 and rounds once, to `dtype`."""
    check(x.shape, "the operand has no axis")
    dtypes = (dtype, x.dtype, *(other.dtype for other in others if other))
    check(all(found in FLOATS for found in dtypes), "a dtype is not f16, bf16 or f32")
    return [TensorType.of(x.shape, dtype)]
