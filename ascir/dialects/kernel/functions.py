"""Kernels as functions of the module, and the operation that launches one.

A kernel is isolated and never changes, so a pass may build one and drop it, and launches share it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ascir.dialects.kernel.ops import KernelOp, SegmentOp, StoreOp, check_sizes
from ascir.dialects.kernel.types import INDEX, BufferType, KernelType, value_type
from ascir.ir import (
    CallOp,
    DType,
    LiteralAttr,
    check,
    functions_of,
    is_tensor,
    leaves,
    parse_schema,
    tensor_type,
)
from ascir.ir.effects import PairedEffects
from ascir.ir.literals import Symbol

MOST_PROGRAMS = 65535
"""The size of the largest grid."""
_PASSED = (INDEX, value_type((), DType.f32), value_type((1, 1), DType.f32))
_LONGEST_NAME = 44
"""Huawei's compiler keeps only the last 49 characters of a name."""


def is_written(buffer: SSAValue) -> bool:
    return any(isinstance(use.operation, StoreOp) for use in buffer.uses)


class KernelFuncOp(CallOp):
    """Defines a kernel, which holds either segments or loops.

    The body takes a buffer for each input and each result of a launch, and then its `sizes`, as i64
    or rounded to f32. Segments need none of those: they name the symbols of the function that
    launches them. Triton compiles anew for the alignment of the sizes that `specialize` counts, and
    of no others. `needed_bytes` is the least that it could move, which `ascir check` compares with.
    """

    name = "kernel.func"
    traits = traits_def(IsolatedFromAbove(), NoTerminator())
    SCHEMA = parse_schema(
        "kernel::func(Symbol name, *, int[] specialize=[], int? needed_bytes=None) -> ()"
    )
    REGIONS = 1

    @property
    def symbol(self) -> str:
        name: str = self.literal("name").name
        return name

    @property
    def buffers(self) -> list[SSAValue[KernelType]]:
        return [x for x in self._arguments if isinstance(x.type, BufferType)]

    @property
    def scalars(self) -> list[SSAValue[KernelType]]:
        return self._arguments[len(self.buffers) :]

    @property
    def _arguments(self) -> list[Any]:
        return list(self.body.args)

    @cached_property
    def segments(self) -> list[SegmentOp]:
        return [op for op in self.body.ops if isinstance(op, SegmentOp)]

    @cached_property
    def all_ops(self) -> list[KernelOp]:
        return [op for op in self.body.walk() if isinstance(op, KernelOp)]

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """A place for what passes derive from this kernel."""
        return {}

    def fingerprint(self) -> Hashable:
        """Return a value that is equal for kernels that differ only in names."""
        numbers = {x: n for n, x in enumerate(self._arguments)}
        parts: list[Hashable] = [
            self.body.arg_types,
            *map(self.literal, ("specialize", "needed_bytes")),
        ]
        for op in self.all_ops:
            for value in (*op.results, *(op.body.args if op.regions else ())):
                numbers[value] = len(numbers)
            operands = tuple(numbers[x] for x in op.operands)
            parts += (op.name, operands, *op.properties.items(), *op.result_types, len(op.ops))
        return tuple(parts)

    def verify_call(self, name: Any, specialize: Any, needed_bytes: Any) -> None:
        check(isinstance(self.parent_op(), ModuleOp | None), "it is inside a function")
        check(isinstance(name, Symbol), "its name is no symbol")
        check(isinstance(needed_bytes, int | None), "the needed bytes are no constant")
        fits = all(x.type in _PASSED for x in self.scalars)
        check(fits, "the body does not take buffers and then sizes")
        check(all(isinstance(op, KernelOp) for op in self.body.ops), "it may only hold kernel code")
        check(self.body.first_op, "it is empty")
        is_pure = len(self.segments) == len(self.body.ops) and not self.scalars
        check(not self.segments or is_pure, "with a segment it may only hold segments")
        check(
            set(specialize) <= set(range(len(self.scalars))), "it specializes a size that it lacks"
        )


class KernelCallOp(CallOp):
    """An operation that runs the kernel which its argument `kernel` names."""

    @property
    def kernel(self) -> KernelFuncOp:
        return KernelTable.around(self)[self.literal("kernel").name]

    def check_kernel(self, tensors: Sequence[SSAValue]) -> None:
        """Check that the kernel takes a buffer for each tensor, and the sizes."""
        name = self.literal("kernel")
        is_defined = isinstance(name, Symbol) and name.name in KernelTable.around(self)
        check(is_defined, "the module has no such kernel")
        taken, count = [x.type.dtype for x in self.kernel.buffers], len(self.kernel.scalars)
        pairs = zip((tensor_type(x).dtype for x in tensors), taken, strict=False)
        fits = all(own is dtype or (own, dtype) == (DType.bool, DType.i8) for own, dtype in pairs)
        is_each = fits and len(taken) == len(tensors)
        check(is_each, "the kernel does not take a buffer for each tensor")
        check(len(self.literal("sizes")) == count, f"the kernel takes {count} sizes")


