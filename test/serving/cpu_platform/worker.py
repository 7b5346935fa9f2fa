"""The worker, with Python in place of the C++ routines of vLLM's model runner for CPUs."""

import contextlib

import torch
from vllm import _cpu_ops
from vllm.v1.worker.cpu_worker import CPUWorker, Worker

from cpu_platform import experts  # noqa: F401


class CpuWorker(CPUWorker):
    __init__ = Worker.__init__  # CPUWorker's binds a NUMA node in C++.

    def _maybe_get_memory_pool_context(self, tag):
        return contextlib.nullcontext()

    def record_logits(self):
        """Also force the tokens, so that two engines see the same ones even after a tie."""
        self.steps = []

        def record(logits, *_):
            self.steps.append(logits.float().clone())
            return (torch.arange(len(logits)) * 37 + len(self.steps) * 11) % 250

        _cpu_ops.gumbel_sample_cpu = record

    def recorded_logits(self):
        _cpu_ops.gumbel_sample_cpu = gumbel_sample_cpu
        return [step.tolist() for step in self.steps]


def _replaces(function):
    setattr(_cpu_ops, function.__name__, function)
    return function


def _spans(requests, starts):
    return zip(requests.tolist(), starts.tolist(), starts[1:].tolist(), strict=False)


@_replaces
def prepare_prefill_inputs_cpu(ids, following, requests, starts, tokens, prompt_lengths, done):
    for r, first, end in _spans(requests, starts):
        if done[r] < prompt_lengths[r]:
            ids[first:end] = tokens[r, done[r] : done[r] + end - first]


@_replaces
def prepare_pos_seq_lens_cpu(requests, starts, done, positions, lengths):
    lengths.zero_()
    for n, (r, first, end) in enumerate(_spans(requests, starts)):
        lengths[n] = done[r] + end - first
        positions[first:end] = done[r] + torch.arange(end - first)


@_replaces
def combine_sampled_and_draft_tokens_cpu(ids, requests, sampled, starts, lengths, prompts, *_):
    for n, (r, _, end) in enumerate(_spans(requests, starts)):
        if lengths[n] > prompts[r]:
            ids[end - 1] = sampled[r].item()
    return starts[1 : len(requests) + 1].long() - 1


@_replaces
def post_update_cpu(requests, done, last, counts, sampled, how_many, _, starts, tokens, total):
    for n, r in enumerate(requests.tolist()):
        if r >= 0 and how_many[n]:
            last[r] = tokens[r, total[r]] = sampled[n, 0].item()
            total[r] += 1
        if starts is not None:  # An earlier stage of a pipeline has counted these already.
            done[r] += starts[n + 1] - starts[n]


@_replaces
def gather_block_table_cpu(table, out, requests, counts, rows):
    for n, r in enumerate(requests.tolist()):
        out[n, : counts[r]] = table[r, : counts[r]]


@_replaces
def compute_slot_mapping_cpu(table, out, requests, starts, positions, size, enabled, pad):
    out.fill_(pad)
    for r, first, end in _spans(requests, starts):
        own = positions[first:end]
        out[first:end] = table[r, own // size] * size + own % size


@_replaces
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


torch.accelerator.empty_host_cache = lambda: None  # vLLM calls it at exit, and it needs a device.
