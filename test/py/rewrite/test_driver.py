"""A plan that the driver refuses leaves no trace."""

import ast
from pathlib import Path

import pytest

import ascir
from ascir.dialects.torch import build
from ascir.ir.refusal import require
from ascir.rewrite.context import PassContext
from ascir.rewrite.driver import RunawayRewrite, apply_rules
from ascir.rewrite.rules import rule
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


def uses_its_own_result(node):
    operands(node)
    return build.aten("neg", node.result)


@pytest.mark.parametrize("function", [gives_up_halfway, uses_its_own_result])
def test_a_refused_plan_stays_out_of_the_use_lists(function):
    unchanged, (remark,) = apply(function)
    assert unchanged
    assert remark.startswith(f"in.mlir:6:3: missed {function.__name__}: ")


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
