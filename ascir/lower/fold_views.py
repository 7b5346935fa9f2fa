"""This pass removes the views between launches, each of which is a call on the host.

Matmuls run on matrices, operators that treat rows alike follow them, and a kernel takes and gives
its tensors in whichever shape its neighbours have.
"""

from collections.abc import Iterable, Sequence

from ascir.analysis.views import PERMUTE, RESHAPE, SLICES, base_of, users_below, view_chain, view_of
from ascir.dialects.torch import build, vendor_operator
from ascir.dialects.torch.schemas import vendor_operators
from ascir.ir import Shape, Strides, TensorType, Term, layouts, sizes
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, exact_rule, launches_of
from ascir.rewrite.costs import bytes_of
from ascir.transforms.canonical_views import permute, reshape
from ascir.transforms.helpers import as_matrix
from ascir.transforms.matmuls import linear, matmul_operands

_VIEWS = (RESHAPE, PERMUTE)
_ALLOCATING = ("aten.mm", "aten.addmm", "npu.packed_linear")
_ROWWISE = (
    "aten.contiguous",
    "aten.layer_norm",
    "aten.gelu",
    "aten.relu",
    "aten.silu",
    "aten.add.Tensor",
)


class FoldViews(RulePass):
    """Fold reshapes into the launches around them, so that the host dispatches fewer views."""

    name = "fold-views"

    def rules(self) -> Sequence[Rule]:
        vendor = (f"torch.{name}" for name, x in vendor_operators().items() if x.is_rowwise)
        rowwise = flat_rows.at((*_ROWWISE, *vendor))
        return [
            permute,
            reshape,
            idle_permute,
            idle_copy,
            flat_matmul,
            unused_result,
            rowwise,
            plain_inputs,
        ]

    def sweeps(self, own: Sequence[Rule]) -> Iterable[Sequence[Rule]]:
        return [self.rules(), [permute, reshape, wanted_outputs, plain_inputs], [one_view]]


def _is_view(node: Node | None) -> bool:
    return node is not None and node.key in _VIEWS and not launches_of(node)


def _has_known_strides(value: Value) -> bool:
    """Return whether its predicted strides are certain, because ascir knows what allocated it."""
    value = base_of(value, *_VIEWS, where=lambda x: _is_view(x.producer))
    if (node := value.producer) is None or node.key in _VIEWS:
        return value.is_fresh_kernel_output
    is_vendor = vendor_operator(node.key.removeprefix("torch.")) is not None
    is_new = is_vendor or node.key in ("aten.contiguous", *_ALLOCATING)
    return node.key == "kernel.launch" or (is_new and layouts.is_contiguous(value))


@exact_rule(RESHAPE)
def idle_permute(node: Node) -> Term | None:
    """Drop a permute that moves no element, as that of heads and length for a single token."""
    x, _ = node.args("self", "shape")
    if (view := view_of(x, PERMUTE)) is None:
        return None
    order = [axis % x.rank for axis in view.arguments["dims"] if view.source.shape[axis] != 1]
    return build.reshape(view.source, node.result.shape) if order == sorted(order) else None


@exact_rule("aten.contiguous")
def idle_copy(node: Node) -> Term | None:
    x = node.arg("self")
    return x if layouts.is_contiguous(x) and not x.is_constant and _has_known_strides(x) else None


def _replaced_by_views(node: Node, results: Iterable[Term]) -> Plan:
    return Plan(dict(zip(node.results, results, strict=True)), names_sources=True)


@exact_rule("aten.linear", "aten.matmul")
def flat_matmul(node: Node) -> Plan | None:
    """Flatten the input. At a higher rank, ATen dispatches a transpose and two views too."""
    x, stored, bias = matmul_operands(node)
    # On a CPU that costs less than the views do, but for odd strides it copies the weight.
    is_cheap = node.target.has_cheap_dispatch and bytes_of(stored) < 1 << 22
    if is_cheap or x.rank < 3 or stored.rank != 2 or x.is_constant:
        return None
    is_viewable = layouts.view_strides(x.shape, x.strides, as_matrix(x.shape)) is not None
    weight = build.transpose(stored) if node.key == "aten.linear" else stored
    if not (is_viewable and weight.is_constant) or (bias and bias.shape != weight.shape[1:]):
        return None
    flat = linear(build.reshape(x, as_matrix(x.shape)), weight, bias)
    return _replaced_by_views(node, [build.reshape(flat, node.result.shape)])