class LaunchOp(KernelCallOp):
    """Runs a kernel on a buffer for each input and each result.

    `strides` has an entry for each of those buffers. A symbol there that the function does not
    define is a stride taken at run time. With `into`, the first results are those tensors, which
    must not overlap each other. What is not stored stays, and inputs are read as they were. With
    `flags`, the last result has an i64 for each program, which is not 0 if it met a bad index.

    The rest is for a kernel of loops. It takes `sizes`, and runs as so many `programs`, or on a CPU
    as at most so many threads. The host must check that the `extents` are not negative, and for
    each `[input, lowest, limit]` in `ranges` that the input's elements lie there. `cost` has the
    bytes and the microseconds that it is estimated to take on the device.
    """

    name = "kernel.launch"
    traits = traits_def(PairedEffects())
    SCHEMA = parse_schema(
        "kernel::launch(Symbol kernel, Tensor[] inputs, *, Tensor(a!)[] into=[], int[][] strides, "
        "bool flags=False, int[] sizes=[], int? programs=None, int[] extents=[], "
        "int[][] ranges=[], Scalar[] cost=[]) -> Tensor(a!)[]"
    )
    MAY_RUN_AT_LOAD = False

    def verify_call(self, *arguments: Any) -> None:
        _, inputs, into, strides, flags, sizes, programs, extents, ranges, cost = arguments
        tensors = [*inputs, *self.results]
        check(self.results and all(map(is_tensor, tensors)), "inputs and results must be tensors")
        fits = [getattr(x, "type", None) for x in into] == list(self.result_types[: len(into)])
        check(fits, "'into' is not one tensor for each of the first results, of its type")
        types = [tensor_type(x) for x in tensors]
        last = types[-1]
        is_vector = last.dtype is DType.i64 and [type(n) for n in last.shape] == [int]
        has_flags = is_vector and last.shape != (0,) and len(self.results) > len(into)
        check(has_flags or not flags, "the flags are no new vector of i64 with a constant size")
        ranks = [len(t.shape) for t in types]
        check(list(map(len, strides)) == ranks, "there is not one stride for each axis")
        check_sizes(*leaves((strides, sizes, programs or 0, extents, ranges)))
        fits = all(len(x) == 3 and x[0] in range(len(inputs)) for x in ranges)
        check(fits, "a range is not [input, lowest, limit]")
        are_numbers = all(isinstance(x, int | float) for x in cost)
        check(len(cost) in (0, 2) and are_numbers, "the cost is not [bytes, microseconds]")
        self.check_kernel(tensors)
        kernel = self.kernel
        check(not any(map(is_written, kernel.buffers[: len(inputs)])), "it writes to an input")
        check(kernel.segments or programs is not None, "a kernel of loops needs 'programs'")
        check(
            not flags or programs in (None, last.shape[0]), "there is not a flag for each program"
        )


def kernels_of(module: ModuleOp) -> list[KernelFuncOp]:
    return [op for op in module.body.ops if isinstance(op, KernelFuncOp)]


def launches_in(op: Operation) -> Iterator[LaunchOp]:
    """Yield the launches in a module or a function, in program order."""
    for region in op.regions if not isinstance(op, KernelFuncOp) else ():
        for inner in (x for block in region.blocks for x in block.ops):
            if isinstance(inner, LaunchOp):
                yield inner
            elif inner.regions:
                yield from launches_in(inner)


class KernelTable(dict[str, KernelFuncOp]):
    """The kernels of a module by name. Whatever adds or removes one goes through this table."""

    def __init__(self, module: ModuleOp) -> None:
        super().__init__((kernel.symbol, kernel) for kernel in kernels_of(module))
        self._functions = {function.sym_name.data for function in functions_of(module)}
        self._last: dict[Operation, str] = {}
        """The name of the last kernel that was put after each function."""

    @staticmethod
    def around(op: Operation) -> KernelTable:
        """Return the table of the module that is, or that holds, the operation."""
        module = op.get_toplevel_object()
        assert isinstance(module, ModuleOp), f"{op.name} is in no module"
        if "kernel_table" not in vars(module):
            vars(module)["kernel_table"] = KernelTable(module)
        table: KernelTable = vars(module)["kernel_table"]
        return table

    def define(self, kernel: KernelFuncOp, user: Operation) -> Symbol:
        """Put a new kernel after the function that holds `user`, under a name of its own."""
        if kernel.parent is None:
            while not isinstance(parent := user.parent_op(), ModuleOp):
                assert parent is not None
                user = parent
            purpose = re.sub(r"^kernel_\d+_?|\W", "", kernel.symbol, flags=re.ASCII)
            numbers = itertools.count(len(self))
            names = (f"kernel_{n}_{purpose}"[:_LONGEST_NAME].rstrip("_") for n in numbers)
            name = next(x for x in names if x not in self and x not in self._functions)
            kernel.properties["name"] = LiteralAttr.of(Symbol(name))
            parent.body.block.insert_op_after(kernel, self.get(self._last.get(user, ""), user))
            self[name], self._last[user] = kernel, name
        return Symbol(kernel.symbol)

    def replace(self, old: KernelFuncOp, new: KernelFuncOp) -> None:
        assert old.parent is not None
        new.properties["name"], new.location = old.properties["name"], old.location
        self[old.symbol] = new
        old.parent.insert_op_after(new, old)
        old.parent.detach_op(old)

    def detach_all(self) -> None:
        for kernel in self.values():
            assert kernel.parent is not None
            kernel.parent.detach_op(kernel)
        self.clear()
        self._last.clear()
