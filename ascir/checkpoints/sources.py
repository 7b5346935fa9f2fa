"""Finds a model's files, in a folder or on the Hub."""

import importlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ascir.errors import AscirError, first_line, whole_cause

_MAIN_FILES = ("config.json", "adapter_config.json", "model_index.json")


def library(name: str, extra: str = "pretrained") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise AscirError(f"this needs {name}: pip install 'ascir[{extra}]' ({error})") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise AscirError(f"{path} is damaged: {whole_cause(error)}") from None


def read_settings(path: Path) -> dict[str, Any]:
    if not isinstance(settings := read_json(path), dict):
        raise AscirError(f"{path} is damaged: it holds no JSON object")
    return settings


@dataclass(frozen=True)
class Source:
    name: str
    subfolder: str = ""
    dtype: torch.dtype | None = None
    """The dtype to load in, or None for the checkpoint's own."""
    trust_remote_code: bool = False
    takes_fp8: bool = False
    """Whether the target has matmuls for FP8 and MX weights."""
    widens: bool = False
    """Whether to load those in `dtype`."""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.name, self.subfolder)))

    def file(self, name: str) -> Path | None:
        """Return the file, downloaded if need be, or None if the model has no such file."""
        if Path(self.name).is_dir():
            path = Path(self.name, self.subfolder, name)
            if path.is_symlink() and not path.exists():
                raise AscirError(f"{path} is a link to a file that is missing")
            return path if path.is_file() else None
        if Path(self.name).exists():
            raise AscirError(f"{self.name} is a file; give the folder that holds config.json")
        hub, errors = library("huggingface_hub"), library("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self.name, name, subfolder=self.subfolder or None))
        except errors.GatedRepoError as error:
            raise AscirError(
                f"{self} is gated: accept its terms on the Hub, then run `hf auth login`"
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise AscirError(
                f"{self.name} is no folder, and no model on the Hub that you can see"
            ) from error
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            if self._means_no_such_file(error):
                return None
            cause = first_line(error.__cause__ or error).removesuffix(": None.")
            raise AscirError(
                f"{self.name} is no folder, and the Hub does not give it ({cause}); "
                "check the name, the network, and your access to the model"
            ) from error

    def _means_no_such_file(self, error: Exception) -> bool:
        """Tell a file that the model does not have from a model that is out of reach."""
        hub = library("huggingface_hub")
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if getattr(response, "status_code", None) == 404:  # A mirror gives no more than the status.
            return True
        # Offline, the cache is all that there is of a model.
        names = (Path(self.subfolder, name).as_posix() for name in _MAIN_FILES)
        cached = (hub.try_to_load_from_cache(self.name, name) for name in names)
        return bool(hub.is_offline_mode()) and any(isinstance(path, str) for path in cached)
