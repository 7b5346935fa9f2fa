"""Projections of one input, such as Q, K and V or gate and up, become one matmul."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from ascir.analysis.views import VIEWS, peek_base, users_below
from ascir.dialects.kernel import LaunchBuilder
from ascir.dialects.npu.int4 import unpacked, words_of
from ascir.dialects.npu.quantized import negated
from ascir.dialects.npu.scaled import BLOCK, BY_BLOCK
from ascir.ir import ancestor_calls, layouts, sizes
from ascir.patterns import Node, Plan, Refusal, Stage, Term, Value, build, require, rule
from ascir.rewrite.costs import UNFUSED, bytes_of, cost_of_node, cost_of_terms
from ascir.rewrite.launches import launches_of, planned_launches
from ascir.targets.inventory import Quality, has_vendor_operator, operations_with
from ascir.targets.work import GROUPING_LOSS
from ascir.transforms.matmuls import (
    MATMULS,
    QUANTIZED,
    Matmul,
    is_launch_bound,
    matmul_of,
)

_MATMULS = (*MATMULS, *QUANTIZED)
_LOOK_BACK = 400
_LOOK_AHEAD = 64
_TYPICAL_BATCH = 8
_ATTENTION = (
    *("npu.attention", "npu.paged_attention", "npu.latent_attention", "npu.sparse_attention"),
    "aten.scaled_dot_product_attention",
)


@dataclass
class _Member:
    """A projection, and what its users would make of a slice of columns."""

    matmul: Matmul
    needs_copy: bool = False
    """Whether a user would need a dense copy."""
    vendor_calls: int = 0
    """The number of users that are a vendor's call, and would have to become part of a kernel."""
    has_kernel: bool = False
    """Whether a user is a kernel in any case."""
    extra_us: float = 0


def _is_one_call(node: Node) -> bool:
    way = node.implementations().of_quality(Quality.VENDOR)
    return way is not None and len(planned_launches(way.terms)) == 1


def _has_kernel(node: Node) -> bool:
    is_listed = node.key in operations_with(Quality.KERNEL)
    return is_listed and node.implementations().of_quality(Quality.KERNEL) is not None


def _is_free_view(node: Node) -> bool:
    is_view = node.results and not launches_of(node) and node.key != "aten.contiguous"
    return bool(is_view) and node.key in operations_with(Quality.KERNEL)


def _takes_any_strides(user: Node, x: Value) -> bool:
    if user.key in operations_with(Quality.LOOP_KERNEL):
        way = user.implementations().of_quality(Quality.LOOP_KERNEL)
        return bool(way and isinstance(way.recipe, LaunchBuilder) and x in way.recipe.read_in_place)
    return user.key == "npu.head_matmul"


def _assess(matmul: Matmul) -> _Member | None:
    """Estimate what the projection's users would lose, or return None if it must stay apart."""
    member, target = _Member(matmul), matmul.node.target
    speeds = target.speeds
    for user, views in users_below(matmul.node.result, _is_free_view):
        read = (views[-1] if views else matmul.node).result
        copy_us = speeds.memory_time(2 * bytes_of(read))
        if not user.results:  # It is returned or written, so it keeps a storage of its own.
            return None
        if _takes_any_strides(user, read):
            continue
        if user.key != "aten.contiguous" and _has_kernel(user):
            onward = (
                launches_of(n) and _has_kernel(n)
                for n, _ in users_below(user.result, _is_free_view)
            )
            if user.key.startswith("npu.") and _is_one_call(user) and not any(onward):
                member.vendor_calls += 1
                member.extra_us += copy_us * (1 / speeds.kernel_share - 1)
            else:
                member.has_kernel |= user.key.startswith("npu.")
        elif target.copies_strided_operands or user.key not in (*_ATTENTION, *_MATMULS):
            member.needs_copy |= user.key not in _MATMULS
            member.extra_us += copy_us / speeds.kernel_share
    return member


def _is_second_factor(matmul: Matmul, first: Node) -> bool:
    """Return whether it widens a low-rank projection again, as in an adapter or for a latent."""
    inner, columns = map(sizes.typical, matmul.weight.shape)
    source = peek_base(matmul.x, *VIEWS, "aten.mul.Tensor")
    key, given = source.definition or ("", {})
    is_normalised = key == "npu.rms_norm" and peek_base(given["x"], *VIEWS) is first.result
    return 8 * inner < columns or is_normalised


