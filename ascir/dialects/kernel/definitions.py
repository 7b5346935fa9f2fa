"""The way in which an npu operation gives its kernel, where that has loops of its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ascir.dialects.kernel.builder import Buffer, KernelBuilder
from ascir.dialects.kernel.functions import KernelFuncOp
from ascir.ir import CallOp, TensorType, Term

Definition = TypeVar("Definition", bound=Callable[..., None])
LOOP_KERNELS: dict[str, Callable[..., None]] = {}
"""The definitions, by the name of their operation."""


class LaunchBuilder(KernelBuilder):
    """Builds an operation's kernel together with the operands of its launch. Buffers are dense."""

    def __init__(
        self,
        results: Sequence[TensorType],
        into: Sequence[Term],
        in_chunks: bool,
        divides_exactly: bool = False,
    ) -> None:
        super().__init__(in_chunks)
        self.divides_exactly = divides_exactly
        """Whether `//` and `%` hold for all of i64. On Ascend they do only within 2^24."""
        self.inputs: list[Term] = []
        self.into, self._types = into, results
        self.results: list[TensorType] = []
        """The types of the results that the kernel has taken so far."""
        self.has_flags = False
        self.kernel: KernelFuncOp
        """The kernel, once it is finished."""

    def input(self, term: Term, name: str | None = None) -> Buffer:
        self.inputs.append(term)
        return self.buffer(name or f"in{len(self.inputs) - 1}", term.dtype, is_input=True)

    def output(self, name: str | None = None) -> Buffer:
        """Return the buffer of the next result. The first are the operands that are written."""
        self.results.append(kind := self._types[len(self.results)])
        return self.buffer(name or f"out{len(self.results) - 1}", kind.dtype)

    def take_flags(self) -> bool:
        """Put the launch's flags in the last result unless that is empty, and say whether."""
        self.has_flags = self._types[-1].shape != (0,)
        if self.has_flags:
            self.output("flags")
        return self.has_flags


def loop_kernel(kind: type[CallOp]) -> Callable[[Definition], Definition]:
    """Register a function of a `LaunchBuilder` and the operation's arguments. It may refuse."""

    def register(definition: Definition) -> Definition:
        LOOP_KERNELS[kind.name] = definition
        return definition

    return register
