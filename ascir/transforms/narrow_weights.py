"""A quantised weight that no matmul takes as it is stays narrow: it is widened at each call."""

from itertools import islice

from ascir.dialects.npu.quantized import at_each_call
from ascir.dialects.torch import build
from ascir.ir import DType, TensorType, Term, shapes, sizes
from ascir.report import in_bytes
from ascir.rewrite import Node, Plan, Value, rule
from ascir.rewrite.costs import bytes_of
from ascir.transforms.dequantized import combined, dequantized, negative
from ascir.transforms.helpers import ancestors, with_operands
from ascir.transforms.matmuls import MATMULS

_LEAST_BYTES = 1 << 16
_MOST_STEPS = 64
_READERS = (
    *MATMULS,
    *(f"aten.{name}" for name in ("bmm", "baddbmm", "einsum", "_grouped_mm", "_int_mm")),
    *(f"aten.conv{kind}" for kind in ("1d", "2d", "3d", "olution", "_transpose2d.input")),
    *("aten.embedding", "aten.index.Tensor", "aten.index_select"),
)


def is_narrow(dtype: DType) -> bool:
    return dtype.kind == "packed" or (dtype.is_integer and dtype.size <= 4)


def quantized_sources(x: Value) -> list[Value]:
    """Return the weights that a constant is computed from, if the largest is quantised."""
    if not x.is_constant or x.is_argument:
        return []
    values = list(islice(ancestors([x]), _MOST_STEPS))
    weights = [value for value in values if value.is_argument]
    is_known = weights and len(values) < _MOST_STEPS
    return weights if is_known and is_narrow(max(weights, key=bytes_of).dtype) else []


def _per_call(x: Value, known: dict[Node, tuple[Term, ...]]) -> Term:
    """Plan a constant again, so that it is computed at each call and not at load."""
    if (node := x.producer) is None:
        return at_each_call(x)
    if node not in known:
        known[node] = with_operands(node, lambda y: _per_call(y, known)).results
    return known[node][node.results.index(x)]


def _looked_up(root: Node) -> Term | None:
    """Plan an embedding of a quantised table so that only the rows that it picks are widened."""
    table, ids = (root.all_args()[name] for name in ("weight", "indices"))
    if (found := dequantized(table)) is None:
        return None
    factors = [x for x in (found.scale, found.zero) if x]
    groups = max((x.shape[1] for x in factors), default=1, key=sizes.typical)
    if not all(shapes.broadcasts_to(x.shape, (table.shape[0], groups)) for x in factors):
        return None

    def rows(x: Term) -> Term:
        if x.shape[0] == table.shape[0]:
            kind = TensorType.of((*ids.shape, x.shape[1]), x.dtype)
            x = build.aten("embedding", x, ids, gives=kind)
        each = sizes.exact_quotient(x.shape[-1], groups)
        return build.reshape(x, (*x.shape[:-1], *((groups, each) if each else (1, 1))))

    result = build.cast(rows(found.levels), DType.f32)
    result = combined("add", result, negative(rows(found.zero))) if found.zero else result
    result = combined("mul", result, rows(found.scale)) if found.scale else result
    return build.reshape(build.cast(result, table.dtype), root.result.shape)


@rule(*_READERS)
def narrow_weight(root: Node) -> Plan | None:
    def is_widened(x: Value) -> bool:
        is_large = x.is_constant and bytes_of(x) >= _LEAST_BYTES
        return is_large and 0 < 1.5 * sum(map(bytes_of, quantized_sources(x))) < bytes_of(x)

    if root.result.is_constant or not (wide := list(filter(is_widened, root.operands))):
        return None
    if (result := _looked_up(root) if root.key == "aten.embedding" else None) is None:
        known: dict[Node, tuple[Term, ...]] = {}
        result = with_operands(root, lambda x: _per_call(x, known) if x in wide else x).result
    note = f"it is widened at each call, which spares {in_bytes(sum(map(bytes_of, wide)))}"
    return Plan({root.result: result}, [note], recomputes=True)
