"""Splits a function into its work at load and its work at each call."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from ascir.dialects import host
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.errors import AscirError
from ascir.ir import (
    FuncOp,
    ModuleOp,
    Operation,
    SSAValue,
    Term,
    arguments_of,
    describe_location,
    functions_of,
)
from ascir.ir.function import STATE, is_private, mark_arguments
from ascir.rewrite import Edit, EditPass, Insert, Pass, PassContext, current_graphs
from ascir.rewrite.functions import make_public, pin_target, split_stages
from ascir.rewrite.graph import Graph
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality


class HoistToLoad(Pass):
    """Run what depends on weights alone once, at load, and put the rest in `host.forward`."""

    name = "hoist-to-load"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        graphs = list(current_graphs(module, context.target))
        for graph in graphs:
            for op in graph.block.ops:
                if reason := _why_not_lowered(op, graph):
                    raise AscirError(
                        f"{describe_location(op)}: {op.name} cannot be lowered: {reason}"
                    )
        if graphs and all(map(is_private, functions := functions_of(module))):
            make_public(functions)  # From here on, private is for layers and fallbacks.
        for graph in graphs:
            if isinstance(function := graph.block.parent_op(), FuncOp):
                weights = (x.ssa for x in graph.arguments if x.is_weight)
                if written := {x for x in weights if not graph.value(x).is_constant}:
                    mark_arguments(function, written, STATE)
                pin_target(function, context.target)
                split_stages(function, set(filter(graph.runs_at_load, graph.block.ops)))


def _why_not_lowered(op: Operation, graph: Graph) -> str | None:
    if isinstance(op, FusedOp) and not isinstance(op, PackedLinearOp):
        selection = graph.node(op).implementations()
        return "run --lower instead" if selection.best_call else selection.why_not(Quality.ATEN)
    if not isinstance(op, LaunchOp):
        return None
    if (support := graph.target.kernels) is None:
        return f"{graph.target} has no kernel compiler"
    if op.kernel.segments:
        return "its kernel still has segments; run --lower-kernels first"
    return (
        "its flags are for Triton, not for a CPU"
        if op.literal("flags") and support.can_raise
        else None
    )


def editable_functions(module: ModuleOp, step: Pass) -> list[FuncOp]:
    """Return the functions that a host pass may edit, which are those with no releases yet."""
    functions = functions_of(module)
    if functions and not host.is_lowered(module):
        raise AscirError(f"--{step.name} takes the IR that --{HoistToLoad.name} gives")
    return [function for function in functions if host.RELEASES not in function.attributes]


class Stages:
    """The two stages of a lowered function."""

    def __init__(self, function: FuncOp) -> None:
        forward = host.forward_of(function)
        assert forward is not None
        self.function, self.forward, self.arguments = function, forward, arguments_of(function)
        self.inputs = {x.ssa for x in self.arguments if not x.is_weight}
        self._state = {x.ssa for x in self.arguments if x.is_state}
        self._at_load: dict[Hashable, Term] = {}

    def is_known_at_load(self, value: SSAValue) -> bool:
        block = self.function.body.block
        return block in (value.owner, value.owner.parent) and value not in self.inputs

    def is_constant(self, value: SSAValue) -> bool:
        """Return whether its contents, too, are known at load."""
        return self.is_known_at_load(value) and value not in self._state

    def at_load(
        self, user: Operation, kind: type[host.HostOp], *arguments: Any, gives: Any
    ) -> tuple[Term, list[Edit]]:
        """Return the result of a call that is made once at load, and the edits that it needs."""
        if (key := (kind, arguments)) in self._at_load:
            return self._at_load[key], []
        call = kind.plan(*arguments, gives=gives)
        self._at_load[key] = call.result
        anchor = user if user.parent is self.forward.parent else self.forward
        return call.result, [Insert(call, anchor, user)]


class HostPass(EditPass):
    """A pass that edits each public function, before its layers are outlined."""

    def edits_of(self, stages: Stages, target: Target) -> Iterable[Edit]:
        raise NotImplementedError

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for function in editable_functions(module, self):
            if not is_private(function):
                yield from self.edits_of(Stages(function), context.target)
