"""A plan that the driver refuses leaves no trace."""

import ast
from pathlib import Path

import pytest

import ascir
from ascir.dialects.torch import build
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.rewrite.context import PassContext
from ascir.rewrite.driver import RunawayRewrite, apply_rules
from ascir.rewrite.rules import Plan, rule
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module

TEXT = """
!t = !torch.tensor<[batch, 4], f32>
func.func @main(%x: !t) -> (!t, !t) {
  %a = torch.aten.exp(%x) : !t
  %early = torch.aten.cos(%a) : !t
  %b = torch.aten.add.Tensor(%a, %x, alpha=3) : !t
  func.return %b, %early : !t, !t
}
"""


def apply(function):
    module, context = parse_module(TEXT, "in.mlir"), PassContext(find_target("cpu"))

    def state():
        operands = (operand for op in module.walk() for operand in op.operands)
        return print_module(module), [operand.uses.get_length() for operand in operands]

    before = state()
    apply_rules(context, module, [rule("aten.add.Tensor")(function)])
    return state() == before, [str(remark) for remark in context.remarks]


def operands(node):
    return node.args("self", "other", "alpha")[:2]


def gives_up_halfway(node):
    build.aten("mul.Tensor", *operands(node))
    require(False, "it changed its mind")


def forgets_alpha(node):
    return build.aten("sub.Tensor", *node.args("self", "other"))


def changes_the_type(node):
    return build.cast(operands(node)[0], DType.f16)


def swallows_a_shared_value(node):
    return build.aten("sin", operands(node)[0].producer.arg("self"))


def forgets_an_operand(node):
    node.arg("alpha")
    return build.aten("sin", node.arg("other"))


def returns_an_input(node):
    return operands(node)[1]


def uses_its_own_result(node):
    operands(node)
    return build.aten("neg", node.result)


def moves_a_value_past_its_user(node):
    a, x = operands(node)
    a.producer.arg("self")
    return Plan({node.result: build.aten("sin", x), a: build.aten("tan", x)})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (gives_up_halfway, "it changed its mind"),
        (forgets_alpha, "aten.add.Tensor has alpha=3, which the rule does not account for"),
        (forgets_an_operand, "aten.add.Tensor has the operand 'self', which the rule does not"),
        (changes_the_type, "the replacement has type !torch.tensor<[batch, 4], f16>"),
        (swallows_a_shared_value, "aten.exp has another user, aten.cos"),
        (returns_an_input, "the result would share storage differently"),
        (uses_its_own_result, "the replacement uses a value that it replaces"),
        (moves_a_value_past_its_user, "a result is needed too early"),
    ],
)
def test_a_refusal_changes_nothing(function, reason):
    unchanged, (remark,) = apply(function)
    assert unchanged
    assert remark.startswith(f"in.mlir:6:3: missed {function.__name__}: {reason}")


def test_a_sound_plan_is_applied():
    def product(node):
        return build.aten("mul.Tensor", *operands(node))

    assert apply(product) == (False, ["in.mlir:6:3: applied product"])


def test_a_rule_that_recreates_its_root_is_stopped():
    with pytest.raises(RunawayRewrite, match="does not stop"):
        apply(lambda node: node.changed().result)


def test_rules_do_not_reach_behind_their_read_only_view():
    package = Path(ascir.__file__).parent
    for path in (*package.glob("transforms/**/*.py"), *package.glob("targets/**/*.py")):
        nodes = ast.walk(ast.parse(path.read_text()))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert not names & {"_op", "_ssa", "_graph"}, path


@pytest.mark.parametrize(("maker", "is_named"), [("aten.exp", True), ("aten.sin", False)])
def test_a_write_is_named_only_if_it_hides_a_match(maker, is_named):
    def looks_back(node):
        source = operands(node)[0].producer
        return build.aten("neg", source.arg("self")) if source and source.key == maker else None

    module = parse_module(TEXT.replace("torch.aten.cos(%a)", "torch.aten.cos_(%a)"))
    context = PassContext(find_target("cpu"))
    apply_rules(context, module, [rule("aten.add.Tensor")(looks_back)])
    expected = ["a write comes between aten.exp and aten.add.Tensor"] * is_named
    assert [remark.message for remark in context.remarks] == expected
