"""A function of IR, with the PyTorch program that is its reference."""

from dataclasses import dataclass

from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ascir.errors import AscirError
from ascir.export_fx import export_call
from ascir.frontend.meta_check import check_calls
from ascir.ir import arguments_of, describe_location, effects, main_function
from ascir.rewrite import PassContext
from ascir.targets.catalog import find_target
from ascir.targets.inventory import Quality, operations_with
from ascir.transforms.decompose import Decompose
from ascir.verification.random_inputs import random_inputs
from ascir.verification.result import listed


@dataclass(frozen=True)
class IRProgram:
    module: ModuleOp
    """The function as it was written, which is what gets compiled."""
    reference: ExportedProgram
    """The same calls in PyTorch, at one choice of the sizes, with random inputs and weights."""
    notes: tuple[str, ...]
    """The assumptions that the reference had to make."""


def ir_program(function: FuncOp) -> IRProgram:
    """Build the reference. No pass touches it, but an npu operation becomes its definition."""
    module = ModuleOp([function := function.clone()])
    check_calls(module)
    unused = [] if function.function_type.outputs else _return_unused(function)
    plain = module.clone()
    if fused := sorted({op.name for op in module.walk() if op.name.startswith("npu.")}):
        calls = (key for key in operations_with(Quality.DECOMPOSITION) if key.startswith("aten."))
        Decompose(legal_ops=tuple(calls)).run(PassContext(find_target("cpu")), plain)
    _require_eager_meaning(plain)
    # An npu operation may rest on what its pattern proved, such as tables in [-1, 1].
    values = random_inputs(main_function(plain), are_small=bool(fused))
    shown = [
        f"{argument.name} {list(value.shape)}" if hasattr(value, "shape") else argument.name
        for argument, value in zip(arguments_of(function), values, strict=True)
    ]
    notes = listed("random values for", shown) + listed("decomposed in the reference", fused)
    notes += listed("it returns nothing, so these are its outputs", unused)
    return IRProgram(module, export_call(plain, values), tuple(notes))


def _return_unused(function: FuncOp) -> list[str]:
    """Make results of the values that nothing uses, and return their names."""
    *body, end = function.body.block.ops
    end.operands = [x for op in body if effects.is_pure(op) for x in op.results if not x.first_use]
    function.update_function_type()  # type: ignore[no-untyped-call]
    return [x.name_hint or "unnamed" for x in end.operands]


def _require_eager_meaning(module: ModuleOp) -> None:
    for op in module.walk():
        if op.name.startswith(("host.", "kernel.", "npu.", "torch.npu.")):
            raise AscirError(
                f"{describe_location(op)}: eager has no {op.name}, so there is no reference; "
                "give the IR from before the pass that makes it, such as --lower"
            )
