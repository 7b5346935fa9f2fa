"""Finds process groups for an emitted module: by name, and anew at each call."""

import os
import warnings
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ascir.errors import AscirError
from ascir.torch_internals.distributed import backend_of, count_collectives, resolve_process_group
from ascir.torch_internals.pytree import tree_leaves

_communicators: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
"""The name by which the vendor's fused operators know each group, or None if they cannot use it."""
_fused_calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
unfused_groups: weakref.WeakSet[Any] = weakref.WeakSet()
"""The groups in which the current call must not fuse, since another rank's program does not."""


def find_group(name: str) -> Any:
    if not dist.is_available() or not dist.is_initialized():
        raise AscirError(
            f"the program communicates on process group '{name}', but this process has none; "
            "call torch.distributed.init_process_group first, or start it with torchrun"
        )
    try:
        return resolve_process_group(name)
    except RuntimeError as error:
        raise AscirError(
            f"the program communicates on process group '{name}', which this process lacks; "
            "create the groups as they were created before the export, and in the same order"
        ) from error


class Group(NamedTuple):
    """A process group as it was when the program was compiled. Export records only its name."""

    name: str
    members: tuple[int, ...] | None
    """The ranks of the group, or None if the compiling process lacked it."""
    rank: int | None
    """The rank of the compiling process, if the model reads it."""

    def check(self) -> None:
        found = find_group(self.name)
        if self.members is None:
            raise AscirError(
                f"process group '{self.name}' did not exist when the program was compiled, so its "
                "members are not known; compile the program where the groups exist"
            )
        if (members := members_of(found)) != self.members:
            raise AscirError(
                f"the program was compiled for ranks {list(self.members)} in process group "
                f"'{self.name}', not {list(members)}; create the groups as they were then, and in "
                "the same order"
            )
        if self.rank is not None and self.rank != dist.get_rank():
            raise AscirError(
                f"the program is that of rank {self.rank}, and its model asks for its rank; "
                f"compile one on rank {dist.get_rank()}"
            )


def members_of(found: Any) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(found))


def group(name: str, size: int | None = None) -> str:
    """Return the name, after checking that its group exists and has the expected size."""
    ranks = find_group(name).size()
    if size is not None and size != ranks:
        raise AscirError(
            f"the program was exported for {size} ranks in process group '{name}', not {ranks}"
        )
    return name


def run_to_end(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a `c10d` operator and wait for it. Export records the call, but not the wait."""
    results = operator(*args, **kwargs)
    for leaf in tree_leaves(results):
        if isinstance(leaf, torch.ScriptObject) and (work := dist.Work.unbox(leaf)) is not None:
            work.wait()
    return results


def _why_not_fusable(found: Any) -> str | None:
    """Return why fused operators cannot use the group, if so. All its ranks get one answer."""
    if found.size() not in (1, 2, 4, 8):
        return f"it has {found.size()} ranks, not 1, 2, 4 or 8"
    if (backend := backend_of(found, "npu")) is None:
        return None
    if not hasattr(backend, "get_hccl_comm_name"):
        return "its backend is not HCCL"
    launched = os.environ.get("LOCAL_WORLD_SIZE")
    per_host = int(launched) if launched else torch.get_device_module("npu").device_count()
    hosts = {rank // per_host for rank in dist.get_process_group_ranks(found)}
    return f"it spans {len(hosts)} hosts with {per_host} ranks on each" if len(hosts) > 1 else None


def _communicator(name: str) -> str | None:
    found = find_group(name)
    if found not in _communicators:
        if reason := _why_not_fusable(found):
            warnings.warn(
                f"matmul and all-reduce run apart on process group '{name}': {reason}",
                stacklevel=3,
            )
            _communicators[found] = None
        elif (backend := backend_of(found, "npu")) is None:
            _communicators[found] = name
        else:
            _communicators[found] = backend.get_hccl_comm_name(dist.get_rank())
    return _communicators[found]


def can_fuse(name: str) -> bool:
    if _communicator(name) is None or (found := find_group(name)) in unfused_groups:
        return False
    _fused_calls[found] = _fused_calls.get(found, 0) + 1
    return True


def calls_so_far(found: Any) -> int:
    """Return a count of the group's collectives. torch's own may miss the fused ones."""
    counter = backend_of(found, "npu") or found
    return count_collectives(counter) + _fused_calls.get(found, 0)


def hcom(name: str) -> str:
    """Return the `hcom` argument that stands for the group."""
    return _communicator(name) or name


def group_of_hcom(communicator: str) -> Any:
    # A group that was destroyed may live on, and a later one may have its name.
    known = (found for found, name in list(_communicators.items())[::-1] if name == communicator)
    return next(known, None) or find_group(communicator)


def summed(x: Tensor, communicator: str) -> Tensor:
    """Overwrite a contiguous tensor with its sum over the ranks."""
    if x.numel():
        operators = torch.ops._c10d_functional
        name = group_of_hcom(communicator).group_name
        operators.wait_tensor(operators.all_reduce_(x, "sum", name))
    return x
