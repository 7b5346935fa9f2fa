"""Checks that the ranks of a group fuse alike, since a fused all-reduce pairs with no plain one.

On a program's first call each rank writes its plan to the group's store. That is no collective,
so a rank that fuses nothing waits for no other, and its peers may run eagerly.
"""

import contextlib
import datetime
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch.distributed as dist

from ascir.errors import AscirError, first_line
from ascir.runtime import collectives
from ascir.runtime.calling import Forward
from ascir.torch_internals.distributed import store_of

_FUSING_BACKENDS = "hccl|gloo"
"""The backends on which all-reduces may be fused: the device's and the simulator's."""
_GRACE = datetime.timedelta(seconds=10)
"""The time that a rank waits for a plan that the group has agreed on before. It may be the only
rank that has compiled or loaded its program again."""

_agreed: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def with_agreement_check(
    load: Callable[..., Forward], plans: Mapping[str, Sequence[int]]
) -> Callable[..., Forward]:
    """Wrap an emitted module's `load`. `plans` lists the fused all-reduces of each group."""
    checked: weakref.WeakSet[Any] = weakref.WeakSet()

    def load_checked(*given: Any) -> Forward:
        forward = load(*given)

        def run(*inputs: Any) -> Sequence[Any]:
            groups = {name: collectives.find_group(name) for name in plans}
            if all(group in checked for group in groups.values()):
                return forward(*inputs)
            with contextlib.ExitStack() as stack:
                for name, group in groups.items():
                    if group.size() > 1 and re.search(
                        _FUSING_BACKENDS, dist.get_backend_config(group)
                    ):
                        stack.enter_context(_comparing_plans(name, group, plans[name]))
                results = forward(*inputs)
            checked.update(groups.values())
            return results

        return run

    return load_checked


@contextlib.contextmanager
def _comparing_plans(name: str, group: Any, fused: Sequence[int]) -> Iterator[None]:
    """Raise if the ranks' plans differ, after an unfused call that lets every rank get that far."""
    store, plan = store_of(group), str(list(fused))
    prefix = f"ascir/plan/{collectives.calls_so_far(group)}"
    keys = {rank: f"{prefix}/{rank}" for rank in collectives.members_of(group)}
    store.set(keys[dist.get_rank()], plan)

    def differing() -> dict[int, str]:
        posted = {rank: store.get(key).decode() for rank, key in keys.items() if store.check([key])}
        return {rank: theirs for rank, theirs in posted.items() if theirs != plan}

    if fused:
        is_known = plan in _agreed.setdefault(group, set())
        try:
            store.wait(list(keys.values()), *([_GRACE] if is_known else []))
        except RuntimeError as error:
            if not is_known:
                raise AscirError(
                    f"this rank fuses all-reduces in process group '{name}', but not every rank "
                    f"has called a compiled program with them: {first_line(error)}"
                ) from error
        if differing():
            collectives.unfused_groups.add(group)
    try:
        yield
    finally:
        collectives.unfused_groups.discard(group)
    # A rank that has taken part in the call's all-reduces has written its plan.
    for rank, theirs in differing().items():
        raise AscirError(
            f"the ranks of process group '{name}' were compiled differently: of its all-reduces, "
            f"rank {dist.get_rank()} fuses {plan} and rank {rank} fuses {theirs}; compile all of "
            "them with disable=['matmul_all_reduce']"
        )
    _agreed.setdefault(group, set()).add(plan)
