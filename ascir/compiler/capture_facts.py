"""What graph capture must know of a lowered program, and why it cannot capture one."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.analysis.storage import StorageAnalysis, with_separate_arguments
from ascir.dialects.torch import Fact, collectives, facts_of, vendor_operator
from ascir.dialects.torch.binding import bind_symbol
from ascir.dialects.torch.ops import HigherOrderOp, TorchOp
from ascir.dialects.torch.traits import is_wait, uses_rng
from ascir.hosts import RUN_ON_THE_HOST
from ascir.ir import Bounds, DType, describe_location, sizes
from ascir.ir.call import tensors_in
from ascir.ir.function import arguments_of, bounds_of, main_function
from ascir.ir.types import NUMBER_TYPES, ObjectType, is_tensor, tensor_type
from ascir.rewrite.reuse import current_graph
from ascir.runtime.capture_facts import CaptureFacts
from ascir.targets.catalog import Target

_FIXED_LOOPS = ("map_impl", "scan", "associative_scan")


def capture_facts(module: ModuleOp, target: Target) -> CaptureFacts:
    function = main_function(module)
    block, bounds, arguments = function.body.block, bounds_of(function), arguments_of(function)
    storage = with_separate_arguments(function)  # Capture sees for itself which inputs overlap.
    inputs = [argument for argument in arguments if not argument.is_weight]
    numbers = {x.ssa for x in inputs if _is_host_number(x.ssa)}
    found = _refusals(block, bounds, target, storage)
    refused = [(op, reason) for op, reason in found if numbers.isdisjoint(op.operands)]
    if refused:  # What runs once, at load, is no part of a graph.
        graph = current_graph(block, bounds, target)
        refused = [(op, reason) for op, reason in refused if not graph.runs_at_load(op)]
    return CaptureFacts(
        tuple(dict.fromkeys(reason for _, reason in refused)),
        tuple(index for index, x in enumerate(inputs) if storage.of(x.ssa).is_written),
        tuple(index for index, x in enumerate(inputs) if x.ssa in numbers),
        tuple(a.name for a in arguments if a.is_weight and storage.of(a.ssa).is_written),
        tuple(index for index, x in enumerate(inputs) if x.has_own_storage),
    )


def _is_host_number(value: SSAValue) -> bool:
    users = [use.operation for use in value.uses]
    return (
        is_tensor(value)
        and tensor_type(value).device == "cpu"
        and all(isinstance(user, TorchOp) and Fact.ITEM in facts_of(user.key) for user in users)
    )


def _refusals(
    block: Block, bounds: Bounds, target: Target, storage: StorageAnalysis
) -> Iterator[tuple[Operation, str]]:
    """Yield each reason, with the operation of this block that is or holds its cause."""
    bounds = bounds.copy()
    for op in block.ops:
        bind_symbol(op, bounds)
        reason = None
        if isinstance(op, HigherOrderOp):
            reason = _control_flow_reason(op)
            for inner in (region.block for region in op.regions):
                found = _refusals(inner, bounds, target, StorageAnalysis(inner, []))
                yield from ((op, nested) for _, nested in found)
        elif isinstance(op, TorchOp):
            reason = _value_reason(op, bounds) or _operator_reason(op, target, storage)
        if reason:
            yield op, f"{describe_location(op)}: {op.name.removeprefix('torch.')} {reason}"


def _control_flow_reason(op: HigherOrderOp) -> str | None:
    name = op.name.rpartition(".")[2]
    if name == "while_loop" or (name == "cond" and is_tensor(op.arguments()["arguments"][0])):
        return "decides on the host, from a tensor's value, what runs next"
    return None if name in ("cond", *_FIXED_LOOPS) else "may do work on the host"


def _value_reason(op: TorchOp, bounds: Bounds) -> str | None:
    operands, results = tensors_in(tuple(op.operands)), tensors_in(tuple(op.results))
    if op.schema.namespace == "npu":  # Attention also gives its dropout's seed, on the host.
        results = [result for result in results if result.first_use]
    if Fact.READS_LAYOUT in facts_of(op.schema.name):
        return None
    for value in (*operands, *results):
        if (device := tensor_type(value).device) is not None:
            return f"uses a tensor on {device}, and a graph replays only its own device's work"
    if any(isinstance(value.type, ObjectType) for value in op.operands):
        return "takes an object or a sparse tensor, which a graph cannot hold"
    gives_number = any(isinstance(result.type, NUMBER_TYPES) for result in op.results)
    if operands and gives_number and op.schema.namespace == "aten":
        return "reads a tensor's value on the host"
    fresh = [x for x in _symbols_in(results) - _symbols_in(operands) if x not in bounds.ranges]
    # A size that is a number's doing is refused where the number is read, if at all.
    takes_numbers = len(operands) < len(op.operands) or op.key == "aten.slice.Tensor"
    if not takes_numbers and any(not name.startswith(sizes.OPAQUE_STEM) for name in fresh):
        return "gives a size that depends on data"
    return None


def _symbols_in(tensors: Sequence[SSAValue]) -> frozenset[str]:
    return sizes.symbols_of(*(size for tensor in tensors for size in tensor_type(tensor).shape))


def _operator_reason(op: TorchOp, target: Target, storage: StorageAnalysis) -> str | None:
    schema, operator = op.schema, op.schema.operator
    if collectives.communicates(schema) or is_wait(op):
        return "communicates with other devices, which ascir does not capture"
    if schema.is_foreign and op.SCHEMA is None:
        return "is a custom operator, which may do work on the host"
    if operator == "_print":
        return "prints on the host"
    if Fact.SYNCHRONIZES in facts_of(schema.name):
        return "reads a tensor's value on the host"
    if "indices" in schema.defaults and operator.strip("_").startswith(("index", "unsafe_index")):
        indices = tensors_in(op.arguments()["indices"])
        if any(tensor_type(index).dtype in (DType.bool, DType.u8) for index in indices):
            return "counts its mask on the host; torch.where and masked_fill do not"
    if Fact.READS_OFFSET in facts_of(schema.name) and storage.of(op.operands[0]).is_argument:
        return "depends on, or changes, where an input lies in its storage"
    if uses_rng(op) and not target.replays_rng:
        return "draws random numbers, and a replay on Ascend may repeat them"
    return _vendor_reason(op, target) if target.has_vendor_library else None


def _vendor_reason(op: TorchOp, target: Target) -> str | None:
    vendor = vendor_operator(op.schema.name)
    why_not = vendor and vendor.why_not_captured
    if why_not and (reason := why_not(target.series, op.arguments())):
        return f"{reason}; compile the model with capture=True"
    reason = RUN_ON_THE_HOST.get(op.key)
    return reason and f"{reason}, since torch_npu lacks it"
