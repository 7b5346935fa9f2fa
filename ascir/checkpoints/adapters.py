"""Reads a peft adapter, and merges it into the weights of its base model."""

import collections
import copy
import dataclasses
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints import files
from ascir.checkpoints.quantized.formats import format_of
from ascir.checkpoints.sources import Source, library, read_settings
from ascir.errors import AscirError, failing_as, listed, suggestion, whole_cause

SETTINGS = "adapter_config.json"
HOW_TO_MERGE = "merge it with peft's merge_and_unload(), and give the folder of save_pretrained()"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_PREFIX = "base_model.model."
_NUMBERS = (int, float, "int", "float")
"""The annotations of peft's settings that are numbers."""
_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}


@dataclass(frozen=True)
class Adapter:
    source: Source
    base: Source
    config: Any
    tensors: Mapping[str, torch.Tensor]

    @property
    def kind(self) -> str | None:
        """The name of the class that it was trained in, if it says."""
        named = (self.config.auto_mapping or {}).get("base_model_class")
        return _TASKS.get(self.config.task_type, named)

    @property
    def replaced(self) -> Collection[str]:
        """The names of the model's weights that it may hold whole, such as a new classifier's."""
        return {name.removeprefix(_PREFIX) for name in self.tensors if name.startswith(_PREFIX)}

    def labels(self, build: Callable[..., Any]) -> dict[str, Any]:
        """Return the settings of a classifier that it holds. `build` makes the base on `meta`."""
        own = read_settings(path) if (path := self.source.file("config.json")) else {}
        if "id2label" in own:
            return {name: own.get(name) for name in ("id2label", "label2id")}
        count = (base := build()).config.num_labels
        before, after = base.state_dict(), build(num_labels=count + 1).state_dict()
        for name in before.keys() & self.replaced:
            if before[name].shape != after[name].shape:
                held = len(self.tensors[_PREFIX + name])
                return {} if held == count else {"num_labels": held}
        return {}

    def merged_into(self, model: Any) -> Any:
        """Return the model with the adapter in its weights. The given model is consumed."""
        peft = library("peft")
        try:
            self._grow_vocabulary(model)
            adapted = peft.get_peft_model(model, copy.deepcopy(self.config))
            self._load(adapted)
            _untie_adapted(adapted)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*tie_word_embeddings")
                return adapted.merge_and_unload().eval().requires_grad_(False)
        except AscirError:
            raise
        except Exception as error:  # Each of peft's methods fails in its own way.
            cause = whole_cause(error)
            raise AscirError(f"cannot merge {self.source} into {self.base}: {cause}") from error

    def _grow_vocabulary(self, model: Any) -> None:
        """Make room for added tokens. peft then saves the whole table."""
        for name, table in model.named_modules():
            if isinstance(table, torch.nn.Embedding) and table is model.get_input_embeddings():
                for key in (f"{_PREFIX}{name}.weight", f"{_PREFIX}{name}.base_layer.weight"):
                    if key in self.tensors and len(self.tensors[key]) != table.num_embeddings:
                        model.resize_token_embeddings(len(self.tensors[key]), mean_resizing=False)
                return

    def _load(self, adapted: Any) -> None:
        """Load the tensors. peft itself would only warn of those that are absent or left over."""
        peft = library("peft")
        found = peft.set_peft_model_state_dict(adapted, dict(self.tensors))
        # With added tokens, peft saves a table that it trained whole under two names.
        if unused := [name for name in found.unexpected_keys if ".modules_to_save." not in name]:
            raise AscirError(
                f"{self.source} has tensors for which {self.base} has no place: "
                f"{listed(sorted(unused))}"
            )
        saved = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        unset = {name.replace(".default", "") for name in found.missing_keys}
        if missing := sorted(unset & saved.keys()):
            raise AscirError(f"{self.source} lacks {len(missing)} weights, such as '{missing[0]}'")


def _untie_adapted(adapted: Any) -> None:
    """Give each adapted layer a weight of its own, since merging must not change a tied one."""
    holders = collections.Counter(
        id(x) for _, x in adapted.named_parameters(remove_duplicate=False)
    )
    for module in adapted.modules():
        layer: Any = getattr(module, "base_layer", None)
        if (weight := getattr(layer, "weight", None)) is not None and holders[id(weight)] > 1:
            layer.weight = torch.nn.Parameter(weight.detach().clone(), requires_grad=False)


def read_adapter(source: Source) -> Adapter | None:
    """Return the folder's adapter, or None if it holds none. This does not load the base."""
    if (path := source.file(SETTINGS)) is None:
        return None
    settings = read_settings(path)
    if source.file("config.json") and any(map(source.file, files.TRANSFORMERS_FILES)):
        raise AscirError(
            f"{source} holds both a model and an adapter; move the adapter to a folder of its "
            f"own, or {HOW_TO_MERGE}"
        )
    config, base = _config(source, settings), _base(source, settings)
    if (weights := next(filter(None, map(source.file, _WEIGHTS)), None)) is None:
        raise AscirError(f"{source} has no {_WEIGHTS[0]}")
    return Adapter(source, base, config, files.tensors_of(weights))


def _config(source: Source, settings: Mapping[str, Any]) -> Any:
    where, kinds = f"{source}/{SETTINGS}", library("peft").PEFT_TYPE_TO_CONFIG_MAPPING
    if (method := str(settings.get("peft_type"))) not in kinds:
        hint = suggestion(method, (kind.value for kind in kinds))
        raise AscirError(f"{where} has the unknown peft_type '{method}'{hint}")
    known = {x.name: x.type for x in dataclasses.fields(kinds[method])}
    if unknown := [name for name, x in settings.items() if x and name not in known]:
        raise AscirError(f"{where} sets {listed(unknown)}, which this release of peft lacks")
    for name, value in settings.items():
        if known.get(name) in _NUMBERS and not isinstance(value, int | float):
            raise AscirError(f"{where} has a bad {name}, {value!r:.60}")
    with failing_as(f"peft cannot read {where}"):
        config = kinds[method](**{name: x for name, x in settings.items() if name in known})
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise AscirError(
            f"{source} is an adapter of type {method}, which adds tokens and so cannot be merged "
            "into weights; export peft's model yourself"
        )
    for name in ("alora_invocation_tokens", "layer_replication", "arrow_config"):
        if settings.get(name):
            raise AscirError(
                f"{where} sets {name}, so it cannot be merged into its base's weights; export "
                "peft's model yourself"
            )
    return config


def _base(source: Source, settings: Mapping[str, Any]) -> Source:
    fix = f"set base_model_name_or_path in {source}/{SETTINGS} to the base model's name or folder"
    if not (name := settings.get("base_model_name_or_path")) or not isinstance(name, str):
        raise AscirError(f"{source} is an adapter that names no base; {fix}")
    base = replace(source, name=name, subfolder="")
    if (revision := settings.get("revision")) not in (None, "main") and not Path(name).is_dir():
        raise AscirError(f"{source} adapts revision {revision} of {name}; download that, and {fix}")
    try:
        if (path := base.file("config.json")) is None:
            raise AscirError(f"{base} has no config.json")
    except AscirError as error:
        raise AscirError(f"cannot find the base of the adapter {source}: {error}; {fix}") from error
    if read_settings(path).get("quantization_config") or format_of(base):
        raise AscirError(
            f"{source} adapts {base}, whose quantised weights would round the adapter away; {fix}, "
            "in floats"
        )
    return base
