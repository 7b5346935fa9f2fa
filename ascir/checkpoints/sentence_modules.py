"""Reads the `modules.json` of a sentence-transformers folder, and the modules that it lists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import torch
from torch import nn

from ascir.checkpoints import files, sentence_head
from ascir.checkpoints.sentence_head import POOLING_MODES, SentenceHead
from ascir.checkpoints.sources import Source, read_json, read_settings
from ascir.checkpoints.tokenizers import TRANSFORMER_SETTINGS
from ascir.errors import AscirError, failing_as, suggestion, whole_cause

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_EMBEDDING = "sentence_embedding"
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""The older spelling of the modes, in the order in which their results are joined."""
_WAY_OUT = "--no-pooling compiles the transformer alone"


@dataclass(frozen=True)
class SentenceModel:
    transformer: Source
    head: SentenceHead | None
    """The modules after the transformer, or None if there are none, as in a cross-encoder."""


class _Settings:
    """A module's settings. Reading takes one away, so that those which nothing read are known."""

    def __init__(self, source: Source, name: str = "config.json") -> None:
        self.where, path = f"{source}/{name}", source.file(name)
        self.left = read_settings(path) if path else {}

    def take(self, name: str, kind: Any, default: Any = None) -> Any:
        if not isinstance(value := self.left.pop(name, default), kind):
            problem = f"lacks {name}" if value is None else f"has a bad {name}, {value!r:.60}"
            raise AscirError(f"{self.where} {problem}")
        return value

    def require(self, name: str, *allowed: object) -> None:
        """Refuse the setting unless it is absent, empty or one of these."""
        if (value := self.left.pop(name, None)) and value not in allowed:
            raise AscirError(
                f"{self.where} sets {name} to {value!r:.80}, which ascir does not implement; "
                f"{_WAY_OUT}"
            )


def _pooling(settings: _Settings) -> nn.Module:
    flagged = [mode for name, mode in _POOLING_FLAGS.items() if settings.take(name, int, False)]
    modes = settings.take("pooling_mode", str | list, flagged or "mean")
    modes = modes if isinstance(modes, list) and modes else [modes]
    for mode in map(str, modes):
        if mode not in POOLING_MODES:
            hint = suggestion(mode, POOLING_MODES)
            raise AscirError(f"{settings.where} has the unknown pooling_mode '{mode}'{hint}")
    for unused in ("embedding_dimension", "word_embedding_dimension"):
        settings.take(unused, object)
    return sentence_head.Pooling(modes, bool(settings.take("include_prompt", int, True)))


def _dense(settings: _Settings) -> nn.Module:
    widths = settings.take("in_features", int), settings.take("out_features", int)
    name = settings.take("activation_function", str, "torch.nn.Tanh")
    activation = sentence_head.activation_named(name, settings.where)
    with failing_as(f"{settings.where} describes no layer"):
        linear = nn.Linear(*widths, bool(settings.take("bias", int, True)))
    return sentence_head.Dense(linear, activation, bool(settings.take("use_residual", int, False)))


_MODULES: dict[str, Callable[[_Settings], nn.Module]] = {
    "Pooling": _pooling,
    "Dense": _dense,
    "Normalize": lambda settings: sentence_head.Normalize(),
    "LayerNorm": lambda settings: sentence_head.LayerNorm(settings.take("dimension", int)),
    "Dropout": lambda settings: nn.Dropout(settings.take("dropout", int | float, 0)),
}


def read_sentence_model(source: Source) -> SentenceModel | None:
    """Return the model that the folder's `modules.json` describes, or None if it has none."""
    if not (listing := _listing(source)):
        return None
    kinds = [kind for kind, _ in listing]
    for place, kind in enumerate(kinds):
        fitting = {0: {"Transformer"}, 1: {"Pooling"}}.get(place, _MODULES.keys() - {"Pooling"})
        if kind not in fitting:
            raise AscirError(
                f"{source} has a {kind} as module {place} of modules.json. ascir implements a "
                f"Transformer, its Pooling, and then {', '.join([*_MODULES][1:])}; {_WAY_OUT}"
            )
    (_, transformer), *others = listing
    _check_transformer(_Settings(transformer, TRANSFORMER_SETTINGS), bool(others))
    if not others:
        return SentenceModel(transformer, None)
    with torch.random.fork_rng(devices=()):
        pooling, *layers = (_module(kind, folder) for kind, folder in others)
    assert isinstance(pooling, sentence_head.Pooling)
    return SentenceModel(transformer, SentenceHead(pooling, layers).eval().requires_grad_(False))


def _listing(source: Source) -> list[tuple[str, Source]]:
    """Return each module's class and folder. The library's own classes lose their package."""
    if (path := source.file("modules.json")) is None:
        return []
    rows, found = read_json(path), []
    for row in rows if isinstance(rows, list) and rows else [None]:
        match row:
            case {"type": str(kind), "path": str(folder)}:
                inner = PurePosixPath(folder.replace("\\", "/"))
            case _:
                raise AscirError(f"{path} is damaged: it lists no modules with a type and a path")
        if inner.is_absolute() or ".." in inner.parts:
            raise AscirError(f"{path} names a folder outside the model's, {folder}")
        name = kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else repr(kind)
        subfolder = "/".join(filter(None, (source.subfolder, *inner.parts)))
        found.append((name, replace(source, subfolder=subfolder)))
    return found


def _check_transformer(settings: _Settings, is_pooled: bool) -> None:
    """Refuse the settings that change the model. The others are about tokenizing."""
    for name in ("model_args", "model_kwargs", "config_args", "config_kwargs"):
        settings.require(name, {"trust_remote_code": True}, {"trust_remote_code": False})
    if is_pooled:
        settings.require("transformer_task", "feature-extraction")
        settings.require("module_output_name", "token_embeddings")
        plain = {"method": "forward", "method_output_name": "last_hidden_state"}
        text = settings.take("modality_config", dict, {"text": plain}).get("text")
        if not (isinstance(text, dict) and all(text.get(k) == x for k, x in plain.items())):
            raise AscirError(
                f"{settings.where} has a modality_config that pools no last_hidden_state of "
                f"text; {_WAY_OUT}"
            )


def _module(kind: str, source: Source) -> nn.Module:
    if kind not in ("Normalize", "Dropout") and source.file("config.json") is None:
        raise AscirError(f"{source} has no config.json for its {kind}")
    module = _MODULES[kind](settings := _Settings(source))
    for name in ("module_input_name", "module_output_name"):
        settings.require(name, _EMBEDDING)
    for name in list(settings.left):
        settings.require(name)
    if module.state_dict():
        if (path := next(filter(None, map(source.file, _WEIGHTS)), None)) is None:
            raise AscirError(f"{source} has no {_WEIGHTS[0]} for its {kind}")
        try:
            module.load_state_dict(files.tensors_of(path))
        except RuntimeError as error:
            raise AscirError(f"{path} does not fit its config.json: {whole_cause(error)}") from None
    return module
