"""Runs a compiled program as the one module of a `SentenceTransformer` or a `CrossEncoder`."""

import functools
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Transformer

from ascir.checkpoints import tokenizers
from ascir.checkpoints.sentence_head import activation_named
from ascir.checkpoints.sources import Source, library, read_settings
from ascir.errors import AscirError
from ascir.runtime.stand_in import Served, stand_in

_SHARED_SETTINGS = ("prompts", "default_prompt_name")


class CompiledTransformer(Transformer):  # type: ignore[misc]
    """The library's module, which tokenizes as usual and takes a stand-in for its model."""

    def __init__(self, *args: Any, served: Served, **kwargs: Any) -> None:
        self._served = served
        super().__init__(*args, **kwargs)

    def _load_model(self, name: str, task: str, config: Any, *args: Any, **kwargs: Any) -> Any:
        return stand_in(self._served, config)


class CompiledEmbedder(CompiledTransformer):
    """A transformer whose program also runs the modules after it."""

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        encoding = self._served.encoding
        assert encoding is not None
        names = (own.name for own in encoding.inputs if own.name in features)
        outputs = self.model(**{name: torch.as_tensor(features[name]) for name in names})
        features["token_embeddings"] = outputs.last_hidden_state
        features["sentence_embedding"] = outputs.sentence_embedding
        return features

    @functools.cached_property
    def _width(self) -> int:
        embedding = self.forward({"input_ids": [[0, 0]]})["sentence_embedding"]
        return int(embedding.shape[1])

    def get_embedding_dimension(self) -> int:
        return self._width


def _settings(source: Source, *names: str) -> dict[str, Any]:
    found = read_settings(path) if (path := source.file(tokenizers.SENTENCE_SETTINGS)) else {}
    return {name: found[name] for name in (*_SHARED_SETTINGS, *names) if found.get(name)}


def _module(kind: Any, served: Served, source: Source, task: str) -> Any:
    trust = {"trust_remote_code": source.trust_remote_code}
    if source.file(tokenizers.TRANSFORMER_SETTINGS):
        return kind.load(source.name, init_defaults={"served": served}, **trust)
    given = {"config_kwargs": dict(trust), "processor_kwargs": dict(trust)}
    return kind(source.name, served=served, transformer_task=task, **given)


def sentence_transformer(served: Served, options: dict[str, Any]) -> SentenceTransformer:
    if not served.pools:
        raise AscirError(
            "the program has no pooling; compile a folder of sentence-transformers, which has a "
            "modules.json, and leave --no-pooling out"
        )

    def make(source: Source) -> SentenceTransformer:
        module = _module(CompiledEmbedder, served, source, "feature-extraction")
        settings = _settings(source, "similarity_fn_name", "truncate_dim")
        return SentenceTransformer(**_arguments(served, module, settings, options))

    model: SentenceTransformer = served.files.open(make)
    return model


def cross_encoder(served: Served, options: dict[str, Any]) -> CrossEncoder:
    served.require_one_of(
        [library("transformers").AutoModelForSequenceClassification], "CrossEncoder"
    )

    def make(source: Source) -> CrossEncoder:
        module = _module(CompiledTransformer, served, source, "sequence-classification")
        settings = _settings(source, "activation_fn")
        if "activation_fn" in settings and "activation_fn" not in options:
            where = tokenizers.SENTENCE_SETTINGS
            settings["activation_fn"] = activation_named(settings["activation_fn"], where)
        return CrossEncoder(**_arguments(served, module, settings, options))

    model: CrossEncoder = served.files.open(make)
    return model


def _arguments(
    served: Served, module: Any, settings: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Return the constructor's arguments. As in the library, the caller's prompts are added."""
    if loading := options.keys() & {
        "model_kwargs",
        "config_kwargs",
        "processor_kwargs",
        "num_labels",
    }:
        raise AscirError(f"{min(loading)} is for loading a model, and the program is compiled")
    options = dict(options)
    if length := options.pop("max_length", None):
        module.max_seq_length = length
    prompts = settings.get("prompts", {}) | (options.get("prompts") or {})
    own = {"modules": [module], "device": str(served.device), "local_files_only": True}
    return {**own, **settings, **options, "prompts": prompts}
