"""The model loader that vLLM finds through its `vllm.general_plugins` entry point.

Every vLLM process imports this file, so it imports the compiler only once the loader is chosen.
"""

import copy
from collections.abc import Generator
from typing import Any

import torch
from vllm import __version__ as vllm_version
from vllm.model_executor.model_loader import (
    BaseModelLoader,
    get_model_loader,
    register_model_loader,
)

from ascir.errors import AscirError

LOAD_FORMAT = "ascir"
KNOWN_RELEASE = "0.35"


def register() -> None:
    register_model_loader(LOAD_FORMAT)(AscirLoader)


class AscirLoader(BaseModelLoader):  # type: ignore[misc]
    """A loader that leaves the weights to one of vLLM's own, and has the decoder compiled."""

    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        if not vllm_version.startswith(f"{KNOWN_RELEASE}."):
            raise AscirError(
                f"--load-format ascir works with vLLM {KNOWN_RELEASE}, and this is {vllm_version}"
            )
        from ascir.vllm.options import split_options

        config = copy.copy(load_config)
        self._options, config.load_format, config.model_loader_extra_config = split_options(
            load_config.model_loader_extra_config
        )
        self._loader = get_model_loader(config)

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> torch.nn.Module:
        from ascir.vllm import settings

        compiler = settings.prepare(vllm_config, self._options)
        model: torch.nn.Module = self._loader.load_model(vllm_config, model_config, prefix)
        settings.compile_decoders(model, vllm_config, compiler)
        return model

    def download_model(self, model_config: Any) -> None:
        self._loader.download_model(model_config)

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        self._loader.load_weights(model, model_config)

    def reload_model(self, *args: Any, **kwargs: Any) -> None:
        self._loader.reload_model(*args, **kwargs)

    def get_all_weights(self, *args: Any) -> Generator[tuple[str, torch.Tensor], None, None]:
        yield from self._loader.get_all_weights(*args)

    def get_external_weight_memory(self, vllm_config: Any) -> int:
        return int(self._loader.get_external_weight_memory(vllm_config))
