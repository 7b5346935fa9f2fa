"""Compiles a step's backward, once for each set of roots that a loss uses."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascir.compiler.graph_compiler import GraphCompiler
from ascir.compiler.pass_manager import PassManager
from ascir.compiler.reproducer import leaving_reproducer
from ascir.frontend.tracing import flat_signature
from ascir.import_fx import Imported
from ascir.ir import ModuleOp, is_tensor, layouts, main_function
from ascir.ir.function import annotate_arguments
from ascir.rewrite import PassContext
from ascir.rewrite.extraction import literals
from ascir.runtime.memory import storage_key
from ascir.runtime.program import CompiledProgram
from ascir.torch_internals.dispatch import disable_current_modes
from ascir.training.held import without_callers_hooks
from ascir.training.partition import StepParts
from ascir.training.recording import reason_of
from ascir.transforms.autograd.partition import SAVED, TANGENT
from ascir.transforms.autograd.tangents import DropTangents, numbered_by

_DECIDED = frozenset({"merge_projections", "unflattened_matmul"})
"""The rules that ran before autograd, which leaves matmuls in their cheapest form."""


def compile_half(
    compiler: GraphCompiler, joint: Imported, module: ModuleOp, direction: Any
) -> CompiledProgram:
    """Compile the forward or the backward of a joint program. A backward takes one list."""
    options = compiler.options
    options = replace(options, direction=direction, disabled=options.disabled | _DECIDED)
    names = joint.traced.signature.names if direction == "forward" else ("given",)
    signature = flat_signature(names, len(main_function(module).function_type.outputs))
    return replace(compiler, options=options).compile_imported(
        replace(joint, module=module), signature
    )


@dataclass(frozen=True)
class Backward:
    """A backward is compiled for the tangents of certain roots."""

    program: Callable[[list[Any]], Sequence[Any]]
    orders: Mapping[int, list[int]]
    """The order of strides in which it takes the tangent of each of those roots."""
    reads: Sequence[int]
    """The saved values that it takes after the tangents."""


class Backwards:
    """Each backward is compiled at its first call, which shows the roots that the loss uses."""

    def __init__(
        self, compiler: GraphCompiler, joint: Imported, parts: StepParts, orders: list[list[int]]
    ) -> None:
        self.warn, self._compiler, self._joint, self._parts = compiler.warn, compiler, joint, parts
        self._tangent_orders = orders
        self._saved_orders: list[layouts.Order] | None = None
        self._compiled: dict[frozenset[int], Backward | None] = {}
        self._lock = threading.Lock()

    def note_layouts(self, saved: Sequence[Any]) -> None:
        """Plan for the layouts of the values that the first forward saves."""
        if self._saved_orders is None:
            self._saved_orders = [
                layouts.order_of(tuple(x.shape), x.stride()) if storage_key(x) else ()
                for x in saved
            ]

    def for_roots(self, given: frozenset[int]) -> Backward | None:
        """Return the backward that takes these roots' tangents, or None if it is left to eager."""
        with self._lock:
            if given not in self._compiled:
                try:
                    with disable_current_modes(), without_callers_hooks():
                        program, reads = self._compile(given)
                except Exception as error:  # A program that trains in eager must train.
                    reason = reason_of(error)
                    self.warn(f"ascir leaves a backward to eager PyTorch, unoptimised: {reason}")
                    self._compiled[given] = None
                else:
                    orders = {root: self._tangent_orders[root] for root in sorted(given)}
                    self._compiled[given] = Backward(
                        self._compiler.announce(program), orders, reads
                    )
            return self._compiled[given]

    def _compile(self, given: frozenset[int]) -> tuple[CompiledProgram, list[int]]:
        roots, whole = self._parts.paths.roots, self._parts.backward
        reached = frozenset().union(*(roots[number].reaches for number in given))
        inputs = range(len(self._joint.traced.signature.names))
        dropping = DropTangents(
            roots=tuple(number for number in range(len(roots)) if number not in given),
            gradients=tuple(place for place in inputs if place not in reached),
        )
        target, _ = self._compiler.placement(self._joint.traced.device)
        with leaving_reproducer(lambda: whole):
            PassManager(PassContext(target), module := whole.clone()).run(dropping)
        function, saved_orders = main_function(module), self._saved_orders or []
        reads, tangents = numbered_by(function, SAVED), numbered_by(function, TANGENT)
        orders = {x: saved_orders[n] for x, n in reads.items() if is_tensor(x)}
        orders |= {x: tuple(self._tangent_orders[root]) for x, root in tangents.items()}
        unusual = {x: order for x, order in orders.items() if list(order) != sorted(order)}
        annotate_arguments(
            function,
            {x: literals({layouts.ORDER_ATTRIBUTE: order}) for x, order in unusual.items()},
        )
        program = compile_half(self._compiler, self._joint, module, "backward")
        if estimate := program.report.estimate:  # It starts from fused gradients, not from eager's.
            program.report = replace(program.report, estimate=replace(estimate, eager=None))
        return program, list(reads.values())