def _next_consumers(node: Node) -> set[Node]:
    """Return the first attentions or matmuls below it. A second factor is none."""
    found, seen, pending = set(), {node}, [node]
    while pending and len(seen) < _LOOK_AHEAD:
        for user in (user for result in pending.pop(0).results for user in result.users):
            matmul = matmul_of(user) if user.key in _MATMULS else None
            is_passed = matmul is not None and _is_second_factor(matmul, node)
            if user.key in _ATTENTION or (user.key in _MATMULS and not is_passed):
                found.add(user)
            elif user not in seen and user.key != "aten.detach":
                seen.add(user)
                pending.append(user)
    return found


def _meets(node: Node, consumers: set[Node]) -> bool:
    """Return whether it has these consumers. A query that holds a gate has a later one too."""
    own = _next_consumers(node)
    # Sharing a matmul would chain all layers' modulations, and give each layer kernels of its own.
    shares_attention = any(x.key in _ATTENTION for x in own & consumers)
    return own == consumers or (shares_attention and not node.is_differentiated)


def _merge_key(matmul: Matmul) -> object:
    """Return what matmuls must have in common to become one."""
    if (columns := QUANTIZED.get(matmul.node.key)) is None:
        # A frozen weight would get a gradient along with the others.
        return matmul.node.is_differentiated and _is_trained(matmul.weight)
    given = matmul.node.all_args()
    if given.get("scheme") == BY_BLOCK and sizes.typical(matmul.weight.shape[1]) % BLOCK:
        return matmul.node  # Its last block of columns is short.
    rows = [x and x.shape[:-1] for x in matmul.node.args("scale")]
    return matmul.node.key, rows, [x for name, x in given.items() if name not in columns]


def _joined(matmuls: list[Matmul], name: str) -> Term | None:
    """Join a parameter by columns, with zeros for each matmul that lacks it."""
    given = [matmul.by_column[name] for matmul in matmuls]
    if (like := next(filter(None, given), None)) is None:
        return None
    parts = [
        x or build.full((*like.shape[:-1], matmul.weight.shape[1]), 0, like.dtype)
        for x, matmul in zip(given, matmuls, strict=True)
    ]
    return _as_stored(parts)


def _as_stored(parts: Sequence[Term]) -> Term:
    """Join what the parts are stored as, so that each can stay a view of the whole."""
    if len(words := [y for x in parts if (y := words_of(x))]) == len(parts):
        return unpacked(build.cat(words, 1))
    if all(x.definition and x.definition[0] == "aten.neg" for x in parts):
        return negated(_as_stored(list(map(negated, parts))))
    if parts[-1].rank == 2 and layouts.is_transposed(parts[-1]):
        return build.transpose(build.cat(list(map(build.transpose, parts)), 0))
    return build.cat(parts, parts[-1].rank - 1)


def _merged(matmuls: list[Matmul]) -> Term:
    last = matmuls[-1]
    return last.changed(**{name: _joined(matmuls, name) for name in last.by_column})


def _may_be_grouped(matmul: Matmul) -> bool:
    return matmul.node.key in MATMULS and is_launch_bound(matmul.node)


def _is_trained(x: Term) -> bool | None:
    """Return whether the argument under its views and casts is trained, or None for no argument."""
    x = peek_base(x, *VIEWS, "aten._to_copy")
    return x.is_trained if isinstance(x, Value) and x.is_argument else None


def _gain_in_training_us(members: list[_Member]) -> float:
    """Estimate the gain if weights are joined in both directions, and gradients once."""
    last, spared = members[-1].matmul, len(members) - 1
    speeds = last.node.target.speeds
    launches = 2 + sum(bool(_is_trained(x)) for x in last.parameters)
    apart = spared * launches * speeds.call(0).us
    apart += speeds.call((len(members) + 1) * bytes_of(last.x)).us  # The sum of x's gradients.
    weights = sum(bytes_of(member.matmul.weight) for member in members)
    results = sum(bytes_of(member.matmul.node.result) for member in members)
    merged = speeds.call(4 * weights).us + speeds.call(2 * results).us
    return apart - merged - sum(member.extra_us for member in members)


