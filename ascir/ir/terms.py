"""Terms are the values that a plan sees, and the results of the calls that it proposes.

Nothing here touches IR: an xDSL operation that is built and dropped stays in its operands' use
lists, so even an unused one would be a change.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.ir import Attribute

from ascir.ir import layouts, sizes
from ascir.ir.call import CallOp, leaves
from ascir.ir.dtypes import DType
from ascir.ir.effects import pairs_results
from ascir.ir.layouts import Strides
from ascir.ir.literals import LiteralAttr
from ascir.ir.sizes import Shape

Definition = tuple[str, Mapping[str, Any]]
"""The key and the arguments of a call."""


class Term:
    """A tensor that the program has, or that a plan would create."""

    type: Any
    analysed: Any = None
    """The cached answer of `contents_of`."""

    @property
    def definition(self) -> Definition | None:
        """The key and the arguments of the call whose result it is, and stays."""
        return None

    def match(self, keys: Collection[str]) -> Definition | None:
        """Return the call that makes it, if a rule may match that as one of these operations."""
        return made if (made := self.definition) and made[0] in keys else None

    @property
    def shape(self) -> Shape:
        """The sizes, which may be symbolic. `==` between sizes means proved equal."""
        shape: Shape = self.type.shape
        return shape

    @property
    def dtype(self) -> DType:
        """The `DType` of the elements."""
        dtype: DType = self.type.dtype
        return dtype

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.type.shape)

    @property
    def strides(self) -> Strides:
        """The predicted strides. See `ascir.ir.layouts`."""
        return layouts.dense_strides(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it depends only on weights, and so is computed once at load."""
        return False

    @property
    def is_state(self) -> bool:
        """Whether it lies in a buffer or an input that the program writes, as a cache does."""
        return False


@dataclass(eq=False, repr=False)
class Placeholder(Term):
    """A value of some type and no origin: a body's argument, or the subject of a question."""

    type: Any


class Body(NamedTuple):
    """A planned region. It lists its calls in order, because some have no results."""

    parameters: Sequence[Term]
    calls: Sequence[Call]


class Call:
    """A planned operation, which is not in the IR yet. Its `results` are terms."""

    _serials = itertools.count()

    def __init__(
        self,
        kind: type[CallOp],
        arguments: Mapping[str, Any],
        types: Sequence[Any],
        *,
        body: Body | None = None,
        attributes: Mapping[str, Any] = {},
    ) -> None:
        self.kind, self.key, self.body = kind, kind.key, body
        self.attributes: Mapping[str, Any] = attributes and {
            k: x if isinstance(x, Attribute) else LiteralAttr.of(x) for k, x in attributes.items()
        }
        self.schema = kind.schema_given(self.attributes)
        self.arguments = {**self.schema.defaults, **arguments}
        self.operands = terms_in(self.arguments.values())
        self.results = tuple([Result(self, index, type_) for index, type_ in enumerate(types)])
        # A call can only use terms that exist, so creation order is a valid program order.
        self.serial = next(self._serials)

    @property
    def aliased(self) -> list[Term]:
        """The operands whose storage a result may share."""
        return terms_in(self.arguments[name] for name in self.schema.aliased)

    @property
    def written(self) -> list[Term]:
        return terms_in(self.arguments[name] for name in self.schema.written)

    @property
    def result(self) -> Result:
        (result,) = self.results
        return result


@dataclass(eq=False, repr=False)
class Result(Term):
    call: Call
    index: int
    type: Any

    @property
    def definition(self) -> Definition:
        return self.call.key, self.call.arguments

    @property
    def source(self) -> Term | None:
        """The operand whose storage it may share. A call that returns several does so in order."""
        aliased = self.call.aliased
        is_in_order = pairs_results(self.call.kind) or len(aliased) == len(self.call.results)
        return next(iter(aliased[self.index :] if is_in_order else aliased), None)

    @cached_property
    def strides(self) -> Strides:
        return layouts.predict_strides(self.call.kind, self.call, self.call.arguments, self.shape)

    @cached_property
    def is_constant(self) -> bool:
        call = self.call
        is_static = call.kind.MAY_RUN_AT_LOAD and not sizes.symbols_of(*self.shape)
        return is_static and not call.written and all(x.is_constant for x in call.operands)

    @property
    def is_state(self) -> bool:
        return (source := self.source) is not None and source.is_state


class Overwritten(Result):
    """An operand, after a call that writes it and returns nothing."""

    def __init__(self, call: Call, operand: Term) -> None:
        super().__init__(call, call.written.index(operand), operand.type)

    @property
    def source(self) -> Term:
        return self.call.written[self.index]

    @cached_property
    def strides(self) -> Strides:
        return self.source.strides


def terms_in(trees: Iterable[Any]) -> list[Term]:
    return [leaf for leaf in leaves(tuple(trees)) if isinstance(leaf, Term)]


def ancestor_calls(terms: Iterable[Term], known: Container[Call] = ()) -> list[Call]:
    """Return the calls that the terms need beyond the known ones, in an order that can run."""
    found: set[Call] = set()
    pending = list(terms)
    while pending:
        term = pending.pop()
        if isinstance(term, Result) and term.call not in found and term.call not in known:
            found.add(term.call)
            pending += term.call.operands
    return sorted(found, key=lambda call: call.serial)
