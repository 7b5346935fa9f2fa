"""Prints the host's side of a generated kernel: its operands, its results and the launch."""

import contextlib
import itertools
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ascir.codegen.kernels import spell_launch
from ascir.codegen.python_values import python_tuple
from ascir.codegen.scope import ModuleScope
from ascir.codegen.source import Lines, python_size
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.embedding import DenseTablesOp, NumbersOnOp
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.hosts import LARGE_WEIGHT_BYTES
from ascir.ir import (
    Bounds,
    Size,
    Strides,
    layouts,
    sizes,
)
from ascir.ir.types import tensor_type
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.graph import Graph


class LaunchPrinter:
    def __init__(self, module: ModuleScope, graph: Graph, bounds: Bounds) -> None:
        self.module, self.graph, self.bounds, self.code = module, graph, bounds, module.code
        self.fitted: dict[SSAValue, dict[tuple[Size | None, ...], str]] = {}
        """The variables that hold each operand, by the strides that kernels assume."""

    def launch(self, op: LaunchOp, lines: Lines) -> None:
        all_strides = op.literal("strides")
        if unproved := op.literal("extents"):
            lines.add_wrapped("check_extents(", list(map(self.code, unproved)), ")")
        pairs = zip(op.operands, all_strides, strict=False)
        buffers = [self._fitted(operand, strides, lines) for operand, strides in pairs]
        with contextlib.ExitStack() as stack:
            read = buffers[: len(op.literal("inputs"))]
            for n, result in enumerate(op.results, len(read)):
                name = self.module.define(result)
                if n < len(op.operands):
                    lines.add(f"{name} = {self.code(op.operands[n])}")
                    storages = list(map(self.graph.storage.of, op.operands))
                    near = (x for x, own in zip(read, storages, strict=False) if own is storages[n])
                    given = ", ".join([name, buffers[n], *near])
                    buffers[n] = self.module.names.fresh(f"{name}_out")
                    stack.enter_context(lines.block(f"with in_place({given}) as {buffers[n]}:"))
                else:
                    lines.add(f"{name} = {self._allocation(result, all_strides[n])}")
                    buffers.append(name)
            pitches = {
                str(stride): f"{buffer}.stride({axis})"
                for buffer, strides in zip(buffers[: len(op.operands)], all_strides, strict=False)
                for axis, stride in enumerate(strides)
                if not self.bounds.knows(stride)
            }

            def size(size: Size) -> str:
                return python_size(size, lambda name: pitches.get(name) or self.module.symbol(name))

            weights = map(
                self._is_large_weight, op.operands if lines is not self.module.load else ()
            )
            watched = set(itertools.compress(read, weights))
            callee, arguments = spell_launch(op, self.module.target, buffers, size, watched)
            lines.add_wrapped(f"{callee}(", arguments, ")")

    def _is_large_weight(self, operand: SSAValue) -> bool:
        value = self.graph.value(operand)
        return value.is_constant and bytes_of(value) >= LARGE_WEIGHT_BYTES

    def _allocation(self, result: SSAValue, strides: Strides) -> str:
        kind = tensor_type(result)
        rest = f"dtype={self.code(kind.dtype)}, device=device"
        if strides == layouts.dense_strides(kind.shape):
            return f"torch.empty({self._sizes(kind.shape)}, {rest})"
        return f"torch.empty_strided({self._sizes(kind.shape)}, {self._sizes(strides)}, {rest})"

    def _sizes(self, values: Sequence[Size | None]) -> str:
        return python_tuple(list(map(self.code, values)))

    def _fitted(self, operand: SSAValue, strides: Strides, lines: Lines) -> str:
        """A variable that is sure to hold the operand with the strides that a kernel assumes."""
        value, kind = self.graph.value(operand), tensor_type(operand)
        is_written = self.graph.storage.of(operand).is_written
        is_packed = isinstance(operand.owner, PackedLinearOp) and not sizes.symbols_of(*kind.shape)
        is_own = is_packed or isinstance(operand.owner, LaunchOp | NumbersOnOp | DenseTablesOp)
        if is_own and value.strides == strides and not is_written:
            return self.code(operand)
        wanted = tuple(s if self.bounds.knows(s) else None for s in strides)
        known = self.fitted.setdefault(operand, {})
        if wanted not in known or is_written:
            name = known.setdefault(wanted, self.module.names.fresh(f"{self.code(operand)}_fit"))
            layout = f"{self._sizes(kind.shape)}, {self._sizes(wanted)}, {self.code(kind.dtype)}"
            place = self.module.load if value.is_constant else lines
            place.add(f"{name} = fit({self.code(operand)}, {layout})")
        return known[wanted]
