"""This module follows chains of views and copies above or below a tensor, and maps its indices.

The caller names the operations that a chain may pass. Those that move no element, such as a copy or
a cast, leave the indices as they are. A chain passes planned calls as well as those of the program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, Protocol, TypeVar, cast

from ascir.analysis.affine import Affine
from ascir.dialects.torch import Fact, build, facts_of
from ascir.dialects.torch.traits import strides_of_view
from ascir.ir import Bounds, Size, TensorType, Term, layouts, shapes
from ascir.ir.terms import Definition, Result

RESHAPE, EXPAND, PERMUTE = "aten.reshape", "aten.expand", "aten.permute"
SLICES = ("aten.slice.Tensor", "aten.select.int")
VIEWS = (RESHAPE, EXPAND, PERMUTE, *SLICES)
"""The views that are left in a canonical program."""
COPIES = ("aten.clone", "aten.contiguous")

T = TypeVar("T", bound=Term)


@dataclass
class View(Generic[T]):
    """One link of a chain: the call that makes `result` from `source`."""

    key: str
    arguments: Mapping[str, Any]
    source: T
    result: T

    @property
    def start(self) -> Size:
        """The first index that a slice or a select takes along its axis."""
        return self.arguments.get("start") or self.arguments.get("index") or 0

    def is_in_bounds(self, bounds: Bounds) -> bool:
        """Return whether each index that it takes is proved to lie inside the source."""
        if self.key not in SLICES:
            return True
        axis, step = self.arguments["dim"], self.arguments.get("step")
        last = self.start + ((self.result.shape[axis] - 1) * step if step else 0)
        return bounds.at_most(0, self.start) and bounds.at_most(last + 1, self.source.shape[axis])

    def map(self, function: Affine, bounds: Bounds) -> Affine | None:
        """Restate a function of the source's indices, such as an address, in the result's.

        Return None if it is not proved to stay affine, as when a reshape has to copy.
        """
        if self.key not in VIEWS and Fact.RESHAPES not in facts_of(self.key):
            return function if self.source.shape == self.result.shape else None
        if self.key == EXPAND and not shapes.broadcasts_to(self.source.shape, self.result.shape):
            return None
        source = SimpleNamespace(shape=self.source.shape, strides=function.scales)
        scales = strides_of_view(self.key, source, self.arguments, self.result.shape)
        if scales is None or not bounds.at_most(0, self.start):
            return None
        skipped = 0 if self.start == 0 else self.start * function.scales[self.arguments["dim"]]
        return Affine(function.offset + skipped, scales)

    def apply(self, x: Term) -> Term:
        """Plan the same view of another tensor. A link that moves no element is left out."""
        if self.key in SLICES:
            kind = TensorType.of(self.result.shape, x.dtype)
            place = {name: value for name, value in self.arguments.items() if name != "self"}
            return build.aten(self.key.removeprefix("aten."), x, **place, gives=kind)
        if self.key == PERMUTE:
            return build.permute(x, self.arguments["dims"])
        return (build.expand if self.key == EXPAND else build.reshape)(x, self.result.shape)


@dataclass
class ViewChain(Generic[T]):
    base: T
    views: Sequence[View[T]]
    """The links in program order, from the one that reads the base."""

    @property
    def values(self) -> list[T]:
        return [self.base, *(view.result for view in self.views)]

    @property
    def axes(self) -> tuple[int, ...]:
        """The base's axis for each axis of the last value, in a chain of permutes and copies."""
        axes = tuple(range(self.base.rank))
        for view in self.views:
            axes = tuple(axes[axis] for axis in view.arguments.get("dims", range(len(axes))))
        return axes

    def address(self, bounds: Bounds, strides: layouts.Strides | None = None) -> Affine | None:
        """Return the last value's offset and strides in the base, which is dense by default."""
        found: Affine | None = Affine(0, strides or layouts.dense_strides(self.base.shape))
        for view in self.views:
            found = found and view.map(found, bounds)
        return found

    def apply(self, x: Term) -> Term:
        """Plan the same views of a tensor that has the base's shape."""
        for view in self.views:
            x = view.apply(x)
        return x


def view_chain(
    x: T,
    *keys: str,
    where: Callable[[T], object] = lambda _: True,
    limit: int | None = None,
    read: Callable[[T], Definition | None] | None = None,
) -> ViewChain[T]:
    """Return the chain of these operations that ends in `x`, with at most `limit` links.

    It stops at a value for which `where` is false. The links become part of the current rule's
    match, so the chain also stops where a write is in the way. `read` replaces that way of finding
    a value's call, for an analysis that only looks.
    """
    views: list[View[T]] = []
    while len(views) != limit and where(x):
        made = read(x) if read else x.match(keys)
        key, arguments = made or ("", {})
        if key not in keys or not isinstance(arguments["self"], Term):
            break
        views.append(View(key, arguments, cast("T", arguments["self"]), x))
        x = views[-1].source
    return ViewChain(x, views[::-1])


def view_of(x: T, *keys: str) -> View[T] | None:
    """Match the one link that makes `x`, if it is one of these operations."""
    return next(iter(view_chain(x, *keys, limit=1).views), None)


def base_of(x: T, *keys: str, where: Callable[[T], object] = lambda _: True) -> T:
    """Return the base of `view_chain`."""
    return view_chain(x, *keys, where=where).base


def peek_base(x: Term, *keys: str) -> Term:
    """Return the base without matching the chain. It stops at what the program writes anywhere."""
    return view_chain(x, *keys, read=lambda y: y.definition).base


def alias_chain(x: Term) -> list[Term]:
    """Return a planned term, then each whose storage it may share, up to the one that owns it."""
    chain = [x]
    while isinstance(last := chain[-1], Result) and last.source:
        chain.append(last.source)
    return chain


User = TypeVar("User", covariant=True)


class _Used(Protocol[User]):
    @property
    def users(self) -> Sequence[User]: ...


def users_below(
    x: _Used[User], is_view: Callable[[User], object]
) -> Iterator[tuple[User, list[User]]]:
    """Yield each user of `x` or of its views that is no view itself, with the views between."""
    pending: list[tuple[_Used[Any], list[User]]] = [(x, [])]
    while pending:
        value, path = pending.pop()
        for user in value.users:
            if is_view(user):
                pending.append((user.result, [*path, user]))
            else:
                yield user, path
