import math
import operator

from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.parser import Parser

from ascir.codegen.source import python_size
from ascir.dialects.registry import DialectContext
from ascir.ir import layouts, sizes
from ascir.ir.literals import LiteralParser, to_text

OPERATORS = [
    *[(f, f) for f in (operator.add, operator.sub, operator.mul)],
    *[(f, f) for f in (lambda a, b: a // (b * b + 1), lambda a, b: a % (b * b + 1))],
    (min, lambda a, b: sizes.apply("min", a, b)),
    (max, lambda a, b: sizes.apply("max", a, b)),
]
EXPRESSIONS = st.recursive(
    st.integers(-5, 9) | st.sampled_from(["batch", "seq"]),
    lambda inner: st.tuples(st.sampled_from(OPERATORS), inner, inner),
    max_leaves=6,
)
VALUES = st.fixed_dictionaries({"batch": st.integers(0, 40), "seq": st.integers(3, 99)})
BOUNDS = sizes.Bounds({"batch": (0, math.inf), "seq": (3, 99)})


def evaluate(tree, values=None):
    if isinstance(tree, tuple):
        (concrete, symbolic), *operands = tree
        return (concrete if values else symbolic)(*(evaluate(x, values) for x in operands))
    return tree if isinstance(tree, int) else values[tree] if values else sizes.symbol(tree)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(EXPRESSIONS, VALUES)
def test_normal_form_text_code_and_bounds_keep_the_value(tree, values):
    size, expected = evaluate(tree), evaluate(tree, values)
    assert sizes.substitute(size, values.get) == expected
    assert LiteralParser(Parser(DialectContext(), to_text(size))).literal() == size
    assert eval(python_size(size, str), dict(values)) == expected
    low, high = BOUNDS.interval(size)
    assert low <= expected <= high


def test_equality_is_proof():
    a, b = sizes.symbol("a"), sizes.symbol("b")
    assert (a + b) * (a - b) == a * a - b * b
    assert (a * b + b) * 6 // (2 * a + 2) == 3 * b
    assert a // 2 * 2 != a


def test_a_remembered_order_follows_the_guesses():
    strides = (sizes.symbol("n"), 8)
    for guess, order in ((64, (0, 1)), (2, (1, 0))):
        with sizes.guessing({"n": guess}):
            assert layouts.order_of((4, 4), strides) == order


def test_an_outer_guess_wins_over_a_rules_default():
    batch, length = sizes.symbol("batch"), sizes.symbol("length")
    with sizes.guessing({"batch": 3}), sizes.guessing({"batch": 256, "length": 8}):
        assert (sizes.typical(batch), sizes.typical(length)) == (3, 8)
