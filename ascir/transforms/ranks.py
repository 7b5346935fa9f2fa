"""What is known of the values of a program that `--shard` has split among ranks."""

import itertools

from ascir.analysis.views import RESHAPE, peek_base
from ascir.ir import Term, terms_in
from ascir.rewrite import Value

_LOOK_BACK = 256


def _sources(x: Term) -> list[Term]:
    """Return the arguments, sums over the ranks and results of effects that it is made from."""
    found, seen = [x], {x}
    for term in itertools.islice(found, _LOOK_BACK):
        operands = terms_in(made[1].values()) if (made := term.definition) else []
        found += (y for y in dict.fromkeys(operands) if y not in seen)
        seen.update(operands)
    return [y for n, y in enumerate(found) if n >= _LOOK_BACK or y.definition is None]


def is_split(weight: Term) -> bool:
    return any(isinstance(x, Value) and x.is_part for x in _sources(weight))


def is_replicated(x: Term) -> bool:
    """Return whether it is proved to be made only from inputs and from whole weights."""
    return all(isinstance(y, Value) and y.is_argument and not y.is_part for y in _sources(x))


def whole_addend(term: Term) -> Term | None:
    """Return the sum over the ranks of what is zero on all but the first, as a bias is."""
    made = peek_base(term, RESHAPE).definition
    if not made or made[0] != "aten.where.self" or not is_split(made[1]["condition"]):
        return None
    whole: Term = made[1]["self"]
    return whole if whole.type == term.type and is_replicated(whole) else None
