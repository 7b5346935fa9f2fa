"""Compares a model's steps with the model itself, before they are compiled."""

import contextlib
import copy
import logging
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError
from ascir.pretrained.sketches import sketch
from ascir.torch_internals.dispatch import is_traceable_wrapper_subclass

_TOLERANCE = 1e-3


def in_float32(model: Any) -> Any:
    """Return a sketch whose rounding hides no fault. Its layers share weights, to stay small."""
    shared: dict[object, Tensor] = {}
    twins = sketch(model, torch.float32)
    for name, weight in model.named_parameters():
        if id(weight) in twins or id(model.get_submodule(name.rpartition(".")[0])) in twins:
            continue
        if (role := (re.sub(r"\d+", "", name), weight.shape, weight.dtype)) not in shared:
            is_quantised = bool(is_traceable_wrapper_subclass(weight))
            plain = weight.dequantize() if is_quantised else weight.detach()
            wide = plain.float() if plain.is_floating_point() else plain
            shared[role] = torch.nn.Parameter(wide, requires_grad=False)
        twins[id(weight)] = shared[role]
    twin = copy.deepcopy(model, twins)
    torch.nn.Module.float(twin)  # For its buffers. Its own `float` refuses a quantised model.
    twin.config.dtype = torch.float32
    return twin


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings about tokens and settings that the user did not choose."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        log = logging.getLogger("transformers")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        yield


class Follower:
    """A logits processor that notes the scores, and makes `generate` continue a given text."""

    def __init__(self, text: Tensor) -> None:
        self.text = text
        self.seen: list[Tensor] = []

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        self.seen.append(scores.clone())
        chosen = self.text[:, tokens.shape[1], None] % scores.shape[1]
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)


def compare_scores(reference: str, ours: Tensor, theirs: Tensor) -> None:
    """Raise if the scores differ. One row may, since rounding can send it to another expert."""
    ours, theirs = (x.float().nan_to_num(0, 0, 0) for x in (ours, theirs))
    errors = (ours - theirs).norm(dim=-1) / theirs.norm(dim=-1).clamp(min=1e-20)
    if int((errors > _TOLERANCE).sum()) > 1:
        raise AscirError(
            f"over a cache of fixed length its scores are {float(errors.max()):.1%} off those of "
            f"{reference}, so its attention or its inputs depend on the cache's length"
        )
