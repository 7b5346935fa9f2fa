"""A checkpoint on disk as the state of a program, with the buffers that checkpoints leave out."""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import torch

from ascir.errors import AscirError, first_line
from ascir.runtime.weight_file import StoredTensors
from ascir.runtime.weights import Weights


class _Renamed(Mapping[str, torch.Tensor]):
    """Under the program's names. A wrapper adds a prefix, and a base model lacks one."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], wanted: Collection[str]) -> None:
        theirs = collections.defaultdict(list)
        for name in tensors:
            for prefix, rest in _cuts(name)[:2]:
                theirs[rest].append((prefix, name))
        matches = collections.defaultdict[tuple[str, str], dict[str, str]](dict)
        for name in wanted:
            for prefix, rest in _cuts(name)[:4]:
                for other, stored in theirs.get(rest, ()):
                    matches[prefix, other][name] = stored
        self._tensors, self._names = tensors, max(matches.values(), key=len, default={})

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._tensors[self._names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _cuts(name: str) -> list[tuple[str, str]]:
    parts = name.split(".")
    return [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(len(parts))]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise AscirError(f"there is no checkpoint at {path}")
        return [path]
    for index in sorted(path.glob("*.safetensors.index.json"))[:1]:
        try:
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return [path / name for name in sorted(shards)]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise AscirError(f"{index} is damaged: {first_line(error)}") from None
    if not (files := sorted(path.glob("[!.]*.safetensors"))):
        raise AscirError(f"{path} holds no .safetensors file")
    return files


def state_for(
    weights: Weights,
    written: Collection[str],
    checkpoint: str | os.PathLike[str],
    warn: Callable[[str], None],
) -> Mapping[str, torch.Tensor]:
    path = Path(checkpoint)
    stored = _Renamed(StoredTensors(_files(path)), weights.values)
    lacking = [
        name for name in weights.absent if name not in stored and name not in weights.persistent
    ]
    state = {
        name: torch.zeros((), dtype=weights.values[name].dtype).expand(weights.values[name].shape)
        for name in lacking
        if name in written
    }
    if state:
        warn(
            f"{len(state)} buffers that the program writes, such as '{min(state)}', start as zeros"
        )
    if derived := [name for name in lacking if name not in written]:
        folder = path if path.is_dir() else path.parent
        state |= _Renamed(_derived_buffers(folder, derived[0]), derived)
        if missing := [name for name in derived if name not in state]:
            raise AscirError(f"neither the checkpoint nor its configuration gives '{missing[0]}'")
    return collections.ChainMap(state, stored)  # type: ignore[arg-type]


def _derived_buffers(folder: Path, wanted: str) -> dict[str, torch.Tensor]:
    """As transformers works them out from the configuration, with the parameters on `meta`."""
    advice = f"'{wanted}' is in no checkpoint; give it with load_state_dict, or"
    if not (folder / "config.json").is_file():
        raise AscirError(f"{advice} put the model's config.json beside the weights")
    try:
        import transformers

        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(config)  # type: ignore[no-untyped-call]
    except (ImportError, OSError, ValueError) as error:
        raise AscirError(f"{advice} let transformers work it out: {first_line(error)}") from error
    names = {name for name, _ in model.named_buffers()} - model.state_dict().keys()

    def initialised(fill: int) -> dict[str, torch.Tensor]:
        for owner, _, name in (name.rpartition(".") for name in names):
            module = model.get_submodule(owner)
            setattr(module, name, torch.full_like(getattr(module, name), fill, device="cpu"))
        for module in model.modules():
            module._is_hf_initialized = False
        model.initialize_weights()
        return {name: model.get_buffer(name) for name in names}

    # One that comes out differently from two starts is one that transformers did not fill.
    zeros, ones = initialised(0), initialised(1)
    return {name: buffer for name, buffer in zeros.items() if torch.equal(buffer, ones[name])}
