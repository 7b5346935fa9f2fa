"""Defines what a model of sentence-transformers returns. Artifacts name it, so never move it."""

from dataclasses import dataclass

from torch import Tensor
from transformers.utils.generic import ModelOutput


@dataclass
class SentenceOutput(ModelOutput):
    """The transformer's outputs in their usual order, and then the embedding."""

    last_hidden_state: Tensor | None = None
    pooler_output: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    sentence_embedding: Tensor | None = None
