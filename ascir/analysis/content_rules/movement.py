"""These rules find the contents of fills, copies, views, lookups and concatenations."""

import itertools
from collections.abc import Sequence
from typing import Any

from ascir.analysis.affine import Affine
from ascir.analysis.content_rules.site import RULES, Site, rule
from ascir.analysis.contents import Contents
from ascir.analysis.views import VIEWS, View
from ascir.dialects.torch import Fact
from ascir.dialects.torch.facts import operations_that
from ascir.ir import DType, Term, sizes, terms_in
from ascir.ir.sizes import Polynomial, Shape


@rule("full")
def _full(site: Site, size: Shape, value: Any, *_: Any) -> Contents:
    return site.operand(value, site.dtype)


@rule("_to_copy", "clone", "contiguous")
def _copy(site: Site, x: Any, *_: Any) -> Contents | None:
    return site.operand(x, site.dtype) if isinstance(x, Term) else None


@rule("arange", overloads=("", ".start", ".start_step"))
def _arange(site: Site, *_: Any) -> Contents | None:
    start, step = site.arguments.get("start", 0), site.arguments.get("step", 1)
    if not site.dtype.is_integer or {type(start), type(step)} - {int, Polynomial}:
        return None
    return site.from_affine(
        site.indices.function(start, (step,)), site.dtype, site.dtype is DType.i64
    )


@rule(*(key.removeprefix("aten.") for key in (*VIEWS, *operations_that(Fact.RESHAPES))))
def _viewed(site: Site, x: Term, *_: Any) -> Contents:
    def move(function: Affine) -> Affine | None:
        found = View(site.key, site.arguments, x, site.result).map(function, site.indices.bounds)
        return found and site.indices.function(found.offset, found.scales)

    return site.moved(x, move)


def _selected(site: Site, sources: Any, *_: Any) -> Contents | None:
    """Return what holds for any choice among the elements of the sources."""
    if site.name == "view_as_real":
        return site.from_range(site.source(sources).range)
    if any(x.dtype is not site.dtype for x in terms_in([sources])):
        return None
    return site.any_of(*map(site.source, terms_in([sources])))


RULES.update({key: _selected for key in operations_that(Fact.SELECTS) if key not in RULES})


@rule("index.Tensor")
def _indexed(site: Site, x: Term, indices: Sequence[Term | None]) -> Contents | None:
    """Keep an affine function if each axis has an affine index that is proved in range."""
    function, usable = site.source(x).affine, (DType.i32, DType.i64)
    is_complete = len(indices) == x.rank and all(i and i.dtype in usable for i in indices)
    if function is None or not is_complete:
        return _selected(site, x)
    picked = site.indices.function(function.offset)
    for index, size, scale in zip(indices, x.shape, function.scales, strict=True):
        at = site.operand(index, DType.i64).affine
        if not at or not all(map(site.indices.is_never_negative, (at, at.times(-1, size - 1)))):
            return _selected(site, x)
        picked += at.times(scale)
    return site.from_affine(picked, site.dtype, is_checked=True)


def _joined_function(site: Site, parts: Sequence[Term], axis: int) -> Affine | None:
    """Return the one function that the parts follow when they are laid end to end."""
    functions = [site.source(part).affine for part in parts]
    longest = max(range(len(parts)), key=lambda n: sizes.typical(parts[n].shape[axis]))
    if (leading := functions[longest]) is None or any(x.dtype is not site.dtype for x in parts):
        return None
    step = leading.scales[axis]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    whole = Affine(leading.offset - starts[longest] * step, leading.scales)
    for part, start, function in zip(parts, starts, functions, strict=False):
        own = site.source(part).indices.function(whole.offset + start * step, whole.scales)
        if function != own:
            return None
    return whole


@rule("cat")
def _concatenated(site: Site, parts: Sequence[Term], dim: int) -> Contents | None:
    is_plain = parts and all(part.rank == len(site.indices.shape) for part in parts)
    if is_plain and (whole := _joined_function(site, parts, dim)):
        return site.from_affine(whole, site.dtype, is_checked=True)
    return _selected(site, parts)


@rule("diff")
def _differences(site: Site, x: Term, n: Any, dim: int, head: Any, tail: Any) -> Contents | None:
    whole = _joined_function(site, terms_in((head, x, tail)), dim) if n == 1 else None
    return site.from_affine(site.indices.function(whole.scales[dim]), site.dtype) if whole else None
