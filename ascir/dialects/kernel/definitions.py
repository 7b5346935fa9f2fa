"""The way in which an npu operation gives its kernel, where that has loops of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ascir.dialects.kernel.builder import Buffer, KernelBuilder, Operand, Value
from ascir.dialects.kernel.functions import KernelFuncOp
from ascir.ir import CallOp, DType, Size, Strides, TensorType, Term, layouts
from ascir.ir.terms import Placeholder

Definition = TypeVar("Definition", bound=Callable[..., None])
LOOP_KERNELS: dict[str, Callable[..., None]] = {}
"""The definitions, by the name of their operation."""


class Work(NamedTuple):
    """A kernel's arithmetic, for the cost model."""

    vector_operations: Size = 0
    matmul_flops: Size = 0
    dtype: DType = DType.f32
    """The dtype of the matmuls' operands."""


@dataclass(frozen=True)
class Strided:
    """An operand that is read where it lies, such as a slice of a merged projection."""

    buffer: Buffer
    strides: Strides

    def offset(self, *indices: Operand) -> Value:
        k = self.buffer.builder
        steps = (k.index(n) * k.index(x) for n, x in zip(indices, self.strides, strict=False))
        return sum(steps, k.index(0))


class LaunchBuilder(KernelBuilder):
    """Builds an operation's kernel together with the operands of its launch."""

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
        self.strides: list[Strides] = []
        """The strides that the kernel assumes of each input. Results are dense."""
        self.read_in_place: list[Term] = []
        """The inputs that it takes with whatever strides they have."""
        self.earlier: list[tuple[LaunchBuilder, Sequence[Term]]] = []
        """The launches that precede this one, each with the terms that stand for its results."""
        self.work: Work | None = None
        """Set it if the kernel's time is not that of one call over the operation's tensors."""
        self.into, self._types = into, results
        self.results: list[TensorType] = []
        """The types of the results that the kernel has taken so far."""
        self.has_flags = False
        self.kernel: KernelFuncOp
        """The kernel, once it is finished."""

    def input(self, term: Term, name: str | None = None) -> Buffer:
        """Return the buffer of a dense operand."""
        return self._input(term, name, layouts.dense_strides(term.shape)).buffer

    def strided(self, term: Term, name: str | None = None) -> Strided:
        """Return an operand that is not copied, provided that its last axis is dense."""
        self.read_in_place.append(term)
        has_rows = term.shape[-1] == 1 or term.strides[-1] == 1
        return self._input(
            term, name, term.strides if has_rows else layouts.dense_strides(term.shape)
        )

    def _input(self, term: Term, name: str | None, strides: Strides) -> Strided:
        buffer = self.buffer(name or f"in{len(self.inputs)}", term.dtype, is_input=True)
        self.inputs.append(term)
        self.strides.append(tuple(strides))
        return Strided(buffer, strides)

    def launch_first(
        self, results: Sequence[TensorType], definition: Callable[..., None], *arguments: object
    ) -> Sequence[Term]:
        """Launch another kernel before this one, and return its results."""
        first = LaunchBuilder(results, (), self.in_chunks, self.divides_exactly)
        first.define(definition, *arguments)
        self.read_in_place += first.read_in_place
        self.earlier.append((first, terms := list(map(Placeholder, results))))
        return terms

    def define(self, definition: Callable[..., None], *arguments: object) -> None:
        definition(self, *arguments)
        self.kernel = self.finish(definition.__name__.strip("_"))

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