def _gain_us(members: list[_Member]) -> float:
    if members[0].matmul.node.is_differentiated:
        return _gain_in_training_us(members)
    target = members[0].matmul.node.target
    speeds, call = target.speeds, target.speeds.call(0)
    apart = sum(cost_of_node(member.matmul.node).us for member in members)
    can_group = has_vendor_operator("npu.grouped_matmul", target)
    if can_group and all(_may_be_grouped(m.matmul) for m in members):
        apart -= (len(members) - 1) * call.us  # They would be grouped.
        apart += (GROUPING_LOSS - 1) * (apart - call.us)
    merged = cost_of_terms([_merged([member.matmul for member in members])], target).us
    merged += sum(member.extra_us for member in members)
    copies, calls = sum(m.needs_copy for m in members), sum(m.vendor_calls for m in members)
    if target.kernels is None or not target.kernels.shares_launches:
        return apart - merged - copies * call.us
    if (copies or calls) and not any(member.has_kernel for member in members):
        merged += (call if (copies, calls) == (1, 0) else speeds.kernel(0, 0)).us
    return apart + calls * call.us - merged


def _candidate(node: Node) -> Matmul | None:
    if node.result.is_constant or node.result.is_pinned:
        return None
    # Towers that feed a cat are for fuse-grouped-matmul to decide.
    is_tower = node.result.rank == 2 and any(user.key == "aten.cat" for user in node.result.users)
    return None if is_tower else matmul_of(node)


@rule(*_MATMULS, stage=Stage.COMBINE)
def merge_projections(root: Node) -> Plan | None:
    """Merge the projections of one input into one matmul, if that is estimated to be faster."""
    if (last := _candidate(root)) is None or last.x.is_only_used_once:
        return None
    near = takewhile(lambda node: node.position > last.x.position, root.preceding(_LOOK_BACK))
    siblings = [_candidate(n) for n in near if n.key in _MATMULS and last.x in n.operands]
    if not any(siblings):
        return None
    # A large result that waits for a later user would only hold memory.
    consumers = _next_consumers(root)
    is_free = _is_host_bound(root) and not root.is_differentiated
    if root.is_differentiated and not consumers:
        return None  # The loss may use only some, and the backward would pay for all.
    matmuls = [
        m
        for m in siblings
        if m
        and m.x is last.x
        and _merge_key(m) == _merge_key(last)
        and ((is_free and _is_host_bound(m.node)) or _meets(m.node, consumers))
    ][::-1]
    if not matmuls or (root.is_differentiated and _is_trained(last.weight) is None):
        return None
    matmuls.append(last)
    is_fixed = root.is_differentiated or all(x.is_constant for m in matmuls for x in m.parameters)
    require(is_fixed, "the weights are no constants, so they cannot be joined at load")
    # With a symbolic length too, a batch is taken to be small.
    symbols = [name for name in map(sizes.name_of, last.x.shape) if name]
    with sizes.guessing(dict.fromkeys(symbols[:-1], _TYPICAL_BATCH)):
        members = [member for member in map(_assess, matmuls) if member]
        if len(members) < 2 or members[-1].matmul is not last:
            return None
        saving = root.target.speeds.call(0).us
        cheap = [m for m in members if m.extra_us < saving * (1 + m.vendor_calls)]
        if members[-1] not in cheap or len(cheap) < 2 or (gain := _gain_us(cheap)) <= 0:
            if not root.is_differentiated and all(map(_may_be_grouped, matmuls)):
                return None  # They may still be grouped.
            loss = max(-_gain_us(members), members[-1].extra_us - saving)
            raise Refusal(
                "it stays apart from the other projections of its input: with the copies that "
                f"their users would need, one matmul would take an estimated {loss:.0f} us more"
            )
    merged = _merged([member.matmul for member in cheap])
    if root.key in QUANTIZED and root.target.has_vendor_library:
        root.implementations(ancestor_calls([merged])[-1]).require(Quality.VENDOR)
    replacements: dict[Value, Term] = {}
    start: sizes.Size = 0
    for matmul in (member.matmul for member in cheap):
        width = matmul.weight.shape[1]
        replacements[matmul.node.result] = build.narrow(merged, merged.rank - 1, start, width)
        start = start + width
    applied = f"{len(cheap)} projections in one matmul, an estimated {gain:.1f} us less"
    return Plan(replacements, [f"{applied} than {UNFUSED}"], delays_users=True)


def _is_host_bound(node: Node) -> bool:
    return cost_of_node(node).device_us <= node.target.chip.call_us
