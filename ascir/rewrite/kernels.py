"""Puts the kernels that passes build into the module."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ascir.dialects.host import is_lowered
from ascir.dialects.kernel.functions import KernelFuncOp, KernelTable, LaunchOp, launches_in
from ascir.ir import Call, LiteralAttr, ModuleOp, functions_of
from ascir.rewrite.context import PassContext
from ascir.rewrite.edits import Edit, Name, Replace, apply_edits
from ascir.rewrite.functions import pin_target
from ascir.rewrite.graph import Node
from ascir.rewrite.passes import Pass
from ascir.rewrite.reuse import current_graphs
from ascir.targets.catalog import KernelSupport


class Relaunched(NamedTuple):
    """A kernel whose launches change too. Each call keeps the results, and may add flags."""

    kernel: KernelFuncOp
    calls: Sequence[Call]


class KernelPass(Pass):
    """A pass that builds a new kernel for each one that it changes, and keeps the name.

    Segments suit any target, but the loops that such a pass builds suit only its own.
    """

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        raise NotImplementedError

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> KernelFuncOp | Relaunched:
        raise NotImplementedError

    def run(self, context: PassContext, module: ModuleOp) -> None:
        table, support = KernelTable.around(module), context.target.kernels
        if not (chosen := {x for x in table.values() if support and self.applies_to(x, support)}):
            return
        launches = collections.defaultdict[KernelFuncOp, list[Node]](list)
        for graph in current_graphs(module, context.target):
            for op in graph.block.ops:
                if isinstance(op, LaunchOp) and op.kernel in chosen:
                    launches[op.kernel].append(graph.node(op))
        edits: list[Edit] = []
        for kernel, nodes in launches.items():
            if isinstance(new := self.rewrite(context, kernel, nodes), Relaunched):
                for node, call in zip(nodes, new.calls, strict=True):
                    edits.append(Replace(node._op, call, call.results[: len(node.results)]))
                    edits += (Name(x, "flags") for x in call.results[len(node.results) :])
                new = new.kernel
            table.replace(kernel, new)
        apply_edits(edits)
        if not all(table[kernel.symbol].segments for kernel in launches):
            for function in functions_of(module):
                pin_target(function, context.target)


class MergeKernels(Pass):
    """Merge equal kernels, erase unused ones, and number the rest in order of launch."""

    name = "merge-kernels"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        if is_lowered(module):
            return
        table = KernelTable.around(module)
        launches = {launch: launch.kernel for launch in launches_in(module)}
        firsts: dict[Hashable, KernelFuncOp] = {}
        used = dict.fromkeys(launches.values())
        kept = {kernel: firsts.setdefault(kernel.fingerprint(), kernel) for kernel in used}
        table.detach_all()
        for launch, kernel in launches.items():
            launch.properties["kernel"] = LiteralAttr.of(table.define(kept[kernel], launch))
