"""Checks, at each call, what the program assumes of which tensors share memory.

Inputs may overlap each other freely, since the compiler takes a write to one to reach all. It
takes weights to be apart from them: otherwise no rule could look past a write to a KV cache.
"""

from __future__ import annotations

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
        checks.append(_Apart(names, range(len(names)), state))
    if written and weights:
        checks.append(_Apart(names, written, weights))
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


def are_apart(inputs: Sequence[Any], places: Collection[int]) -> bool:
    """Whether those at the places overlap no other."""
    return not any(a in places or b in places for a, b in overlapping(dict(enumerate(inputs))))


def unless_inputs_overlap(
    forward: Forward, places: Collection[int], otherwise: Callable[[], Forward]
) -> Forward:
    known: tuple[object, bool] = None, True
    otherwise = functools.cache(otherwise)

    def chosen(*inputs: Any) -> Sequence[Any]:
        nonlocal known
        # Caches may be parts of one tensor. Telling those apart is slow, and they seldom move.
        groups = neighbours(dict(enumerate(inputs)))
        near = [
            (n, x.data_ptr(), x.shape, x.stride(), x.dtype)
            for group in groups
            for n in group
            for x in [inputs[n]]
        ]
        if (seen := known)[0] != near:
            seen = known = near, not near or are_apart(inputs, places)
        is_apart = seen[1] and not any(may_overlap_itself(inputs[n]) for n in places)
        return (forward if is_apart else otherwise())(*inputs)

    return chosen


class _Apart:
    """Some inputs, from some weights. The usual call costs one search for each input."""

    def __init__(
        self, names: Sequence[str], places: Collection[int], weights: Mapping[str, Any]
    ) -> None:
        self._names, self._places = names, places
        self._weights = {name: x for name, x in weights.items() if has_memory(x)}
        spans = sorted(map(storage_span, self._weights.values()))
        self._storages = set(map(storage_key, self._weights.values()))  # Their memory may move.
        self._starts = [start for start, _ in spans]
        self._reaches = [0, *itertools.accumulate((end for _, end in spans), max)]

    def __call__(self, inputs: Sequence[Any]) -> None:
        for place in self._places:
            if has_memory(value := inputs[place]):
                start, end = storage_span(value)
                is_near = self._reaches[bisect.bisect_left(self._starts, end)] > start
                if is_near or storage_key(value) in self._storages:
                    self._look_closely(self._names[place], value)

    def _look_closely(self, name: str, value: torch.Tensor) -> None:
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
    for place in written:
        if may_overlap_itself(inputs[place]):
            raise AscirError(
                f"input '{names[place]}' overlaps itself, and the program writes to it. "
                "run_decompositions took its elements to be apart; compile the program without it"
            )


def check_conflated(
    signature: Signature,
    written: Collection[int],
    weights: Mapping[str, Any],
    inputs: Sequence[Any],
) -> None:
    for index, twin in signature.conflated:
        _check_twins(signature.flat_names, written, weights, index, twin, inputs)


def _check_twins(
    names: Sequence[str],
    written: Collection[int],
    weights: Mapping[str, Any],
    index: int,
    twin: int | str,
    inputs: Sequence[Any],
) -> None:
    value = inputs[index]
    name, other = (twin, weights[twin]) if isinstance(twin, str) else (names[twin], inputs[twin])
    if value is other or not all(isinstance(x, torch.Tensor) and x.numel() for x in (value, other)):
        return
    if are_alike(value, other) and has_memory(value) and has_memory(other):
        if (value.data_ptr(), value.stride()) == (other.data_ptr(), other.stride()):
            return
        if index not in written and twin not in written and same_values(value, other):
            return
    raise AscirError(
        f"input '{names[index]}' differs from '{name}', but export was given one tensor for both, "
        "and so cannot tell them apart; export again with a tensor for each"
    )
