"""Works out the model that a name stands for, which may be an adapter or embed sentences."""

import copy
import functools
from typing import Any

import torch

from ascir.checkpoints import models, tokenizers
from ascir.checkpoints.adapters import read_adapter
from ascir.checkpoints.deferred import Deferred
from ascir.checkpoints.quantized.formats import format_of
from ascir.checkpoints.quantized.loading import load_quantized
from ascir.checkpoints.sentence_head import SentenceHead
from ascir.checkpoints.sentence_modules import read_sentence_model
from ascir.checkpoints.sources import Source, library


class Pretrained:
    """A model of which only the small files have been read."""

    def __init__(self, source: Source, pools: bool = True) -> None:
        """Read the folder. Without `pools`, a list of sentence-transformers' modules is ignored."""
        sentences = read_sentence_model(source) if pools else None
        transformer = sentences.transformer if sentences else source
        self._head = sentences.head if sentences else None
        self._adapter = read_adapter(transformer)
        self._base = self._adapter.base if self._adapter else transformer
        self._folders = dict.fromkeys((self._base, transformer, source))
        self._kind = self._adapter.kind if self._adapter else None
        self._format = format_of(self._base)
        self._settings: dict[str, Any] = {}
        if self._head is not None:  # Many such folders name the class that they were tuned from.
            encoders = library("transformers").MODEL_FOR_TEXT_ENCODING_MAPPING
            is_listed = type(models.skeleton(self._base, "AutoModel").config) in encoders
            self._kind = "AutoModelForTextEncoding" if is_listed else "AutoModel"
        elif self._adapter is not None:
            build = functools.partial(models.skeleton, self._base, self._kind)
            self._settings = self._adapter.labels(build)

    @functools.cached_property
    def files(self) -> tokenizers.ModelFiles:
        """The files that an artifact keeps. An adapter's own replace those of its base."""
        found = tokenizers.ModelFiles(trust_remote_code=self._base.trust_remote_code)
        for folder in self._folders:
            found = found.replaced_by(tokenizers.model_files(folder))
        return found

    def skeleton(self) -> Any:
        """Return the model on `meta`, for which no weights are downloaded or read."""
        return self._with_head(models.skeleton(self._base, self._kind, **self._settings))

    def load(self, may_lack_weights: bool = False) -> tuple[Any, Deferred]:
        """Return the model, and the weights that are yet to be read into it.

        With `may_lack_weights`, a missing weight is an error only when it is used.
        """
        supplied = self._adapter.replaced if self._adapter else ()

        def is_needed(name: str) -> bool:
            return not (may_lack_weights or name.startswith("encoder.pooler."))

        if self._format is None:
            given = self._base, self._kind, is_needed, supplied
            model, deferred = models.load_model(*given, **self._settings), dict[str, Any]()
        else:
            model, deferred = load_quantized(self._base, self._format, self._kind, is_needed)
        # Both a head and a decoder read the hidden states, and never the pooler's output.
        if self._head is not None:
            _drop_absent_pooler(model)
        elif getattr(model.config, "is_encoder_decoder", False) and model.can_generate():
            _drop_absent_pooler(model.get_encoder())
        return self._with_head(
            self._adapter.merged_into(model) if self._adapter else model
        ), deferred

    def _with_head(self, model: Any) -> Any:
        if self._head is not None:
            model.add_module(SentenceHead.NAME, copy.deepcopy(self._head).to(model.dtype))
        return model


def _drop_absent_pooler(encoder: Any) -> None:
    pooler = getattr(encoder, "pooler", None)
    layers = pooler.modules() if isinstance(pooler, torch.nn.Module) else ()
    if any(isinstance(x, models.Absent) for layer in layers for x in vars(layer).values()):
        encoder.pooler = None