@exact_rule()
def flat_rows(node: Node) -> Plan | None:
    """Run a rowwise operator on matrices, if an operand was reshaped from one."""
    given = node.all_args()
    rows = {name: x for name, x in given.items() if isinstance(x, Value) and x.rank > 1}
    shape = next((x.shape for x in rows.values()), ())
    if len(shape) < 3 or not all(
        x.shape == shape and layouts.is_contiguous(x) for x in rows.values()
    ):
        return None
    views = (view_of(x, RESHAPE) for x in rows.values())
    if not any(view and view.source.shape == as_matrix(shape) for view in views):
        return None
    is_last_axis = len(given.get("normalized_shape", [0])) == 1 and given.get("dim", -1) == -1
    if not is_last_axis or any(x.shape[:-1] != shape[:-1] for x in node.results):
        return None
    types = [TensorType.of(as_matrix(x.shape), x.dtype) for x in node.results]
    call = node.changed(
        types, **{name: build.reshape(x, as_matrix(shape)) for name, x in rows.items()}
    )
    pairs = zip(call.results, node.results, strict=True)
    return _replaced_by_views(node, (build.reshape(new, old.shape) for new, old in pairs))


@exact_rule("torch.npu.npu_add_layer_norm")
def unused_result(node: Node) -> Sequence[Term] | None:
    is_idle = node.arg("additional_output") and not node.results[-1].users
    return node.changed(additional_output=False).results if is_idle else None


@exact_rule("kernel.launch")
def plain_inputs(node: Node) -> Sequence[Term] | None:
    """Pass a kernel the base of each view: it takes an address, which these do not change."""
    given = node.arg("inputs")
    inputs, strides = list(given), list(node.arg("strides"))
    for place, x in enumerate(given):
        if strides[place] == x.strides:
            base = base_of(x, *_VIEWS, where=lambda y: _is_view(y.producer) and not y.is_constant)
            inputs[place], strides[place] = base, base.strides
    if inputs == list(given):
        return None
    return node.changed(inputs=tuple(inputs), strides=tuple(strides)).results


def _path_to_its_users(value: Value) -> list[Node]:
    """Return the views that lead to the one layout in which all users but kernels take it."""
    paths: dict[tuple[Shape, Strides], list[Node]] = {}
    for user, path in users_below(value, _is_view):
        if user.key != "kernel.launch":
            taken = path[-1].result if path else value
            paths.setdefault((taken.shape, taken.strides), path)
    is_unique = len(paths) == 1 and (value.shape, value.strides) not in paths
    return paths.popitem()[1] if is_unique else []


@exact_rule("kernel.launch")
def wanted_outputs(node: Node) -> Plan | None:
    """Have a kernel write each output in the shape and strides in which it is used."""
    inputs, into, given = node.args("inputs", "into", "strides")
    paths = [[] if n < len(into) else _path_to_its_users(x) for n, x in enumerate(node.results)]
    if not any(paths):
        return None
    ends = [path[-1].result if path else x for x, path in zip(node.results, paths, strict=True)]
    kept = given[: len(inputs) + len(into)]
    strides = (*kept, *(end.strides for end in ends[len(into) :]))
    call = node.changed([end.type for end in ends], strides=strides)
    results: list[Term] = list(call.results)
    for place, path in enumerate(paths):
        for view in reversed(path):
            if view.key == RESHAPE:
                results[place] = build.reshape(results[place], view.arg("self").shape)
            else:
                inverse = list(map(view.arg("dims").index, range(view.result.rank)))
                results[place] = build.permute(results[place], inverse)
    return _replaced_by_views(node, results)


def _is_alias(node: Node | None) -> bool:
    return node is not None and (node.key in SLICES or _is_view(node))


@exact_rule(*_VIEWS, *SLICES)
def one_view(node: Node) -> Term | None:
    """Turn a chain of views of a new tensor into one, if memory lies as the strides say."""
    result = node.result
    is_last = not all(map(_is_alias, result.users)) and all(x.results for x in result.users)
    if not node.target.has_exact_strides or not is_last or 0 in result.shape:
        return None
    chain = view_chain(result, *_VIEWS, *SLICES, where=lambda x: _is_alias(x.producer))
    base, maker = chain.base, chain.base.made_by(*_ALLOCATING, "kernel.launch")
    if len(chain.views) < 2 or maker is None or base.is_constant:
        return None
    if maker.key == "kernel.launch" and maker.arg("into"):
        return None
    address = chain.address(node.bounds, base.strides)
    if address is None or sizes.symbols_of(address.offset, *base.shape, *result.shape):
        return None
    layout = result.shape, result.strides, address.offset
    return build.aten("as_strided", base, *layout, gives=result.type)
