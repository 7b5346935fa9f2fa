"""Products so small that their launch costs more than their arithmetic share one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ascir.dialects.npu.matmul import GroupedMatmulOp
from ascir.dialects.torch import build
from ascir.ir import Call, Term, layouts, require, sizes
from ascir.rewrite import Node, Plan, Value, launches_of, planned_launches, rule
from ascir.targets.inventory import Quality, operations_with
from ascir.transforms.grouped_matmul import FuseGroupedMatmul
from ascir.transforms.helpers import COMBINE, GROUP
from ascir.transforms.products import PRODUCTS, Product, linear, product_of

_LARGEST_WEIGHT = 1 << 20
"""Bytes. The vendor measured a group of three wide products 12% slower than separate calls."""
_LOOK_BACK = 400


def _small_product(node: Node) -> Product | None:
    if node.key not in PRODUCTS or node.result.is_constant or node.result.is_pinned:
        return None
    if (product := product_of(node)) is None:
        return None
    weight, rows = product.weight, sizes.product(node.result.shape[:-1])
    is_tall = isinstance(rows, int) and rows > FuseGroupedMatmul.max_rows
    is_wide = sizes.typical(sizes.product(weight.shape)) * weight.dtype.size > _LARGEST_WEIGHT
    # Those that feed a cat are for the thresholds of fuse-grouped-matmul to decide.
    feeds_a_cat = any(user.key == "aten.cat" for user in node.result.users)
    return None if is_tall or is_wide or feeds_a_cat else product


def _is_read_in_place(value: Value) -> bool:
    """Whether a kernel will read the value, so that a column slice will do as well."""
    pending = value.users
    while pending:
        user = pending.pop()
        if user.key not in operations_with(Quality.KERNEL) or user.key == "aten.contiguous":
            return False
        selection = user.implementations()
        if not selection.of_quality(Quality.KERNEL):
            return False
        if user.key != "npu.gelu" and selection.of_quality(Quality.VENDOR):
            return False
        if not launches_of(user):
            pending += user.result.users
    return True


@rule(*PRODUCTS, stage=COMBINE)
def merge_projections(root: Node) -> Plan | None:
    """Small projections of one input become one, where their users need no copy of a slice."""

    def member(node: Node) -> Product | None:
        product = _small_product(node)
        constant = product and all(
            x is None or x.is_constant for x in (product.weight, product.bias)
        )
        return product if constant and _is_read_in_place(node.result) else None

    if (last := member(root)) is None or last.x.is_only_used_once:
        return None
    near = (node for node in root.preceding(_LOOK_BACK) if node.key in PRODUCTS)
    siblings = [node for node in near if last.x in node.operands][::-1]
    members = [
        p for p in map(member, siblings) if p and p.x is last.x and bool(p.bias) == bool(last.bias)
    ]
    if not members:
        return None
    members.append(last)
    stacked = build.cat([build.transpose(product.weight) for product in members], 0)
    bias = build.cat([p.bias for p in members if p.bias], 0) if last.bias else None
    merged = linear(last.x, build.transpose(stacked), bias)
    replacements: dict[Value, Term] = {}
    start: sizes.Size = 0
    for product in members:
        width = product.weight.shape[1]
        replacements[product.node.result] = build.narrow(merged, merged.rank - 1, start, width)
        start = start + width
    return Plan(replacements, [f"{len(members)} projections in one product"], delays_users=True)


def _independent(root: Node, last: Product) -> Iterator[Product]:
    """Earlier products like the last, of which none is needed for a later one."""
    needed = set(root.operands)
    for node in root.preceding(_LOOK_BACK):
        if needed.isdisjoint(node.results):
            if (product := _small_product(node)) is None or _kind(product) != _kind(last):
                continue
            yield product
        needed.update(node.operands)


def _kind(product: Product) -> tuple[object, ...]:
    return product.weight.dtype, product.bias is None, layouts.is_transposed(product.weight)


@rule(*PRODUCTS, stage=GROUP)
def independent_matmuls(root: Node) -> Plan | None:
    """Small products of one input, or eight and more of any, become one grouped matmul."""
    if (last := _small_product(root)) is None:
        return None

    def grouped(members: list[Product]) -> Call:
        inputs = (
            build.reshape(p.x, (sizes.product(p.x.shape[:-1]), p.x.shape[-1])) for p in members
        )
        biases = tuple(p.bias for p in members if p.bias)
        return GroupedMatmulOp.plan(tuple(inputs), tuple(p.weight for p in members), biases)

    if not root.implementations(grouped([last])).of_quality(Quality.VENDOR):
        return None
    members = [last, *islice(_independent(root, last), FuseGroupedMatmul.max_groups - 1)][::-1]
    if len(members) < FuseGroupedMatmul.min_groups:
        members = [product for product in members if product.x is last.x]
    if len(members) < 2:
        return None
    call = grouped(members)
    launches = len(planned_launches(root.implementations(call).require(Quality.KERNEL).terms))
    require(launches < len(members), "the grouped call would need as many copies as it saves")
    pairs = zip((product.node.result for product in members), call.results, strict=True)
    replacements = {old: build.reshape(new, old.shape) for old, new in pairs}
    return Plan(replacements, [f"{len(members)} products in one call"], delays_users=True)
