"""Removes the views between launches, each of which is a call on the host.

Products run on matrices, operators that treat rows alike follow them, and a kernel takes and gives
its tensors in whichever shape its neighbours have.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ascir.dialects.torch import build, vendor_operator
from ascir.dialects.torch.schemas import vendor_operators
from ascir.ir import Shape, Strides, TensorType, Term, layouts, sizes
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, exact_rule, launches_of
from ascir.rewrite.costs import bytes_of
from ascir.transforms.canonical_views import permute, reshape

_VIEWS = ("aten.reshape", "aten.permute")
_PARTS = ("aten.slice.Tensor", "aten.select.int")
_NEW = ("aten.mm", "aten.addmm", "npu.packed_linear")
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


def _source(node: Node) -> Value:
    source: Value = next(iter(node.all_args().values()))
    return source


def _is_view(node: Node | None) -> bool:
    return node is not None and node.key in _VIEWS and not launches_of(node)


def _has_sure_strides(value: Value) -> bool:
    while _is_view(node := value.producer):
        assert node is not None
        value = _source(node)
    if node is None or node.key in _VIEWS:
        return value.is_fresh_kernel_output
    is_vendor = vendor_operator(node.key.removeprefix("torch.")) is not None
    is_new = is_vendor or node.key in ("aten.contiguous", *_NEW)
    return node.key == "kernel.launch" or (is_new and layouts.is_contiguous(value))


@exact_rule("aten.reshape")
def idle_permute(node: Node) -> Term | None:
    """For a single token, heads and length trade places without moving an element."""
    if (view := _source(node).made_by("aten.permute")) is None:
        return None
    x, dims = view.args("self", "dims")
    order = [axis % x.rank for axis in dims if x.shape[axis] != 1]
    return build.reshape(x, node.result.shape) if order == sorted(order) else None


@exact_rule("aten.contiguous")
def idle_copy(node: Node) -> Term | None:
    x = node.arg("self")
    return x if layouts.is_contiguous(x) and not x.is_constant and _has_sure_strides(x) else None


def _behind_views(node: Node, results: Iterable[Term]) -> Plan:
    return Plan(dict(zip(node.results, results, strict=True)), names_sources=True)


def _flat(shape: Shape) -> Shape:
    return sizes.product(shape[:-1]), shape[-1]


@exact_rule("aten.linear", "aten.matmul")
def flat_matmul(node: Node) -> Plan | None:
    """At a higher rank, ATen dispatches a transpose and two views besides the product."""
    x, weight, *rest = node.all_args().values()
    bias = rest[0] if rest else None
    # On a CPU that costs less than the views do, but for odd strides it copies the weight.
    is_cheap = node.target.has_cheap_dispatch and bytes_of(weight) < 1 << 22
    if is_cheap or x.rank < 3 or weight.rank != 2 or x.is_constant:
        return None
    is_viewable = layouts.view_strides(x.shape, x.strides, _flat(x.shape)) is not None
    weight = build.transpose(weight) if node.key == "aten.linear" else weight
    if not (is_viewable and weight.is_constant) or (bias and bias.shape != weight.shape[1:]):
        return None
    rows = build.reshape(x, _flat(x.shape))
    flat = build.matmul(rows, weight) if bias is None else build.aten("addmm", bias, rows, weight)
    return _behind_views(node, [build.reshape(flat, node.result.shape)])


@exact_rule()
def flat_rows(node: Node) -> Plan | None:
    given = node.all_args()
    rows = {name: x for name, x in given.items() if isinstance(x, Value) and x.rank > 1}
    shape = next((x.shape for x in rows.values()), ())
    if len(shape) < 3 or any(
        x.shape != shape or not layouts.is_contiguous(x) for x in rows.values()
    ):
        return None
    views = (x.made_by("aten.reshape") for x in rows.values())
    if not any(view and _source(view).shape == _flat(shape) for view in views):
        return None
    is_last_axis = len(given.get("normalized_shape", [0])) == 1 and given.get("dim", -1) == -1
    if not is_last_axis or any(x.shape[:-1] != shape[:-1] for x in node.results):
        return None
    types = [TensorType.of(_flat(x.shape), x.dtype) for x in node.results]
    call = node.changed(types, **{name: build.reshape(x, _flat(shape)) for name, x in rows.items()})
    pairs = zip(call.results, node.results, strict=True)
    return _behind_views(node, (build.reshape(new, old.shape) for new, old in pairs))


@exact_rule("torch.npu.npu_add_layer_norm")
def unused_result(node: Node) -> Sequence[Term] | None:
    is_idle = node.arg("additional_output") and not node.results[-1].users
    return node.changed(additional_output=False).results if is_idle else None


@exact_rule("kernel.launch")
def plain_inputs(node: Node) -> Sequence[Term] | None:
    """A kernel takes an address, which these views do not change."""
    kernel = node.kernel()
    inputs, strides = list(kernel.inputs), list(kernel.strides)
    for place, x in enumerate(kernel.inputs):
        assert isinstance(x, Value)
        while strides[place] == x.strides and _is_view(view := x.producer) and not x.is_constant:
            assert view is not None
            inputs[place] = x = _source(view)
            strides[place] = x.strides
    if inputs == list(kernel.inputs):
        return None
    return replace(kernel, inputs=tuple(inputs), strides=tuple(strides)).call().results


def _path_to_its_users(value: Value) -> list[Node]:
    """The views after which the value has the one form in which anything but a kernel takes it."""
    paths: dict[tuple[Shape, Strides], list[Node]] = {}
    pending: list[tuple[Value, list[Node]]] = [(value, [])]
    while pending:
        viewed, path = pending.pop()
        for user in viewed.users:
            if _is_view(user):
                pending.append((user.result, [*path, user]))
            elif user.key != "kernel.launch":
                paths.setdefault((viewed.shape, viewed.strides), path)
    return (
        paths.popitem()[1] if len(paths) == 1 and (value.shape, value.strides) not in paths else []
    )


@exact_rule("kernel.launch")
def wanted_outputs(node: Node) -> Plan | None:
    kernel = node.kernel()
    paths = [
        [] if n < len(kernel.into) else _path_to_its_users(x) for n, x in enumerate(node.results)
    ]
    if not any(paths):
        return None
    ends = [path[-1].result if path else x for x, path in zip(node.results, paths, strict=True)]
    kept = kernel.strides[: len(kernel.inputs) + len(kernel.into)]
    strides = (*kept, *(end.strides for end in ends[len(kernel.into) :]))
    call = replace(kernel, outputs=tuple(end.type for end in ends), strides=strides).call()
    results: list[Term] = list(call.results)
    for place, path in enumerate(paths):
        for view in reversed(path):
            source, order = view.all_args().values()
            if view.key == "aten.reshape":
                results[place] = build.reshape(results[place], source.shape)
            else:
                results[place] = build.permute(
                    results[place], [order.index(a) for a in range(len(order))]
                )
    return _behind_views(node, results)


def _is_alias(node: Node) -> bool:
    return _is_view(node) or node.key in _PARTS


@exact_rule(*_VIEWS, *_PARTS)
def one_view(node: Node) -> Term | None:
    """Views of a new tensor become one. An Ascend tensor's memory may not be as its strides say."""
    result, views, offset = node.result, 0, 0
    is_last = not all(map(_is_alias, result.users)) and all(x.results for x in result.users)
    if not node.target.has_exact_strides or not is_last or sizes.symbols_of(*result.shape):
        return None
    value = result
    while (view := value.producer) and _is_alias(view):
        value, *place = view.all_args().values()
        if view.key in _PARTS:
            axis, start = place[:2]
            if not (isinstance(start, int) and start >= 0 and value.shape[axis] != 0):
                return None
            offset += start * value.strides[axis]
        views += 1
    is_new = view is not None and view.key in (*_NEW, "kernel.launch") and not value.is_constant
    if views < 2 or not is_new or sizes.symbols_of(*value.shape) or 0 in result.shape:
        return None
    if view is None or (view.key == "kernel.launch" and view.kernel().into):
        return None
    return build.aten("as_strided", value, result.shape, result.strides, offset, gives=result.type)
