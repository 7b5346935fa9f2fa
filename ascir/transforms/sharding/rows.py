"""Each operation's row says how its axes share factors, as an einsum does.

In a row of text, a letter is a factor, `_` is an axis that must be whole, and `...` stands for
leading factors. A capital letter is a group of its small one. A factor that no result has is
summed over, and an argument with `+` is added to that sum.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ascir.dialects.npu import scaled
from ascir.dialects.torch import Fact, facts_of
from ascir.ir import Bounds, CallOp, Operation, is_tensor, layouts, leaves, require, required
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.links import Axis, Grouping, Link, Reshape, Slice, Slot, size_of

_MATMUL = "self:...mk mat2:...kn -> ...mn"
MATMULS = {
    "aten.linear": "input:...k weight:nk +bias:n -> ...n",
    "aten.mm": _MATMUL,
    "aten.bmm": _MATMUL,
    "aten._int_mm": _MATMUL,
    "aten.matmul": _MATMUL.replace("mat2", "other"),
    "aten.addmm": "+self:mn mat1:mk mat2:kn -> mn",
    "aten.baddbmm": "+self:bmn batch1:bmk batch2:bkn -> bmn",
    "aten._grouped_mm": "self:_k mat2:_kn +bias:_n -> _n",
    "torch.ascir.scaled_linear": "x:...k +bias:n -> ...n",
}
ATTENTION = "aten.scaled_dot_product_attention"
_TEXT = MATMULS | {
    ATTENTION: "query:...hq_ key:...H__ value:...H__ +attn_mask:...hq_ -> ...hq_",
    "aten.outer": "self:i vec2:j -> ij",
    "aten.tril": "self:...__ -> ...__",
    "aten.triu": "self:...__ -> ...__",
    "aten.view_as_complex": "self:..._ -> ...",
    "aten.view_as_real": "self:... -> ..._",
    "torch.ascir.causal_conv": "state:b_c x:b_c weight:_c bias:c -> b_c b_c",
    "torch.ascir.delta_rule": "state:bh__ query:b_H_ key:b_H_ value:b_h_ beta:b_h -> b_h_ bh__",
    "torch.ascir.selective_scan": "state:bc_ x:b_c dt:b_c a:c_ b:b__ c:b__ -> b_c bc_",
}
_REDUCTIONS = {
    "aten.sum.dim_IntList": "sum",
    "aten.mean.dim": "mean",
    "aten.amax": "max",
    "aten.amin": "min",
}
_POINTWISE = ("__and__", "__or__", "floor_divide", "_to_copy", "contiguous", "copy_", "log_sigmoid")
"""The elementwise operators that have neither a tag nor a fact that says so."""


@dataclass
class Row:
    op: Operation
    bounds: Bounds
    arguments: dict[str, Any]
    """The call's arguments, with a slot for each operand."""
    operands: list[Slot]
    results: list[Slot]
    links: list[Link] = field(default_factory=list)
    factors: dict[Hashable, list[Axis]] = field(default_factory=dict)
    """The axes of each factor. With those of `links`, they are all that may be split."""
    summed: list[Axis] = field(default_factory=list)
    """An axis of each factor that is reduced."""
    reduction: str = "sum"
    addends: list[Slot] = field(default_factory=list)

    @property
    def slots(self) -> list[Slot]:
        return [*self.operands, *self.results]

    @property
    def axes(self) -> set[Axis]:
        linked = (axis for link in self.links for axis in (*link.source, *link.target))
        return {*linked, *itertools.chain(*self.factors.values())}

    def label(self, slot: Any, labels: Iterable[Hashable]) -> None:
        """Give a tensor's last axes these factors. None is no factor, and nor is a broadcast."""
        if is_tensor(slot):
            for axis, label in zip(range(slot.rank)[::-1], [*labels][::-1], strict=False):
                if label is not None and slot.shape[axis] != 1:
                    members = self.factors.setdefault(label, [])
                    self.links += [Link([first], [(slot, axis)]) for first in members[:1]]
                    members.append((slot, axis))

    def alike(self, slots: Iterable[Any], *whole: int) -> None:
        """Label tensors that broadcast against each other, but for some axes."""
        tensors = list(filter(is_tensor, slots))
        rank = max(x.rank for x in tensors)
        skipped = {axis % rank for axis in whole if rank}
        for slot in tensors:
            self.label(slot, [None if axis in skipped else axis for axis in range(rank)])

    def read(self, text: str) -> None:
        given, made = (side.split() for side in text.split("->"))
        named = (entry.split(":") for entry in given)
        pairs = [(self.arguments[name.lstrip("+")], name[0] == "+", x) for name, x in named]
        pairs += [(slot, False, x) for slot, x in zip(self.results, made, strict=True)]
        for slot, is_added, spelled in (pair for pair in pairs if is_tensor(pair[0])):
            letters = [None if x == "_" else x for x in spelled.removeprefix("...")]
            extra = slot.rank - len(letters)
            fits = extra == 0 or (is_added if extra < 0 else spelled.startswith("..."))
            require(fits, f"an operand has {slot.rank} axes")
            self.label(slot, [*range(-extra, 0), *letters])
            self.addends += [slot] if is_added else []
        for label, (first, *_) in self.factors.items():
            if isinstance(label, str) and label.isupper():
                fine = required(self.factors.get(label.lower()), "it has more groups than members")
                kind = Link if size_of(fine[0]) == size_of(first) else Grouping
                self.links.append(kind([fine[0]], [first]))
            elif isinstance(label, str) and label not in "".join(made):
                self.summed.append(first)


