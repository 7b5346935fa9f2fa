"""Checks, at each call, what the program assumes of which tensors share memory.

Inputs may overlap each other freely, since the compiler takes a write to one to reach all. It
takes weights to be apart from them: otherwise no rule could look past a write to a KV cache.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.runtime.calling import Forward, Signature
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.memory import (
    are_alike,
    has_memory,
    may_overlap_itself,
    neighbours,
    overlap,
    overlapping,
    same_values,
    storage_key,
    storage_span,
)

Check = Callable[[Sequence[Any]], None]


def checking_sharing(
    forward: Forward, signature: Signature, facts: CaptureFacts, weights: Mapping[str, Any]
) -> Forward:
    names, written = signature.flat_names, frozenset(facts.written_inputs)
    checks: list[Check] = []
    if facts.written_weights:
        state = {name: weights[name] for name in facts.written_weights}
        checks.append(_OverlapCheck(names, range(len(names)), state))
    if written and weights:
        checks.append(_OverlapCheck(names, written, weights))
    if signature.is_functionalized:
        checks.append(functools.partial(_check_functionalized, names, written))
    if signature.conflated:
        checks.append(functools.partial(check_conflated, signature, written, weights))
    if not checks:
        return forward

    def checked(*inputs: Any) -> Sequence[Any]:
        for check in checks:
            check(inputs)
        return forward(*inputs)

    return checked


def unless_inputs_overlap(
    forward: Forward, indices: Collection[int], otherwise: Callable[[], Forward]
) -> Forward:
    known: tuple[object, bool] = None, True
    otherwise = functools.cache(otherwise)

    def chosen(*inputs: Any) -> Sequence[Any]:
        nonlocal known
        # Caches may be parts of one tensor. Telling those apart is slow, and they seldom move.
        indexed = dict(enumerate(inputs))
        grouped = ((n, inputs[n]) for group in neighbours(indexed) for n in group)
        near = [(n, x.data_ptr(), x.shape, x.stride(), x.dtype) for n, x in grouped]
        if (seen := known)[0] != near:
            involved = {n for pair in overlapping(indexed) for n in pair}
            seen = known = near, involved.isdisjoint(indices)
        is_apart = seen[1] and not any(may_overlap_itself(inputs[n]) for n in indices)
        return (forward if is_apart else otherwise())(*inputs)

    return chosen


class _OverlapCheck:
    """A check that some inputs overlap none of some weights. It usually costs a search an input."""

    def __init__(
        self, names: Sequence[str], indices: Collection[int], weights: Mapping[str, Any]
    ) -> None:
        self._names, self._indices = names, indices
        self._weights = {name: x for name, x in weights.items() if has_memory(x)}
        spans = sorted(map(storage_span, self._weights.values()))
        self._storages = set(map(storage_key, self._weights.values()))  # Their memory may move.
        self._starts = [start for start, _ in spans]
        self._reaches = [0, *itertools.accumulate((end for _, end in spans), max)]

    def __call__(self, inputs: Sequence[Any]) -> None:
        for index in self._indices:
            if has_memory(value := inputs[index]):
                start, end = storage_span(value)
                is_near = self._reaches[bisect.bisect_left(self._starts, end)] > start
                if is_near or storage_key(value) in self._storages:
                    self._check_exactly(self._names[index], value)

    def _check_exactly(self, name: str, value: torch.Tensor) -> None:
        for other, weight in self._weights.items():
            if overlap(value, weight):
                raise AscirError(
                    f"input '{name}' shares storage with the program's own '{other}', and the "
                    "program writes to that storage; pass a clone"
                )


def _check_functionalized(
    names: Sequence[str], written: Collection[int], inputs: Sequence[Any]
) -> None:
    for one, other in overlapping(dict(enumerate(inputs))):
        if one in written or other in written:
            raise AscirError(
                f"inputs '{names[one]}' and '{names[other]}' overlap, and the program writes to "
                "them. run_decompositions took them to be apart; compile the program without it"
            )
    for index in written:
        if may_overlap_itself(inputs[index]):
            raise AscirError(
                f"input '{names[index]}' overlaps itself, and the program writes to it. "
                "run_decompositions took its elements to be apart; compile the program without it"
            )


def check_conflated(
    signature: Signature,
    written: Collection[int],
    weights: Mapping[str, Any],
    inputs: Sequence[Any],
) -> None:
    """Check that the tensors that were one in export's example are still interchangeable."""
    names = signature.flat_names
    for index, key in signature.conflated:
        name, other = (key, weights[key]) if isinstance(key, str) else (names[key], inputs[key])
        if not _are_interchangeable(inputs[index], other, index in written or key in written):
            raise AscirError(
                f"input '{names[index]}' differs from '{name}', but export was given one tensor "
                "for both, and so cannot tell them apart; export again with a tensor for each"
            )


def _are_interchangeable(left: Any, right: Any, is_written: bool) -> bool:
    if left is right or not all(isinstance(x, torch.Tensor) and x.numel() for x in (left, right)):
        return True
    if not (are_alike(left, right) and has_memory(left) and has_memory(right)):
        return False
    is_one_view = (left.data_ptr(), left.stride()) == (right.data_ptr(), right.stride())
    return is_one_view or (not is_written and same_values(left, right))
