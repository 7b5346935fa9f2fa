"""The library's model that a program was exported from. A checkpoint must be one of that model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ascir.errors import AscirError

# These say how a model was saved or trained, or only name things.
_NOT_COMPUTED_WITH = {
    *("architectures", "auto_map", "dtype", "torch_dtype", "use_cache", "initializer_range"),
    *("id2label", "label2id", "problem_type", "finetuning_task", "task_specific_params"),
    *("gradient_checkpointing", "tokenizer_class", "transformers_weights"),
    "router_aux_loss_coef",
}
_SPECIAL_TOKENS = ("pad_token_id", "bos_token_id", "eos_token_id")
_RATES = ("dropout", "_dropout_prob", "_pdrop", "dropout_rate", "layerdrop")


@dataclass(frozen=True)
class Origin:
    kind: str | None
    """The name of its class, if known."""
    prefix: str = ""
    """What the program's names have before the model's own, if it was exported in a wrapper."""
    config: str | None = None
    """As JSON. None if the model was not at hand, as for a `.pt2`."""

    @staticmethod
    def of(model: Any, prefix: str = "") -> Origin:
        return Origin(type(model).__name__, prefix, json.dumps(_settings(model)))

    def check(self, model: Any, source: object) -> None:
        """The settings are part of the compiled code, so no other can be swapped in."""
        if self.config is None:
            return
        ours, theirs = json.loads(self.config), _settings(model)
        if ours.get("transformers_version") != theirs.get("transformers_version"):
            # Another release may have more settings, or spell them otherwise.
            ours = _public(type(model.config).from_dict(ours).to_json_string(use_diff=False))
        if not _computes_with_special_tokens(model):
            theirs |= {name: ours.get(name) for name in _SPECIAL_TOKENS}
        if differences := list(_differences(ours, theirs)):
            lines = "\n  ".join(differences[:8])
            raise AscirError(
                f"the config.json of {source} is not the program's; compile that model:\n  {lines}"
            )


def _computes_with_special_tokens(model: Any) -> bool:
    """Fine-tunes often choose new ones, which to most decoders are like any other."""
    if not (hasattr(model, "can_generate") and model.can_generate()):
        return True
    parts = (x for x in model.modules() if not hasattr(x, "from_pretrained"))
    tokens = model.get_input_embeddings()
    return any(x is not tokens and getattr(x, "padding_idx", None) is not None for x in parts)


def _settings(model: Any) -> dict[str, Any]:
    if hasattr(model.config, "model_type"):
        return _public(model.config.to_json_string(use_diff=False))
    return _public(model.to_json_string())


def _public(text: str) -> dict[str, Any]:
    """Without the library's own entries, which hold such things as the folder's path."""

    def kept(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: x for key, x in entries.items() if not key.startswith("_")}

    return dict(json.loads(text, object_hook=kept))


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], at: str = "") -> Iterator[str]:
    for key in sorted(ours.keys() | theirs.keys()):
        old, new = ours.get(key), theirs.get(key)
        is_rate = key.endswith(_RATES) and not isinstance(old, bool)
        if (
            is_rate
            or not key.isidentifier()
            or key in _NOT_COMPUTED_WITH
            or key.endswith("_version")
        ):
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{at}{key}.")
        elif old != new:
            yield f"{at}{key} is {json.dumps(new):.80}, and the program's {json.dumps(old):.80}"
