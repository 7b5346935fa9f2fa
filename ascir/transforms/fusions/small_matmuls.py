"""Matmuls so small that their launch costs more than their arithmetic share one launch."""

from itertools import islice

from ascir.patterns import Node, Plan, Stage, build, require, rule
from ascir.rewrite.launches import planned_launches
from ascir.targets.inventory import Quality
from ascir.transforms.grouped_matmul import FuseGroupedMatmul, group_key, grouped_call
from ascir.transforms.helpers import independent_before
from ascir.transforms.matmuls import MATMULS, Matmul, is_launch_bound, matmul_of

_LOOK_BACK = 400


def _small_matmul(node: Node) -> Matmul | None:
    if node.key not in MATMULS or node.result.is_constant or node.result.is_pinned:
        return None
    # Those that feed a cat are for fuse-grouped-matmul to decide.
    if any(user.key == "aten.cat" for user in node.result.users) or not is_launch_bound(node):
        return None
    return matmul_of(node)


@rule(*MATMULS, stage=Stage.GROUP)
def independent_matmuls(root: Node) -> Plan | None:
    """Group small matmuls that share an input, or any eight or more, into one grouped matmul."""
    if (last := _small_matmul(root)) is None:
        return None

    def alike(node: Node) -> Matmul | None:
        matmul = _small_matmul(node)
        return matmul if matmul and group_key(matmul) == group_key(last) else None

    if not root.implementations(grouped_call([last])).of_quality(Quality.VENDOR):
        return None
    earlier = independent_before(root, _LOOK_BACK, alike)
    members = [last, *islice(earlier, FuseGroupedMatmul.max_groups - 1)][::-1]
    if len(members) < FuseGroupedMatmul.min_groups:
        members = [matmul for matmul in members if matmul.x is last.x]
    if len(members) < 2:
        return None
    call = grouped_call(members)
    launches = len(planned_launches(root.implementations(call).require(Quality.KERNEL).terms))
    require(launches < len(members), "the grouped call would need as many copies as it saves")
    pairs = zip((matmul.node.result for matmul in members), call.results, strict=True)
    replacements = {old: build.reshape(new, old.shape) for old, new in pairs}
    return Plan(replacements, [f"{len(members)} matmuls in one call"], delays_users=True)
