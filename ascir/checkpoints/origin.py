"""Records the library's model that a program came from. A checkpoint must be of that model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ascir.checkpoints.quantized.layers import schemes_of
from ascir.checkpoints.sentence_head import SentenceHead
from ascir.errors import AscirError

# These say how a model was saved or trained, or only name things.
_IGNORED = {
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
    """The name of the model's class, if it is known."""
    prefix: str = ""
    """The prefix of the model's own names in the program, if it was exported in a wrapper."""
    config: str | None = None
    """The configuration as JSON, or None if the model was not at hand, as for a `.pt2`."""
    head: str | None = None
    """The summary of its modules of sentence-transformers, if it has any."""
    schemes: Mapping[str, str] = field(default_factory=dict, hash=False)
    """How each quantised layer rounds its input."""

    @staticmethod
    def of(model: Any, prefix: str = "") -> Origin:
        head, settings = getattr(model, SentenceHead.NAME, None), json.dumps(_settings(model))
        return Origin(
            type(model).__name__, prefix, settings, head and head.summary(), schemes_of(model)
        )

    def check(self, model: Any, source: object) -> None:
        """Raise if the model has other settings, since those are part of the compiled code."""
        if self.config is None:
            return
        schemes = schemes_of(model)
        if changed := sorted(dict(schemes.items() ^ self.schemes.items())):
            new, old = (x.get(changed[0], "not quantised") for x in (schemes, self.schemes))
            raise AscirError(
                f"{source} is not quantised as the program is; compile that model. "
                f"For '{changed[0]}' it has {new}, and the program {old}"
            )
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
    """Return whether special tokens matter. Fine-tunes change them, and most decoders ignore it."""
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
    """Parse the settings, less the library's own entries, such as the folder's path."""

    def kept(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: x for key, x in entries.items() if not key.startswith("_")}

    return dict(json.loads(text, object_hook=kept))


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], at: str = "") -> Iterator[str]:
    for key in sorted(ours.keys() | theirs.keys()):
        old, new = ours.get(key), theirs.get(key)
        is_rate = key.endswith(_RATES) and not isinstance(old, bool)
        is_label = not key.isidentifier() or key.endswith("_version")
        if is_rate or is_label or key in _IGNORED:
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{at}{key}.")
        elif old != new:
            yield f"{at}{key} is {json.dumps(new):.80}, and the program's {json.dumps(old):.80}"
