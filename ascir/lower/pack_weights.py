"""On a CPU, a matmul with a constant weight goes to a library that packs the weight once."""

from collections.abc import Sequence

from ascir.dialects.npu.matmul import EPILOGUES, LibraryLinearOp, PackedLinearOp
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Term, layouts, sizes
from ascir.rewrite import Node, Plan, Rule, RulePass, exact_rule, rule, rule_pass
from ascir.targets.work import elements
from ascir.transforms.matmuls import MATMULS, matmul_of

_FEWEST_WEIGHTS = 1 << 14
"""With fewer weights, the plain call was measured to be as fast."""
_FEWEST_UNPACKED, _FEWEST_TRAINED = 1 << 18, 1 << 20
_ROOTS = (*MATMULS, *sorted({f"aten.{name}" for name, _ in EPILOGUES.values()}))


class PackWeights(RulePass):
    """Give fp32 matmuls on `cpu` to a library that packs the weight and fuses the activation."""

    name = "pack-weights"
    backward = True

    def rules(self) -> Sequence[Rule]:
        return [packed_linear, unpacked_linear, one_row_linear]


@exact_rule("aten.mm", "aten.addmm")
def library_linear(root: Node) -> Term | None:
    """Give matmuls with large trained weights on `cpu` to the faster library."""
    return _at_each_call(root, _FEWEST_TRAINED)


@exact_rule(*MATMULS)
def one_row_linear(root: Node) -> Term | None:
    """Give one row times a large input to the faster library too, as in a step of decoding."""
    is_one_row = sizes.product(root.result.shape[:-1]) == 1 and not root.result.is_constant
    is_wanted = is_one_row and not any(x.is_constant for x in root.operands)
    return _at_each_call(root, _FEWEST_UNPACKED) if is_wanted else None


def _at_each_call(root: Node, fewest: int) -> Term | None:
    if not root.target.has_packed_matmul or root.result.dtype is not DType.f32:
        return None
    if (matmul := matmul_of(root)) is None or 0 in (*matmul.x.shape, *matmul.weight.shape):
        return None
    # Only in this layout, which is a Linear's forward, was the other library measured to gain.
    is_forward = layouts.is_contiguous(matmul.x) and layouts.is_transposed(matmul.weight)
    if not is_forward or elements(matmul.weight) < fewest:
        return None
    given = {"x": matmul.x, "weight": build.transpose(matmul.weight), "bias": matmul.bias}
    return Call(LibraryLinearOp, given, [root.result.type]).result


ChooseLibrary = rule_pass("choose-library", library_linear)


@rule(*_ROOTS)
def packed_linear(root: Node) -> Plan | None:
    return _by_the_library(root, packs=True)


@rule(*_ROOTS)
def unpacked_linear(root: Node) -> Plan | None:
    """Leave the weight unpacked for one row, which reads it once, or if packing is switched off."""
    return _by_the_library(root, packs=False)


def _by_the_library(root: Node, packs: bool) -> Plan | None:
    if not root.target.has_packed_matmul or root.result.dtype is not DType.f32:
        return None
    node, activation = root, "none"
    if root.key not in MATMULS:
        options = root.all_args()
        x = options.pop("self")
        if (maker := x.made_by(*MATMULS)) is None or not x.is_only_used_once:
            return None
        spelled = root.key.removeprefix("aten."), options
        node, activation = maker, next((k for k in EPILOGUES if EPILOGUES[k] == spelled), "")
    matmul = matmul_of(node)
    if matmul is None or matmul.x.is_constant or not activation:
        return None
    parameters = list(node.operands)
    parameters.remove(matmul.x)  # Only once, since it may be the weight as well.
    if not all(y.is_constant and not y.is_observed for y in parameters):
        return None
    rows, weights = (sizes.product(x) for x in (matmul.x.shape[:-1], matmul.weight.shape))
    if rows == 0 or (packs and rows == 1) or 1 in matmul.weight.shape:
        return None
    if sizes.typical(weights) < (_FEWEST_WEIGHTS if packs else _FEWEST_UNPACKED):
        return None
    weight = build.transpose(matmul.weight)
    call = PackedLinearOp.plan(matmul.x, weight, matmul.bias, activation=activation, packs=packs)
    return Plan({root.result: call.result}, ["" if node is root else f"with {activation}"])
