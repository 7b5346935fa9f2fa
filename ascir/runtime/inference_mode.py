"""A model may switch inference mode on for itself, and no ATen graph records that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ascir.runtime.calling import Forward
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.memory import Layout, has_memory


def writing_inference_tensors(
    forward: Forward, facts: CaptureFacts, weights: Mapping[str, Any]
) -> Forward:
    """A call that writes an inference tensor runs in the mode, as the model must have."""
    always = any(_is_inference(weights[name]) for name in facts.written_weights)
    if not (always or facts.written_inputs):
        return forward

    def run(*inputs: Any) -> Sequence[Any]:
        needs_it = always or any(_is_inference(inputs[place]) for place in facts.written_inputs)
        if not needs_it or torch.is_inference_mode_enabled():
            return forward(*inputs)
        with torch.inference_mode():
            results = forward(*inputs)
        return as_made_in([False] * len(results), results, inputs)

    return run


def as_made_in(
    modes: Sequence[bool | None], results: Sequence[Any], inputs: Sequence[Any]
) -> list[Any]:
    """Each result as an inference tensor or an ordinary one, over the same memory."""
    made = {id(value): value for value in inputs}
    for mode, result in zip(modes, results, strict=True):
        if id(result) not in made and mode not in (None, _is_inference(result)):
            with torch.inference_mode(bool(mode)):
                made[id(result)] = _alias(result)
    return [made.get(id(result), result) for result in results]


def _alias(value: Any) -> Any:
    if has_memory(value):
        return Layout.of(value).over(value)
    return value.clone() if isinstance(value, torch.Tensor) else value


def _is_inference(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_inference()
