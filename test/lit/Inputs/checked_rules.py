"""Rules for the tests of the driver's checks. Most are wrong on purpose.

Each has a root of its own, so that it sees only the functions that were written for it.
"""

from ascir.dialects.npu.activations import GeluOp
from ascir.dialects.npu.matmul import MatmulAllReduceOp
from ascir.dialects.torch import build, collectives
from ascir.ir import DType
from ascir.rewrite import Plan, rule
from ascir.targets.inventory import Quality


@rule("aten.reciprocal")
def inverse_root(node):
    """The one sound rule: `1 / sqrt(x)` is `rsqrt(x)`."""
    root = node.arg("self").made_by("aten.sqrt")
    return root and build.aten("rsqrt", root.arg("self"))


@rule("aten.log")
def recomputes(node):
    source = node.arg("self").producer.arg("self")
    return Plan({node.result: build.aten("clone", source)}, recomputes=True)


@rule("aten.cos")
def looks_through(node):
    source = node.arg("self").producer.all_args()["self"]
    return build.aten("neg", source, gives=node.result.type)


def _replaces_both(node, **permissions):
    inner, x = node.args("self", "other")
    inner.producer.arg("self")
    return Plan({node.result: build.aten("sin", x), inner: build.aten("tan", x)}, **permissions)


@rule("aten.maximum")
def delays_users(node):
    return _replaces_both(node, delays_users=True)


@rule("aten.minimum")
def replaces_two(node):
    return _replaces_both(node)


@rule("aten.sub.Tensor")
def forgets_alpha(node):
    return build.aten("mul.Tensor", *node.args("self", "other"))


@rule("aten.atan2")
def forgets_an_operand(node):
    return build.aten("sin", node.arg("self"))


@rule("aten.floor")
def narrows(node):
    return build.cast(node.arg("self"), DType.f16)


@rule("aten.ceil")
def joins_unlike_shapes(node):
    return build.aten("add.Tensor", node.arg("self"), build.full((3,), 0, node.result.dtype))


@rule("aten.trunc")
def uses_its_result(node):
    node.arg("self")
    return build.aten("neg", node.result)


@rule("aten.sinh")
def reads_a_later_value(node):
    node.arg("self")
    (user,) = node.result.users
    return build.aten("neg", user.arg("other"))


@rule("aten.sign")
def works_in_place(node):
    return build.aten("sign_", node.arg("self"), gives=node.result.type)


@rule("aten.relu_")
def drops_a_write(node):
    return build.aten("relu", node.arg("self"))


@rule("aten.abs", "aten.detach")
def returns_its_operand(node):
    return node.all_args()["self"]


@rule("aten.alias")
def copies_a_view(node):
    return build.contiguous(node.arg("self"))


@rule("aten.aminmax")
def gives_one_tensor_twice(node):
    return [build.aten("amax", node.arg("self"), (0,))] * 2


@rule("aten.sub_.Tensor")
def postpones_a_write(node):
    """Makes the earlier `add_` of the same operand too, along with its own write."""
    x, y = node.args("self", "other")
    (earlier,) = (user for user in y.users if user.key == "aten.add_.Tensor")
    first = build.aten("add_.Tensor", *earlier.args("self", "other"), gives=x.type)
    second = build.aten("sub_.Tensor", x, y, gives=x.type)
    return Plan({earlier.result: first, node.result: second}, postpones=[earlier])


@rule(collectives.ALL_REDUCE)
def takes_a_collective(node):
    x, _, group = node.args("input", "reduce_op", "group_name")
    (wait,) = (user for user in node.result.users if user.key == collectives.WAIT)
    wait.all_args()
    fused = MatmulAllReduceOp.plan(x, x, group_name=group)
    return Plan({wait.result: fused.result}, recomputes=True)


@rule("aten.erfc")
def plans_an_unknown_gelu(node):
    return GeluOp.plan(node.arg("self"), kind="fast", dtype=DType.f32).result


@rule("aten.hypot")
def adds_unproved_shapes(node):
    return build.aten("add.Tensor", *node.args("self", "other"))


@rule("aten.log1p")
def needs_a_kernel(node):
    node.implementations(build.aten("log", node.arg("self")).call).require(Quality.KERNEL)


@rule("aten.expm1")
def needs_the_vendor(node):
    call = GeluOp.plan(node.arg("self"), kind="erf", dtype=DType.f32)
    node.implementations(call).require_tier(Quality.VENDOR)
