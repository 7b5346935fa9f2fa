"""Processes that stay alive between tests, and join a new group of gloo ranks for each job."""

import concurrent.futures
import contextlib
import datetime
import functools
import math
import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import ascir

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@contextlib.contextmanager
def world_of(size, rank=0):
    """A group whose other ranks do not exist. Its all-reduce leaves a tensor as it is."""
    dist.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
    try:
        yield dist.group.WORLD
    finally:
        dist.destroy_process_group()


@functools.cache
def _pool():
    return concurrent.futures.ProcessPoolExecutor(4, multiprocessing.get_context("spawn"))


def _as_rank(rank, count, path, job, given):
    os.environ |= LOOPBACK
    torch.set_num_threads(1)
    store, patience = dist.FileStore(path, count), datetime.timedelta(seconds=300)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=patience)
    try:
        torch.manual_seed(rank)
        with torch.no_grad():
            return job(*given)
    finally:
        dist.destroy_process_group()


def on_ranks(count, job, *given):
    """Return what the job gives or raises on each rank."""
    with tempfile.TemporaryDirectory() as folder:
        own = (count, f"{folder}/store", job, given)
        futures = [_pool().submit(_as_rank, rank, *own) for rank in range(count)]
        return [future.exception(600) or future.result() for future in futures]


def alike_on_ranks(count, job, *given):
    """Return the job's result, which must be the very same on each rank."""
    first, *others = results = on_ranks(count, job, *given)
    for result in results:
        if isinstance(result, Exception):
            raise result
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    return first


class Collectives(TorchDispatchMode):
    """Counts the collectives that are started inside it."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_plain = "c10d" in op.namespace and "wait" not in op.name()
        self.count += is_plain or "mm_all_reduce" in op.name()
        return op(*args, **(kwargs or {}))


def scores(generator, tokens, mask, text):
    """Return the scores of each step, while it follows `text`."""
    seen = []

    def follow(so_far, now):
        seen.append(now.clone())
        return torch.full_like(now, -torch.inf).scatter(1, text[:, len(seen) - 1, None], 0.0)

    options = {"max_new_tokens": text.shape[1], "do_sample": False, "logits_processor": [follow]}
    generator.generate(tokens, attention_mask=mask, **options)
    return torch.stack(seen)


def language_model(folder, simulate, requests):
    """Return the scores, the collectives of a step, and the sizes of what the rank holds."""
    program = ascir.load(folder, simulate=simulate)
    found, counts = [scores(program, *request) for request in requests], []
    for new in (1, 2):
        with Collectives() as seen:
            program.generate([[5]], max_new_tokens=new)
        counts.append(seen.count)
    sizes = {name: x.numel() * x.itemsize for name, x in program._weights.values.items()}
    return found, counts[1] - counts[0], sizes


def counting_flops():
    """Return torch's counter, which is also told of the CPU's attention."""

    def attention(query, key, *rest, **options):
        return 4 * math.prod(query) * key[-2]

    on_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return FlopCounterMode(display=False, custom_mapping={on_cpu: attention})


def called(folder, simulate, calls):
    """Return the result of each call, and the arithmetic of the last."""
    program, results = ascir.load(folder, simulate=simulate), []
    for args, kwargs in calls:
        with counting_flops() as counter:
            results.append(torch.utils._pytree.tree_leaves(program(*args, **kwargs)))
    return results, counter.get_total_flops()
