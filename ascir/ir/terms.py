"""Values as a plan sees them, and the calls that it proposes.

Nothing here touches IR: an xDSL operation that is built and dropped stays in its operands' use
lists, so even an unused one would be a change.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ascir.dialects.registry import operation_class
from ascir.dialects.torch.ops import ORDER_ATTRIBUTE, SCHEMA_ATTRIBUTE
from ascir.ir import layouts, sizes
from ascir.ir.call import leaves
from ascir.ir.dtypes import DType
from ascir.ir.layouts import Strides
from ascir.ir.schema import Schema, parse_schema
from ascir.ir.sizes import Shape
from ascir.ir.types import TensorType


class Term:
    """A value of the program, or one that a plan would create."""

    type: Any

    @property
    def shape(self) -> Shape:
        assert isinstance(self.type, TensorType)
        return self.type.shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self.type.dtype
        return dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> Strides:
        """As predicted. See `ascir.ir.layouts`."""
        return layouts.dense_strides(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it follows from the weights alone, and so costs nothing at each call."""
        return False


@dataclass(eq=False, repr=False)
class Placeholder(Term):
    """A value of some type and no origin: a body's argument, or the subject of a question."""

    type: Any


@dataclass(frozen=True)
class Body:
    """A region. It lists its calls in order, because stores have no results to reach them by."""

    parameters: Sequence[Placeholder]
    calls: Sequence[Call]


class Call:
    """An operation that does not exist yet. Tensor arguments are terms."""

    _serials = itertools.count()

    def __init__(
        self,
        key: str,
        arguments: Mapping[str, Any],
        types: Sequence[Any],
        *,
        body: Body | None = None,
        attributes: Mapping[str, Any] = {},
    ) -> None:
        self.key = key
        self.attributes = attributes
        self.arguments = {**self.schema.defaults, **arguments}
        self.body = body
        self.results = tuple(Result(self, index, kind) for index, kind in enumerate(types))
        # A call can only use terms that exist, so creation order is a valid program order.
        self.serial = next(self._serials)

    @cached_property
    def schema(self) -> Schema:
        if own := self.attributes.get(SCHEMA_ATTRIBUTE):
            return parse_schema(own)
        return operation_class(self.key).schema_given({})

    @property
    def is_alias(self) -> bool:
        """Whether a result may share the first operand's storage."""
        return any(result.alias for result in self.schema.returns)

    @property
    def result(self) -> Result:
        (result,) = self.results
        return result

    @property
    def operands(self) -> list[Term]:
        return terms_in(self.arguments.values())


@dataclass(eq=False, repr=False)
class Result(Term):
    call: Call
    index: int
    type: Any

    @cached_property
    def strides(self) -> Strides:
        call = self.call
        order = call.attributes.get(ORDER_ATTRIBUTE)
        return layouts.predict_strides(call.schema, call.arguments, self.shape, order)

    @cached_property
    def is_constant(self) -> bool:
        static = not sizes.symbols_of(*self.shape)
        return static and all(operand.is_constant for operand in self.call.operands)


def terms_in(trees: Iterable[Any]) -> list[Term]:
    return [leaf for leaf in leaves(tuple(trees)) if isinstance(leaf, Term)]


def calls_behind(terms: Iterable[Term]) -> list[Call]:
    """The calls that the terms need, in an order in which they can run."""
    found: set[Call] = set()
    pending = list(terms)
    while pending:
        term = pending.pop()
        if isinstance(term, Result) and term.call not in found:
            found.add(term.call)
            pending += term.call.operands
    return sorted(found, key=lambda call: call.serial)
