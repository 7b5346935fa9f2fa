"""What the recurrences share: their effects, and the operator that runs where no kernel does."""

from collections.abc import Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir import own_operators
from ascir.dialects.npu.fused import FLOATS, FusedOp
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, Size, TensorType, Term, check, require, required, sizes
from ascir.ir.effects import PairedEffects

STATE_ELEMENTS = 8192
"""The most elements of a state that stay on the chip together with the work on them."""


class RecurrentOp(FusedOp):
    """Runs over `[batch, tokens, ...]`, and returns `state` and an output.

    `state` is overwritten with the state after the last token. With `resumes` it holds the state
    before the first, which is otherwise zeros. The arithmetic is in f32.
    """

    traits = traits_def(PairedEffects())

    @classmethod
    def by_operator(cls, out: TensorType, state: Term, resumes: bool, *rest: Any) -> list[Term]:
        """Plan the runtime's operator of the same name, which writes nothing, and a copy."""
        kind = overload_class(cls.name.replace("npu", f"torch.{own_operators.NAMESPACE}"))
        arguments = kind.schema_given({}).bind((state if resumes else None, *rest), {})
        y, last = Call(kind, arguments, [out, state.type]).results
        return [build.aten("copy_", state, last, gives=state.type), y]


def check_floats(*operands: TensorType | None) -> None:
    check(all(x.dtype in FLOATS for x in operands if x), "a dtype is not f16, bf16 or f32")


def check_state(state: TensorType, shape: Sequence[Size], dtype: DType = DType.f32) -> None:
    expected = TensorType.of(tuple(shape), dtype)
    check((state.shape, state.dtype) == (expected.shape, dtype), f"the state is not {expected}")


def constant(size: Size, name: str) -> int:
    return required(size if isinstance(size, int) and size else None, f"{name} is not a constant")


def lanes_for(size: int, most: int, name: str) -> int:
    """Return the side of a tile that holds a whole axis."""
    require(size <= most, f"{name} is above {most}")
    return sizes.power_of_two_above(size)


def blocks_in(size: Size, block: Size) -> Size:
    return (size + block - 1) // block
