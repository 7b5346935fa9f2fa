"""Runs of constant column slices that feed a `cat` become `npu.multi_slice_concat`."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ascir.analysis.views import EXPAND, RESHAPE, VIEWS, View, ViewChain, view_chain
from ascir.dialects.npu.slice_concat import MultiSliceConcatOp
from ascir.ir import Call, DType, Refusal, Term, layouts, require, required
from ascir.rewrite import Miss, Node, Plan, Rule, RulePass, Value, option, rule
from ascir.targets.inventory import Quality

_SLICE, _WHERE = "aten.slice.Tensor", "aten.where.self"


@dataclass(frozen=True)
class FuseSliceConcat(RulePass):
    """Copy the column slices that feed a cat in one launch."""

    name = "fuse-slice-concat"

    max_segments: int = option(64, "the most slices in one operation", least=2)
    max_sources: int = option(32, "the most tensors that one operation slices", least=1)
    max_masks: int = option(4, "the most row masks in one operation; 0 for none", least=0)

    def rules(self) -> Sequence[Rule]:
        return [slice_concat.given(self)]


@dataclass(frozen=True)
class _Segment:
    value: Value
    source: Value
    offset: int
    width: int
    mask: Value | None
    mask_key: Hashable

    @property
    def costs_a_copy(self) -> bool:
        return self.mask is not None or self.width != self.source.shape[1]


def _fits(run: Sequence[_Segment], options: FuseSliceConcat) -> bool:
    """Return whether the segments keep within the limits of one operation."""
    return (
        len(run) <= options.max_segments
        and len({segment.source for segment in run}) <= options.max_sources
        and len({segment.mask_key for segment in run if segment.mask}) <= options.max_masks
    )


def _call(run: Sequence[_Segment]) -> Call:
    sources = tuple(dict.fromkeys(segment.source for segment in run))
    masks: dict[Hashable, Value] = {}
    for segment in run:
        if segment.mask:
            masks.setdefault(segment.mask_key, segment.mask)
    return MultiSliceConcatOp.plan(
        sources,
        tuple(masks.values()),
        source_indices=tuple(sources.index(segment.source) for segment in run),
        offsets=tuple(segment.offset for segment in run),
        widths=tuple(segment.width for segment in run),
        mask_indices=tuple(list(masks).index(s.mask_key) if s.mask else -1 for s in run),
    )


def _identity(value: Value) -> Hashable:
    """Return a key that is equal for two values that are the same view of one tensor."""
    chain = view_chain(value, *VIEWS)
    calls = ((view.key, *{**view.arguments, "self": None}.values()) for view in chain.views)
    return chain.base, *calls


def _row_mask(condition: Value, where: Node) -> Value:
    """Return the earliest [rows, 1] value of which the condition is a broadcast along columns."""
    shape = where.result.shape
    broadcast = View(EXPAND, {}, condition, where.result)
    views = [*view_chain(condition, RESHAPE, EXPAND).views, broadcast]
    for depth, view in enumerate(views):
        if view.source.shape == (shape[0], 1):
            address = ViewChain(view.source, views[depth:]).address(where.bounds)
            if address and layouts.same_strides(shape, address.scales, (1, 0)):
                return view.source
    raise Refusal("the condition is not a row mask")


def _require_zero(fill: Value) -> None:
    value = required(fill.contents.constant, "the where is not between +0 and a slice")
    require(value == 0 and math.copysign(1, value) > 0, "the fill is not +0")


def _segment(value: Value, cat: Node, options: FuseSliceConcat) -> _Segment:
    block, mask = value, None
    if where := value.made_by(_WHERE):
        condition, fill, block = where.args("condition", "self", "other")
        require(options.max_masks > 0, "max-masks=0 turns masked segments off")
        require(isinstance(fill, Value) and isinstance(block, Value), "a side is a number")
        _require_zero(fill)
        require(condition.dtype is DType.bool, "the condition is not a row mask")
        require(block.shape == value.shape, "the masked value is broadcast")
        mask = _row_mask(condition, where)
    require(block.dtype is value.dtype is cat.result.dtype, "the dtypes are mixed")
    source, offset = block, 0
    if slicing := block.made_by(_SLICE):
        source, dim, start, _, step = slicing.args("self", "dim", "start", "end", "step")
        require(dim % 2 == 1, "the slice is not along columns")
        require(step == 1, "the step is not 1")
        offset = start or 0
    require(source.is_argument, "the source is not a graph input")
    require(source.rank == 2, "the source is not a matrix")
    width, available = block.shape[1], source.shape[1]
    is_constant = isinstance(offset, int) and isinstance(width, int) and isinstance(available, int)
    require(is_constant and offset >= 0, "the columns are not constant")
    assert isinstance(width, int)
    return _Segment(value, source, offset, width, mask, mask and _identity(mask))


def _pieces(
    parts: Sequence[Value], cat: Node, options: FuseSliceConcat, misses: list[Miss]
) -> Iterator[list[_Segment] | Value]:
    """Yield the cat's operands as runs of segments, and the values between the runs."""
    run: list[_Segment] = []
    for part in parts:
        try:
            run.append(_segment(part, cat, options))
        except Refusal as refusal:
            if node := part.made_by(_SLICE, _WHERE):
                misses.append(Miss(node, str(refusal)))
            yield from (run, part)
            run = []
        if not _fits(run, options):
            yield run[:-1]
            run = run[-1:]
    yield run


@rule("aten.cat")
def slice_concat(cat: Node, options: FuseSliceConcat) -> Plan | None:
    parts, axis = cat.args("tensors", "dim")
    if cat.result.is_constant or sum(bool(part.made_by(_SLICE, _WHERE)) for part in parts) < 2:
        return None
    require(cat.result.rank == 2, "the rank is not 2")
    require(axis % 2 == 1, "the cat is not along columns")
    operands: list[Term] = []
    applied: list[str] = []
    misses: list[Miss] = []
    for piece in _pieces(parts, cat, options, misses):
        if isinstance(piece, Value):
            operands.append(piece)
            continue
        copies = [segment for segment in piece if segment.costs_a_copy]
        if len(copies) >= 2:
            call = _call(piece)
            cat.implementations(call).require(Quality.KERNEL)
            operands.append(call.result)
            applied.append(f"{len(piece)} segments in one copy")
            continue
        operands += (segment.value for segment in piece)
        if copies and (node := copies[0].value.producer):
            misses.append(Miss(node, "no other segment in its run costs a copy"))
    if not applied:
        return Plan(misses=misses)
    joined = operands[0] if len(operands) == 1 else cat.changed(tensors=tuple(operands)).result
    return Plan({cat.result: joined}, applied, misses, recomputes=True)
