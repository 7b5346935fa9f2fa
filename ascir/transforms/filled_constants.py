"""A constant that the model fills in slice by slice becomes a value, which is computed at load.

Each write becomes a copy of the whole tensor, so one that depends on an input stays a write.
"""

from collections.abc import Iterator, Mapping, Sequence

from ascir.analysis.storage import Storage, StorageAnalysis
from ascir.dialects.registry import operation_class
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.ir import (
    Block,
    Call,
    FuncOp,
    Operation,
    SSAValue,
    effects,
    is_tensor,
    sizes,
    tensor_type,
)
from ascir.ir.function import arguments_of
from ascir.ir.terms import Result
from ascir.rewrite import Edit, Erase, Insert, Redirect, apply_edits, call_like
from ascir.transforms.pure_forms import pure_form

_SCATTERS = {"aten.slice.Tensor": "aten.slice_scatter", "aten.select.int": "aten.select_scatter"}
_KEEP_ELEMENTS_APART = ("aten.contiguous", "aten.permute")
Tensor = SSAValue | Result
Path = tuple[TorchOp, ...]
"""The views that lead from a tensor to a part of it."""


def functionalize_constants(block: Block) -> None:
    function = block.parent_op()
    if isinstance(function, FuncOp) and any(map(_writes_a_part, block.ops)):
        for whole, steps in _filled(function).items():
            while steps and steps[-1].key in _SCATTERS:
                steps.pop()
            if steps and _is_private(whole) and (span := _span(whole, steps)):
                apply_edits(_by_value(whole, steps, span))


def _writes_a_part(op: Operation) -> bool:
    if not isinstance(op, TorchOp) or effects.is_pure(op):
        return False
    makers = (x.owner for x in effects.written_operands(op))
    return any(isinstance(maker, TorchOp) and maker.key in _SCATTERS for maker in makers)


def _filled(function: FuncOp) -> dict[SSAValue, list[TorchOp]]:
    """Return the tensors that depend on no input, each with its views and writes in order."""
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
    """Return whether no other value leads to the tensor's memory."""
    while isinstance(op := value.owner, TorchOp) and effects.is_pure(op):
        if not effects.may_alias(op):
            return True
        is_plain = op.key in _KEEP_ELEMENTS_APART or Fact.RESHAPES in facts_of(op.key)
        if not is_plain or not (value := op.operands[0]).has_one_use():
            break
    return False


def _span(whole: SSAValue, steps: Sequence[TorchOp]) -> list[TorchOp] | None:
    """Return the tensor's users up to its last write, or None if one could see a later write."""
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


def _by_value(whole: SSAValue, steps: Sequence[TorchOp], span: Sequence[TorchOp]) -> Iterator[Edit]:
    own, paths = set(steps), {whole: Path()}
    latest: Tensor = whole
    for op in span:
        path = paths.get(op.operands[0], ())
        if op in own and op.key in _SCATTERS:
            paths[op.results[0]] = (*path, op)
            continue
        views = {x: _along(latest, paths[x])[-1] for x in op.operands if x in paths}
        if op in own:
            paths[op.results[0]], latest = path, (written := _written(latest, path, op, views))
            yield Insert(written.call, op)
        else:
            yield Redirect([op], views, op)
    later = {use.operation for part in paths for use in part.uses}.difference(span)
    used = (part for part in paths if any(use.operation in later for use in part.uses))
    yield Redirect(later, {part: _along(latest, paths[part])[-1] for part in used}, steps[-1])
    yield from map(Erase, steps)


def _along(whole: Tensor, path: Path) -> list[Tensor]:
    """Return the whole, and then each of its views."""
    values = [whole]
    for view in path:
        values.append(call_like(view, self=values[-1]).result)
    return values


def _written(whole: Tensor, path: Path, write: TorchOp, views: Mapping[SSAValue, Tensor]) -> Result:
    """Return the whole as the write would leave it."""
    name = pure_form(write)
    assert name is not None
    arguments = write.arguments(lambda x: views.get(x, x))
    value = call_like(write, operation_class(name), **arguments).result
    for view, source in reversed(list(zip(path, _along(whole, path[:-1]), strict=False))):
        like = source.call if isinstance(source, Result) else source.owner
        assert not isinstance(like, Block)
        kind, place = operation_class(_SCATTERS[view.key]), {"self": source, "src": value}
        value = Call(
            kind, view.arguments() | place, [source.type], attributes=like.attributes
        ).result
    return value
