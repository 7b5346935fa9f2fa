"""Opens a model of transformers or diffusers, from the Hub or from a folder."""

from __future__ import annotations

import importlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ascir.errors import AscirError, first_line


@dataclass(frozen=True)
class Source:
    name: str
    subfolder: str = ""
    dtype: torch.dtype | None = None
    """None for the checkpoint's own."""
    trust_remote_code: bool = False

    def __str__(self) -> str:
        return "/".join(filter(None, (self.name, self.subfolder)))


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise AscirError(f"this needs {name}: pip install 'ascir[pretrained]' ({error})") from error


def _file(source: Source, name: str) -> Path | None:
    if Path(source.name).is_dir():
        return path if (path := Path(source.name, source.subfolder, name)).is_file() else None
    if Path(source.name).exists():
        raise AscirError(f"{source.name} is a file; give the folder that holds config.json")
    hub, errors = library("huggingface_hub"), library("huggingface_hub.errors")
    try:
        return Path(hub.hf_hub_download(source.name, name, subfolder=source.subfolder or None))
    except errors.GatedRepoError as error:
        raise AscirError(
            f"{source} is gated: accept its terms on the Hub, then run `hf auth login`"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise AscirError(
            f"{source.name} is no folder, and no model on the Hub that you can see"
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        if isinstance(error, errors.RemoteEntryNotFoundError):
            return None
        cause = first_line(error.__cause__ or error).removesuffix(": None.")
        raise AscirError(
            f"{source.name} is no folder, and the Hub does not give it ({cause}); "
            "check the name, the network, and your access to the model"
        ) from error


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise AscirError(f"{path} is damaged: {first_line(error)}") from None


def _configuration(source: Source) -> dict[str, Any]:
    if path := _file(source, "config.json"):
        return _json(path)
    if index := _file(source, "model_index.json"):
        parts = ", ".join(name for name, x in _json(index).items() if isinstance(x, list))
        raise AscirError(f"{source} is a pipeline; name one part with --subfolder: {parts}")
    raise AscirError(f"{source} has no config.json")


def load_model(source: Source) -> Any:
    """In evaluation mode, on the CPU."""
    configuration = _configuration(source)
    try:
        is_diffusers = "_class_name" in configuration and "model_type" not in configuration
        model = (_from_diffusers if is_diffusers else _from_transformers)(source, configuration)
    except AscirError:
        raise
    except Exception as error:  # The libraries and their file readers raise many kinds.
        raise AscirError(f"cannot load {source}: {first_line(error)}") from error
    return model.eval().requires_grad_(False)


def _from_diffusers(source: Source, configuration: dict[str, Any]) -> Any:
    diffusers = library("diffusers")
    if (kind := getattr(diffusers, configuration["_class_name"], None)) is None:
        raise AscirError(f"diffusers {diffusers.__version__} has no {configuration['_class_name']}")
    return kind.from_pretrained(
        source.name, subfolder=source.subfolder or None, torch_dtype=source.dtype
    )


def _from_transformers(source: Source, configuration: dict[str, Any]) -> Any:
    transformers = library("transformers")
    own = configuration.get("auto_map", {})
    if (
        own
        and configuration.get("model_type") not in transformers.CONFIG_MAPPING
        and not source.trust_remote_code
    ):
        raise AscirError(f"{source} runs code of its own; read it, then pass --trust-remote-code")
    named = (configuration.get("architectures") or ["AutoModel"])[0]
    kind = getattr(transformers, named, transformers.AutoModel)
    if own and source.trust_remote_code:
        kind = (
            transformers.AutoModelForCausalLM
            if "AutoModelForCausalLM" in own
            else transformers.AutoModel
        )
    model, found = kind.from_pretrained(
        source.name,
        subfolder=source.subfolder,
        dtype=source.dtype or "auto",
        trust_remote_code=source.trust_remote_code,
        output_loading_info=True,
    )
    if missing := found["missing_keys"]:  # transformers fills them with random numbers.
        raise AscirError(f"{source} lacks {len(missing)} weights, such as '{min(missing)}'")
    return model


def load_tokenizer(source: Source) -> Any:
    """None if the model comes without one."""
    if not any(
        _file(source, name) for name in ("tokenizer_config.json", "tokenizer.json", "vocab.json")
    ):
        return None
    try:
        return library("transformers").AutoTokenizer.from_pretrained(
            source.name, subfolder=source.subfolder, trust_remote_code=source.trust_remote_code
        )
    except (OSError, ValueError, ImportError) as error:
        raise AscirError(f"cannot load the tokenizer of {source}: {first_line(error)}") from error
