"""The driver refuses a plan whose operands, order or storage would differ from the program's."""

import pytest
from ir_pairs import program

from ascir.dialects.npu.matmul import MatmulAllReduceOp
from ascir.dialects.torch import build, collectives
from ascir.rewrite.context import PassContext
from ascir.rewrite.driver import apply_rules
from ascir.rewrite.rules import Plan, rule
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module

CHAIN = """
    %x = f32[4]
    %a = aten.exp(%x) : f32[4]
    %b = aten.cos(%a) : f32[4]
    %sum = aten.add.Tensor(%a, %b) : f32[4]
    %late = aten.sin(%x) : f32[4]
    aten.mul.Tensor(%sum, %late) : f32[4]"""
TWO_OUTPUTS = """
    %a = aten.exp(f32[4]) : f32[4]
    %values, %more = aten.aminmax(%a) : f32[], f32[]"""
RETURNED_VIEW = """
    %x = f32[4]
    aten.detach(%x) : f32[4]"""
SCHEMA = 'attributes {{torch.schema = #torch.literal<"_c10d_functional::{} -> Tensor">}}'
ALL_REDUCE = SCHEMA.format("all_reduce(Tensor input, str reduce_op, Any group_name)")
WAIT = SCHEMA.format("wait_tensor(Tensor tensor)")
READ_TOO_SOON = f"""
    %pending = _c10d_functional.all_reduce(f16[4, 4], "sum", "0") {ALL_REDUCE} : f16[4, 4]
    %early = aten.neg(%pending) : f16[4, 4]
    %sum = _c10d_functional.wait_tensor(%pending) {WAIT} : f16[4, 4]
    return %early, %sum"""


@rule("aten.add.Tensor")
def reads_a_later_value(node):
    node.all_args()
    (product,) = node.result.users
    return build.aten("neg", product.arg("other"))


@rule("aten.add.Tensor")
def reads_a_user_of_what_it_replaces(node):
    a, b = node.args("self", "other")
    x = a.producer.arg("self")
    return Plan({node.result: build.aten("neg", b), a: build.aten("tan", x)}, delays_users=True)


@rule("aten.mul.Tensor")
def returns_an_intermediate(node):
    return node.all_args()["self"]


@rule("aten.add.Tensor")
def joins_unlike_shapes(node):
    return build.aten("add.Tensor", node.arg("self"), build.full((3,), 0, node.result.dtype))


@rule("aten.detach")
def drops_a_view(node):
    return node.arg("self")


@rule("aten.aminmax")
def gives_one_tensor_twice(node):
    return [build.aten("amax", node.arg("self"), (0,))] * 2


@rule(collectives.ALL_REDUCE)
def leaves_a_reader_without_its_collective(node):
    x, _, group = node.args("input", "reduce_op", "group_name")
    (wait,) = (user for user in node.result.users if user.key == collectives.WAIT)
    wait.all_args()
    fused = MatmulAllReduceOp.plan(x, x, group_name=group)
    return Plan({wait.result: fused.result}, recomputes=True)


@pytest.mark.parametrize(
    ("text", "faulty", "reason"),
    [
        (CHAIN, reads_a_later_value, "an operand is computed after the place of the replacement"),
        (CHAIN, reads_a_user_of_what_it_replaces, "an operand depends on a result"),
        (CHAIN, returns_an_intermediate, "the result might not be a new tensor"),
        (CHAIN, joins_unlike_shapes, "shapes [4] and [3] do not broadcast"),
        (TWO_OUTPUTS, gives_one_tensor_twice, "two results would share storage"),
        (RETURNED_VIEW, drops_a_view, "one tensor would stand for two"),
        (READ_TOO_SOON, leaves_a_reader_without_its_collective, "it is read before its wait"),
    ],
    ids=["late operand", "cycle", "intermediate", "shapes", "twice", "view", "early reader"],
)
def test_a_faulty_plan_changes_nothing(text, faulty, reason):
    module, context = parse_module(program(text)), PassContext(find_target("cpu"))
    before = print_module(module)
    apply_rules(context, module, [faulty])
    assert print_module(module) == before
    assert [remark.message for remark in context.remarks] == [reason]
