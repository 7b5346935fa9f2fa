"""Prints the host's side of a generated kernel: its operands, its results and the launch."""

import contextlib
import itertools
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ascir.codegen.python_values import python_tuple
from ascir.codegen.scope import ModuleScope
from ascir.codegen.source import Lines, python_size
from ascir.dialects.kernel import Kernel, LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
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
from ascir.lower.schedule import widths_of
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.graph import Graph


class LaunchPrinter:
    def __init__(self, module: ModuleScope, graph: Graph, bounds: Bounds) -> None:
        self.module, self.graph, self.bounds, self.code = module, graph, bounds, module.code
        self.fitted: dict[SSAValue, dict[tuple[Size | None, ...], str]] = {}
        """The variables that hold each operand, by the strides that kernels assume."""

    def launch(self, op: LaunchOp, lines: Lines) -> None:
        kernel = self.graph.node(op).kernel()
        if unproved := self._unproved_extents(kernel):
            lines.add_wrapped("check_extents(", list(map(self.code, unproved)), ")")
        pairs = zip(op.operands, kernel.strides, strict=False)
        buffers = [self._fitted(operand, strides, lines) for operand, strides in pairs]
        with contextlib.ExitStack() as stack:
            read = buffers[: len(kernel.inputs)]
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
                    lines.add(f"{name} = {self._allocation(result, kernel.strides[n])}")
                    buffers.append(name)
            pitches = {
                str(stride): f"{buffer}.stride({axis})"
                for buffer, strides in zip(
                    buffers[: len(op.operands)], kernel.strides, strict=False
                )
                for axis, stride in enumerate(strides)
                if not self.bounds.knows(stride)
            }

            def size(size: Size) -> str:
                return python_size(size, lambda name: pitches.get(name) or self.module.symbol(name))

            weights = map(
                self._is_large_weight, op.operands if lines is not self.module.load else ()
            )
            watched = set(itertools.compress(read, weights))
            callee, arguments = self.module.kernels.launch(kernel, buffers, size, watched)
            lines.add_wrapped(f"{callee}(", arguments, ")")

    def bags(self, op: EmbeddingBagsOp, lines: Lines) -> None:
        printer = self.module.kernels.bags_printer(op)
        given, fresh, load = op.arguments(), self.module.names.fresh, self.module.load

        def dense(x: SSAValue) -> str:
            return self._fitted(x, layouts.dense_strides(tensor_type(x).shape), lines)

        tables = list(map(dense, given["tables"]))
        buffers = {x: dense(given[x]) for x in printer.read}
        buffers |= {"first": tables[0], "places": fresh("places"), "layout": fresh("layout")}
        are_fixed = all(self.graph.value(table).is_constant for table in given["tables"])
        place, tail = (load, "], keeps=True)") if are_fixed else (lines, "])")
        place.add_wrapped(f"{buffers['places']} = table_places([", tables, tail)
        if layout := printer.layout:
            place = lines if sizes.symbols_of(*layout) else load
            head = f"{buffers['layout']} = numbers_on(device, ("
            place.add_wrapped(head, list(map(self.code, layout)), "))", single=",")
        for name, result in zip(("out", "faults"), op.results, strict=True):
            if name in printer.buffers:
                buffers[name] = self.module.define(result)
                strides = layouts.dense_strides(tensor_type(result).shape)
                lines.add(f"{buffers[name]} = {self._allocation(result, strides)}")
        rows = self.code(tensor_type(op.results[0]).shape[0])
        callee, arguments = self.module.kernels.launch_bags(printer, buffers, rows)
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

    def _unproved_extents(self, kernel: Kernel) -> list[Size]:
        """Export takes a dynamic size to be 2 or more. Below that, `n - 2` shortens a buffer."""
        extents = (n for segment in kernel.segments for n in (*segment.rows, *widths_of(segment)))
        return [n for n in dict.fromkeys(extents) if not self.bounds.at_most(0, n)]

    def _sizes(self, values: Sequence[Size | None]) -> str:
        return python_tuple(list(map(self.code, values)))

    def _fitted(self, operand: SSAValue, strides: Strides, lines: Lines) -> str:
        """A variable that is sure to hold the operand with the strides that a kernel assumes."""
        value, kind = self.graph.value(operand), tensor_type(operand)
        is_written = self.graph.storage.of(operand).is_written
        is_packed = isinstance(operand.owner, PackedLinearOp) and not sizes.symbols_of(*kind.shape)
        is_own = is_packed or isinstance(operand.owner, LaunchOp)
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