Fill = Callable[[Row, Mapping[str, Any]], None]
_FILLS: dict[str, Fill] = {}


def _row(*names: str) -> Callable[[Fill], Fill]:
    """Register the row of operations whose factors depend on their arguments."""

    def register(function: Fill) -> Fill:
        _FILLS.update({x if x.startswith("torch.") else f"aten.{x}": function for x in names})
        return function

    return register


@_row("full", "empty.memory_format", "empty_like", "full_like", "zeros_like", "expand")
def _pointwise(row: Row, given: Mapping[str, Any]) -> None:
    row.alike(row.slots)


@_row("permute")
def _permute(row: Row, given: Mapping[str, Any]) -> None:
    row.alike([x := given["self"]])
    row.label(row.results[0], [dim % x.rank for dim in given["dims"]])


@_row("reshape")
def _reshape(row: Row, given: Mapping[str, Any]) -> None:
    x, result = given["self"], row.results[0]
    groups = required(layouts.matching_axes(x.shape, result.shape), "its sizes are not proved")
    for old, new in groups:
        kind = Link if len(old) == len(new) == 1 else Reshape
        row.links.append(kind([(x, axis) for axis in old], [(result, axis) for axis in new]))


@_row("slice.Tensor")
def _slice(row: Row, given: Mapping[str, Any]) -> None:
    x, axis, start = given["self"], given["dim"] % given["self"].rank, given["start"] or 0
    row.alike(row.slots, axis)
    if row.bounds.at_most(0, start) and type(given["step"]) is int:
        row.links.append(Slice([(x, axis)], [(row.results[0], axis)], start, given["step"]))


@_row("cat")
def _cat(row: Row, given: Mapping[str, Any]) -> None:
    result, axis = row.results[0], given["dim"] % row.results[0].rank
    require(all(x.rank == result.rank for x in row.operands), "it skips an empty operand")
    row.alike(row.slots, axis)
    starts = itertools.accumulate((x.shape[axis] for x in row.operands), initial=0)
    for x, start in zip(row.operands, starts, strict=False):
        row.links.append(Slice([(result, axis)], [(x, axis)], start))


@_row("softmax.int", "_softmax", "_safe_softmax", "log_softmax.int", "cumsum", "topk", "sort")
@_row("index_copy", "index_copy_", "slice_scatter", "flip", "roll", "glu")
def _along_axes(row: Row, given: Mapping[str, Any]) -> None:
    dims = leaves(given.get("dim", given.get("dims")))
    require(dims, "it treats the tensor as flat")
    row.alike((x for x in row.slots if x is not given.get("index")), *dims)


@_row("gather")
def _gather(row: Row, given: Mapping[str, Any]) -> None:
    pairs = zip(given["self"].shape, given["index"].shape, strict=False)
    row.alike(row.slots, given["dim"], *(n for n, (a, b) in enumerate(pairs) if a != b))


