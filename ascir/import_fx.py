"""Translates an exported program into the torch dialect, by schema and without optimising.

In-place operations stay as they are: passes treat them as effects, so aliasing and mutation are
eager's own, and no program is traced again for their sake.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Region, SSAValue

from ascir.errors import AscirError
from ascir.frontend.assumptions import assumptions_of
from ascir.frontend.autocast import Autocast
from ascir.frontend.blocks import BlockImporter
from ascir.frontend.guards import Arithmetic, read_guards
from ascir.frontend.loading import ProgramSource, load_program
from ascir.frontend.symbols import Symbols
from ascir.frontend.traced import TYPICAL_SIZES, Traced, from_export
from ascir.frontend.values import Values
from ascir.ir import LiteralAttr, function
from ascir.ir.function import GUARDS_ATTRIBUTE
from ascir.runtime.memory import neighbours
from ascir.runtime.weights import storage_groups
from ascir.utils.collector import collecting_only_young_cycles


class CannotImport(AscirError):
    """The graph holds something that the torch dialect cannot."""


@dataclass(frozen=True)
class Imported:
    module: ModuleOp
    traced: Traced

    @property
    def example_sizes(self) -> Mapping[str, int]:
        return Symbols(self.traced).examples

    @property
    def size_hints(self) -> Mapping[str, int]:
        """Return, by symbol, the typical sizes that the exporter noted."""
        typical = self.traced.graph_module.meta.get(TYPICAL_SIZES, {})
        return {name: typical[n] for name, n in self.example_sizes.items() if n in typical}


def import_program(program: ProgramSource) -> ModuleOp:
    """Returns the IR of an `ExportedProgram` or a `.pt2` file, as an xDSL `ModuleOp`."""
    return import_with_state(program).module


def import_with_state(source: ProgramSource) -> Imported:
    return import_traced(from_export(load_program(source)))


@collecting_only_young_cycles()
def import_traced(traced: Traced) -> Imported:
    try:
        values = Values(Symbols(traced), traced.device)
        autocast = Autocast.around(traced.graph_module)
        main = _import_function(traced, values, autocast)
    except AscirError as error:
        raise CannotImport(str(error)) from None
    if traced.code is not None:
        assumptions = assumptions_of(main, values, traced.code, autocast)
        traced = replace(traced, signature=replace(traced.signature, assumptions=assumptions))
    return Imported(ModuleOp([main]), traced)


def _import_function(traced: Traced, values: Values, autocast: Autocast | None) -> FuncOp:
    importer = BlockImporter(values)
    names = {given.node: given.name for given in traced.user_inputs}
    # Two storages may have one memory too, as after `from_numpy`.
    groups = (*storage_groups(traced.weights), *neighbours(traced.weights))
    shared = {name for group in groups if len(group) > 1 for name in group}
    inputs: dict[Node, Any] = {node: None for node, _ in traced.placeholders}
    attributes = []
    by_target: dict[str | None, SSAValue] = {}
    specs = {node: spec for node, spec in traced.placeholders if spec.kind is not InputKind.TOKEN}
    nodes = list(specs)
    for (node, spec), argument in zip(specs.items(), importer.add_arguments(nodes), strict=True):
        described = _describe_argument(node, spec, names, values)
        if spec.target in shared:
            described[function.SHARED] = LiteralAttr.of(True)
        fixed = described.get(function.VALUE)
        inputs[node] = fixed.value if isinstance(fixed, LiteralAttr) else argument
        attributes.append(DictionaryAttr(described))
        by_target[spec.target or spec.arg.name] = argument

    guards = dict.fromkeys(read_guards(values.symbols))
    for guard in guards:
        if isinstance(guard, Arithmetic):
            importer.assume(guard, nodes[-1])
    outputs = importer.run(traced.graph_module, list(inputs.values()), autocast)
    results = []
    written: dict[Any, SSAValue] = {}
    for value, output in zip(outputs, traced.output_specs, strict=True):
        if output.kind.name.endswith("_MUTATION"):
            target = by_target[output.target]
            operands = {"self": target, "src": value}
            written[value] = importer.emit("aten.copy_", operands, [target.type])[0]
        elif output.kind is OutputKind.USER_OUTPUT:
            is_ssa = isinstance(value, SSAValue)
            results.append(written.get(value, value) if is_ssa else importer.constant(value))
        elif output.kind is not OutputKind.TOKEN:
            raise AscirError("the program computes gradients; ascir compiles inference")

    block = importer.block
    block.add_op(ReturnOp(*results))
    kind = (block.arg_types, [result.type for result in results])
    main = FuncOp("main", kind, Region(block), arg_attrs=ArrayAttr(attributes))
    on_sizes = tuple(guard for guard in guards if not isinstance(guard, Arithmetic))
    facts = {function.RANGES: values.symbols.ranges(), GUARDS_ATTRIBUTE: on_sizes}
    main.attributes.update({key: LiteralAttr.of(fact) for key, fact in facts.items() if fact})
    return main


def _describe_argument(
    node: Node, spec: InputSpec, names: Mapping[Node, str], values: Values
) -> dict[str, Attribute]:
    example = node.meta.get("val")
    described = values.order_attribute(example)
    if spec.kind is not InputKind.USER_INPUT:
        return {function.WEIGHT: LiteralAttr.of(spec.target), **described}
    if hasattr(spec.arg, "value"):
        described[function.VALUE] = LiteralAttr.of(values.literal(spec.arg.value))
    elif isinstance(example, int | torch.SymInt):
        described[function.VALUE] = LiteralAttr.of(values.literal(example))
    return {function.INPUT: LiteralAttr.of(names[node]), **described}
