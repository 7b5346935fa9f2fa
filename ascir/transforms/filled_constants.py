"""A constant that the model fills in slice by slice becomes a value, which is computed at load.

Each write becomes a copy of the whole tensor, so one that depends on an input stays a write.
"""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.analysis.storage import Storage, StorageAnalysis
from ascir.dialects.registry import operation_class
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.ir import effects, is_tensor, sizes, tensor_type
from ascir.ir.function import arguments_of
from ascir.transforms.pure_forms import pure_form

_SCATTERS = {"aten.slice.Tensor": "aten.slice_scatter", "aten.select.int": "aten.select_scatter"}
_KEEP_ELEMENTS_APART = ("aten.contiguous", "aten.permute")
Path = tuple[TorchOp, ...]
"""The views that lead from a tensor to a part of it."""


def functionalize_constants(block: Block) -> None:
    function = block.parent_op()
    if isinstance(function, FuncOp) and any(map(_writes_a_part, block.ops)):
        for whole, steps in _filled(function).items():
            while steps and steps[-1].key in _SCATTERS:
                steps.pop()
            if steps and _is_private(whole) and (span := _span(whole, steps)):
                _rewrite(whole, steps, span)


def _writes_a_part(op: Operation) -> bool:
    if not isinstance(op, TorchOp) or effects.is_pure(op):
        return False
    makers = (x.owner for x in effects.written_operands(op))
    return any(isinstance(maker, TorchOp) and maker.key in _SCATTERS for maker in makers)


def _filled(function: FuncOp) -> dict[SSAValue, list[TorchOp]]:
    """The tensors that depend on no input, each with its views and writes in order."""
    arguments = arguments_of(function)
    storage = StorageAnalysis(function.body.block, arguments)
    weights = (x.ssa for x in arguments if x.is_weight)
    fixed = set[SSAValue](x for x in weights if not storage.of(x).is_written)
    varying: set[Storage] = set()
    wholes: dict[SSAValue, SSAValue] = {}
    steps: dict[SSAValue, list[TorchOp]] = {}
    for op in function.body.block.ops:
        is_fixed = all(x in fixed and storage.of(x) not in varying for x in op.operands)
        is_fixed = is_fixed and all(map(_is_static, op.results))
        if is_fixed and isinstance(op, TorchOp) and (op.key in _SCATTERS or pure_form(op)):
            whole = wholes[op.results[0]] = wholes.get(op.operands[0], op.operands[0])
            steps.setdefault(whole, []).append(op)
            fixed.update(op.results)
        elif is_fixed and effects.is_pure(op):
            fixed.update(op.results)
        else:
            varying.update(map(storage.of, storage.writers.get(op, ())))
    return {whole: own for whole, own in steps.items() if storage.of(whole) not in varying}


def _is_static(value: SSAValue) -> bool:
    return is_tensor(value) and not sizes.symbols_of(*tensor_type(value).shape)


def _is_private(value: SSAValue) -> bool:
    """Whether nothing else leads to its memory."""
    while isinstance(op := value.owner, TorchOp) and effects.is_pure(op):
        if not effects.may_alias(op):
            return True
        is_plain = op.key in _KEEP_ELEMENTS_APART or Fact.RESHAPES in facts_of(op.key)
        if not is_plain or not (value := op.operands[0]).has_one_use():
            break
    return False


def _span(whole: SSAValue, steps: Sequence[TorchOp]) -> list[TorchOp] | None:
    """Those that use it up to the last write. None if one of them could see a later write."""
    own, parts = set(steps), {whole, *(step.results[0] for step in steps)}
    span, op = [], whole.owner
    while op is not steps[-1]:
        assert isinstance(op, Operation) and op.next_op is not None
        if not parts.isdisjoint((op := op.next_op).operands):
            only_reads = effects.is_pure(op) and not effects.may_alias(op)
            if not isinstance(op, TorchOp) or not (op in own or only_reads):
                return None
            span.append(op)
    return span


def _rewrite(whole: SSAValue, steps: Sequence[TorchOp], span: Sequence[TorchOp]) -> None:
    own, paths, latest = set(steps), {whole: Path()}, whole
    parts = (whole, *(step.results[0] for step in steps))
    later = {use.operation for part in parts for use in part.uses}.difference(span)
    for op in span:
        path = paths.get(op.operands[0], ())
        if op in own and op.key in _SCATTERS:
            paths[op.results[0]] = (*path, op)
            continue
        op.operands = [_along(latest, paths[x], op)[-1] if x in paths else x for x in op.operands]
        if op in own:
            paths[op.results[0]], latest = path, _written(latest, path, op)
    for part, path in paths.items():
        if any(use.operation in later for use in part.uses):
            view = _along(latest, path, steps[-1])[-1]
            part.replace_uses_with_if(view, lambda use: use.operation in later)
    for step in reversed(steps):
        assert step.parent is not None
        step.parent.erase_op(step)


def _along(whole: SSAValue, path: Path, place: Operation) -> list[SSAValue]:
    """The whole, and then each of its views."""
    values = [whole]
    for view in path:
        values.append(_insert(view.key, view, view.results[0], place, self=values[-1]))
    return values


def _written(whole: SSAValue, path: Path, write: TorchOp) -> SSAValue:
    """The whole as the write would leave it."""
    name = pure_form(write)
    assert name is not None
    value = _insert(name, write, write.results[0], write)
    sources = _along(whole, path[:-1], write)
    for view, source in reversed(list(zip(path, sources, strict=False))):
        value = _insert(_SCATTERS[view.key], view, source, write, self=source, src=value)
    return value


def _insert(
    name: str, like: TorchOp, gives: SSAValue, place: Operation, /, **changes: SSAValue
) -> SSAValue:
    assert isinstance(gives.owner, Operation) and place.parent is not None
    op = operation_class(name).call(
        like.arguments() | changes,
        [gives.type],
        attributes=gives.owner.attributes,
        location=like.location,
    )
    place.parent.insert_op_before(op, place)
    return op.results[0]
