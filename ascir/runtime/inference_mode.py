"""Follows a model that switches inference mode on for itself, which no ATen graph records."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ascir.runtime.calling import Forward
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.memory import Layout, has_memory, storage_key


def writing_inference_tensors(
    forward: Forward, facts: CaptureFacts, weights: Mapping[str, Any]
) -> Forward:
    """Wrap `forward` to run in inference mode if it writes an inference tensor, as eager must."""
    always = any(_is_inference(weights[name]) for name in facts.written_weights)
    if not (always or facts.written_inputs):
        return forward

    def run(*inputs: Any) -> Sequence[Any]:
        needs_it = always or any(_is_inference(inputs[index]) for index in facts.written_inputs)
        if not needs_it or torch.is_inference_mode_enabled():
            return forward(*inputs)
        with torch.inference_mode():
            results = forward(*inputs)
        return as_made_in([False] * len(results), results, inputs)

    return run


def as_made_in(
    modes: Sequence[bool | None], results: Sequence[Any], inputs: Sequence[Any]
) -> list[Any]:
    """Return each result as an inference tensor or an ordinary one, over the same memory."""
    made = {id(value): value for value in inputs}
    bases: dict[int | None, torch.Tensor] = {}
    for mode, result in zip(modes, results, strict=True):
        if isinstance(result, torch.Tensor) and mode not in (None, result.is_inference()):
            with torch.inference_mode(bool(mode)):
                made.setdefault(id(result), _alias(result, bases))
    return [made.get(id(result), result) for result in results]


def _alias(value: torch.Tensor, bases: dict[int | None, torch.Tensor]) -> torch.Tensor:
    """Return an alias. Aliases of one storage view the first, to share its version counter."""
    if not has_memory(value):
        return value.clone()
    layout, first = Layout.of(value), bases.get(storage_key(value))
    if first is None or first.dtype is not value.dtype or value.is_conj() or first.is_conj():
        alias = layout.over(value)
        bases.setdefault(storage_key(value), alias)
        return alias
    return first.as_strided(layout.shape, layout.strides, layout.offset)


def _is_inference(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()