@_row("constant_pad_nd")
def _pad(row: Row, given: Mapping[str, Any]) -> None:
    row.alike(row.slots, *(-1 - n // 2 for n, width in enumerate(given["pad"]) if width != 0))


@_row("repeat")
def _repeat(row: Row, given: Mapping[str, Any]) -> None:
    row.alike(row.slots, *(n for n, times in enumerate(given["repeats"]) if times != 1))


@_row("layer_norm", "rms_norm")
def _norm(row: Row, given: Mapping[str, Any]) -> None:
    row.alike(row.slots, *range(-len(given["normalized_shape"]), 0))


@_row("select.int", "stack", "max.dim", "min.dim", "linalg_vector_norm")
@_row(*(key.removeprefix("aten.") for key in _REDUCTIONS))
def _without_axes(row: Row, given: Mapping[str, Any]) -> None:
    """Label tensors of which some lack the axes `dim`, or have them with one element."""
    rank = max(x.rank for x in row.slots if is_tensor(x))
    dims = {dim % rank for dim in leaves(given["dim"]) if dim is not None and rank} or range(rank)
    reduction = _REDUCTIONS.get(getattr(row.op, "key", ""))
    for slot in filter(is_tensor, row.slots):
        is_reduced = reduction is not None and slot in row.operands
        labels = [n if is_reduced or n not in dims else None for n in range(rank)]
        row.label(slot, labels if slot.rank == rank else [n for n in range(rank) if n not in dims])
    if reduction:
        row.summed, row.reduction = [row.factors[n][0] for n in dims if n in row.factors], reduction


@_row("embedding", "index_select", "index.Tensor")
def _lookup(row: Row, given: Mapping[str, Any]) -> None:
    table, index, *others = row.operands
    require(not others and index.value.dtype.size > 1, "it takes a mask or several indices")
    axis = given["indices"].index(index) if "self" in given and "indices" in given else 0
    axis = given.get("dim", axis) % max(table.rank, 1)
    before, picked, after = range(axis), range(-index.rank, 0), range(axis + 1, table.rank)
    require(row.results[0].rank == table.rank - 1 + index.rank, "its index is a number")
    row.label(table, [*before, None, *after])
    row.label(index, picked)
    row.label(row.results[0], [*before, *picked, *after])


@_row("scaled_dot_product_attention")
def _attention(row: Row, given: Mapping[str, Any]) -> None:
    # A causal mask counts the queries from the first.
    row.read(_TEXT[ATTENTION].replace("q_", "__") if given["is_causal"] else _TEXT[ATTENTION])


@_row("torch.ascir.delta_rule")
def _delta_rule(row: Row, given: Mapping[str, Any]) -> None:
    decay = "b_h_"[: given["decay"].rank]
    row.read(f"decay:{decay} {_TEXT['torch.ascir.delta_rule']}")


@_row("torch.ascir.scaled_linear")
def _scaled_linear(row: Row, given: Mapping[str, Any]) -> None:
    row.read(_TEXT["torch.ascir.scaled_linear"])
    x, result, scheme = given["x"], row.results[0], given["scheme"]
    blocks = {scaled.BY_TOKEN: (1, None), scaled.BY_BLOCK: (scaled.BLOCK, scaled.BLOCK)}
    for axis, (slot, block) in enumerate(
        zip((result, x), blocks.get(scheme, (1, scaled.MX_BLOCK)), strict=True)
    ):
        require(slot.shape[-1] % (block or 1) == 0, "its last block of scales is not full")
        for grouped in (given["weight"], *([given["scale"]] if block else [])):
            row.links.append(
                Grouping([(slot, slot.rank - 1)], [(grouped, axis)], keeps_groups=True)
            )


def blank_row(graph: Graph, op: Operation) -> Row:
    """Return a row that lets no axis be split."""
    operands, results = ([Slot(x, graph.value(x)) for x in xs] for xs in (op.operands, op.results))
    slots = iter(operands)
    arguments = op.arguments(lambda _: next(slots)) if isinstance(op, CallOp) else {}
    return Row(op, graph.bounds, arguments, operands, results)


def row_of(graph: Graph, op: Operation) -> Row:
    """Return the operation's row, or refuse."""
    row = blank_row(graph, op)
    require(isinstance(op, CallOp) and op.results, "the program returns it")
    assert isinstance(op, CallOp)
    is_pinned = any(slot.value.is_pinned for slot in row.slots)
    require(not is_pinned, "the program can observe its strides")
    require(graph.has_known_tensors(op), "it takes or gives a number, or a tensor on the host")
    is_elementwise = "pointwise" in op.schema.tags or Fact.ELEMENTWISE in facts_of(op.schema.name)
    if fill := _FILLS.get(op.key):
        fill(row, row.arguments)
    elif text := _TEXT.get(op.key):
        row.read(text)
    else:
        is_aten = op.schema.namespace == "aten"
        require(
            is_aten and (is_elementwise or op.schema.operator in _POINTWISE),
            "ascir cannot split it",
        )
        _pointwise(row, row.arguments)
    return row
