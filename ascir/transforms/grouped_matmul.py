"""Independent small matmuls that feed one column `cat` become `npu.grouped_matmul`."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ascir.dialects.npu.matmul import GroupedMatmulOp
from ascir.dialects.torch import build
from ascir.ir import Call, Refusal, Term, layouts, require
from ascir.rewrite import Miss, Node, Plan, Rule, RulePass, Value, option, rule
from ascir.rewrite.costs import cost_of_node
from ascir.targets.inventory import Quality
from ascir.targets.work import GROUPING_LOSS
from ascir.transforms.helpers import ancestors, as_matrix
from ascir.transforms.matmuls import Matmul, matmuls_under, read_matmul

T = TypeVar("T")


@dataclass(frozen=True)
class FuseGroupedMatmul(RulePass):
    """Group independent 2-D matmuls whose results are concatenated by columns."""

    name = "fuse-grouped-matmul"

    # The vendor measured a group of three wide matmuls 12% slower than the separate calls, and
    # three times the host cost for each group beyond 32. Tall matmuls are not bound by launches.
    min_groups: int = option(8, "fewer similar matmuls than this stay apart", least=1)
    max_groups: int = option(32, "the most matmuls in one call", least=1)
    max_rows: int = option(4096, "matmuls with more static rows than this stay apart", least=0)

    def rules(self) -> Sequence[Rule]:
        return [grouped_matmul.given(self)]


def group_key(matmul: Matmul) -> tuple[object, ...]:
    """Return what the matmuls of one grouped call must have in common."""
    return matmul.weight.dtype, matmul.bias is None, layouts.is_transposed(matmul.weight)


def _is_matmul(node: Node) -> bool:
    return node.key != "aten.add.Tensor" or any(matmuls_under(node, "aten.mm"))


def _member(node: Node) -> Matmul:
    """Read the node that gives the cat an operand as a matmul, with any bias as a vector."""
    if node.key == "aten.add.Tensor":
        matmul, bias = next(matmuls_under(node, "aten.mm"))
        require(node.arg("alpha") == 1, "alpha or beta is not 1")
        require(matmul.result.is_only_used_by(node), "the matmul has another user")
        member = replace(read_matmul(matmul), node=node, bias=bias)
    else:
        member = read_matmul(node)
    if (bias := member.bias) is None:
        return member
    columns = member.weight.shape[1]
    is_row = isinstance(bias, Value) and bias.shape in ((columns,), (1, columns))
    require(is_row, "the bias is not one value a column")
    return replace(member, bias=build.reshape(bias, (columns,)))


def _feeding(matmuls: Sequence[Node]) -> set[Node | None]:
    """Return the nodes that the matmuls depend on, as far back as the first matmul."""
    first = min(node.position for node in matmuls)
    operands = (x for node in matmuls for x in node.operands)
    return {x.producer for x in ancestors(operands, lambda x: x.position >= first)}


def grouped_call(members: Sequence[Matmul]) -> Call:
    inputs = tuple(build.reshape(member.x, as_matrix(member.x.shape)) for member in members)
    biases = tuple(member.bias for member in members if member.bias)
    return GroupedMatmulOp.plan(inputs, tuple(member.weight for member in members), biases)


def evenly(members: list[T], most: int) -> Iterator[list[T]]:
    """Split into the fewest groups, evenly filled: 27, 27 and 26 beat 32, 32 and 16."""
    groups = -(-len(members) // most)
    size, larger = divmod(len(members), groups)
    for index in range(groups):
        start = index * size + min(index, larger)
        yield members[start : start + size + (index < larger)]


@rule("aten.cat")
def grouped_matmul(cat: Node, options: FuseGroupedMatmul) -> Plan | None:
    parts, axis = cat.args("tensors", "dim")
    makers = (part.made_by("aten.mm", "aten.addmm", "aten.add.Tensor") for part in parts)
    matmuls = [node for node in dict.fromkeys(makers) if node and _is_matmul(node)]
    if len(matmuls) < min(2, options.min_groups) or cat.result.is_constant:
        return None
    require(cat.result.rank == 2 and axis % 2 == 1, "the cat is not along columns")
    rows = cat.result.shape[0]
    too_tall = isinstance(rows, int) and rows > options.max_rows
    require(not too_tall, f"{rows} rows are more than max-rows={options.max_rows}")

    shared = {node for node in matmuls if not node.result.is_only_used_by(cat)}
    feeding = _feeding(matmuls) if shared else set()
    buckets, misses = collections.defaultdict(list), []
    for node in matmuls:
        try:
            require(node not in feeding, "another member depends on this one")
            require(node not in shared, "the matmul has another user")
            require(not node.result.is_constant, "the matmul is computed once, at load")
            member = _member(node)
            alone = cost_of_node(node)
            loss = (GROUPING_LOSS - 1) * alone.device_us
            saving = cat.target.speeds.call(0).us
            require(loss < saving, f"in a group it would lose an estimated {loss:.0f} us")
            cat.implementations(grouped_call([member])).require(Quality.KERNEL)
            buckets[node.result.type, group_key(member)].append(member)
        except Refusal as refusal:
            misses.append(Miss(node, str(refusal)))

    replacements: dict[Value, Term] = {}
    applied = []
    for members in buckets.values():
        try:
            count = f"{len(members)} similar matmuls are" if members[1:] else "a lone matmul is"
            few = f"{count} fewer than min-groups={options.min_groups}"
            require(len(members) >= options.min_groups, few)
            calls = [(group, grouped_call(group)) for group in evenly(members, options.max_groups)]
            for _, call in calls:
                cat.implementations(call).require(Quality.KERNEL)
        except Refusal as refusal:
            misses.append(Miss(members[0].node, str(refusal)))
            continue
        for group, call in calls:
            replacements.update(zip((m.node.result for m in group), call.results, strict=True))
            applied.append(f"{len(group)} matmuls in one call")
    return Plan(replacements, applied, misses)
