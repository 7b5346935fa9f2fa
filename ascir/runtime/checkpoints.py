"""A checkpoint on disk as the state of a program."""

from __future__ import annotations

import collections
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints import files, models
from ascir.checkpoints.sources import Source, read_settings
from ascir.errors import AscirError, listed
from ascir.runtime.relocation import in_private_files
from ascir.runtime.weights import Weights, has_data


@dataclass(frozen=True)
class Checkpoint:
    state: Mapping[str, Any]
    prefix: str
    """What the program's names have before those of the state."""
    source: Source | None = None
    """The folder, if a library opened it."""
    generation_config: Any = None


def read_checkpoint(
    path: Path, weights: Weights, written: Collection[str], trust_remote_code: bool
) -> Checkpoint:
    if not path.exists():
        raise AscirError(f"there is no checkpoint at {path}")
    folder, origin = path if path.is_dir() else path.parent, weights.origin
    config = folder / "config.json"
    configuration = read_settings(config) if config.is_file() else {}
    prefix = origin.prefix if origin else ""
    if models.is_of_a_library(configuration) and (origin or not _is_complete(path, weights)):
        source = Source(str(folder), "", _float_dtype(weights), trust_remote_code)
        file = _file_of(path, configuration)
        found = _through_the_library(source, file, configuration, weights, written)
    else:
        stored = files.StoredTensors(files.plain_files(path))
        # The file may be of the model, or of the wrapper that it was exported in.
        is_of_the_wrapper = all(name in weights.values for name in stored)
        found = Checkpoint(stored, "" if is_of_the_wrapper else prefix)
    given = {found.prefix + name for name in found.state}
    if lacking := [x for x in weights.absent if x not in given and x not in weights.persistent]:
        raise AscirError(
            f"{listed(lacking)} is in no checkpoint, and the program has no value for it. Give it "
            "first with load_state_dict(..., strict=False), or, if transformers can work it out, "
            "put the model's config.json beside the weights"
        )
    return found


def _is_complete(path: Path, weights: Weights) -> bool:
    """Whether the files give a program of no library all that it needs, under its own names."""
    if path.is_dir() and not any(path.glob("*.safetensors")):
        return False
    names = files.StoredTensors(files.plain_files(path)).keys()
    return names <= weights.values.keys() and weights.persistent.issuperset(weights.absent)


def _float_dtype(weights: Weights) -> torch.dtype | None:
    """That of most parameters. A few, such as norms, may be kept wider."""
    tensors = (weights.values[name] for name in weights.values if name in weights.persistent)
    counts = collections.Counter[torch.dtype]()
    for tensor in tensors:
        if tensor.is_floating_point() and tensor.itemsize > 1:
            counts[tensor.dtype] += tensor.numel()
    return max(counts, key=counts.__getitem__, default=None)


def _file_of(path: Path, configuration: Mapping[str, Any]) -> Path:
    if not path.is_dir():
        return path
    if own := models.weights_file(path, configuration):
        return own
    first, *others = files.plain_files(path)
    if others:
        raise AscirError(f"{path} holds several .safetensors files and no index; give one of them")
    return first


def _load_model(
    source: Source, file: Path, configuration: Mapping[str, Any], kind: str | None
) -> Any:
    folder = Path(source.name)
    if file == models.weights_file(folder, configuration):
        return models.load_model(source, kind)
    # The libraries know a file of weights only by its name.
    with tempfile.TemporaryDirectory(prefix="ascir-") as links:
        for path in (*folder.glob("*config.json"), *folder.glob("*.py")):
            Path(links, path.name).symlink_to(path.resolve())
        Path(links, models.usual_file(configuration)).symlink_to(file.resolve())
        try:
            return models.load_model(replace(source, name=links), kind)
        except AscirError as error:
            raise AscirError(str(error).replace(links, str(file))) from error


def _through_the_library(
    source: Source,
    file: Path,
    configuration: Mapping[str, Any],
    weights: Weights,
    written: Collection[str],
) -> Checkpoint:
    origin = weights.origin
    model = _load_model(source, file, configuration, origin.kind if origin else None)
    prefix = origin.prefix if origin else ""
    if origin:
        origin.check(model, source)
    own, state = weights.within(prefix), dict(model.state_dict())
    buffers = {}
    for name, buffer in model.named_buffers(remove_duplicate=False):
        if name in state or name not in own.values:
            continue
        if not has_data(ours := own.values[name]):
            buffers[name] = buffer
        elif prefix + name not in written and not (origin and origin.config):
            _check_buffer(name, ours, buffer, source)
    given: Mapping[str, Any] = state | buffers
    if all(shard.suffix == ".safetensors" for shard in files.shards_of(file)):
        stored, is_mapped = files.StoredTensors(files.shards_of(file), buffers), in_private_files()
        # The library has not read these. Reading one at a time keeps their pages out of memory.
        if all(name in buffers or (name in state and is_mapped(state[name])) for name in stored):
            given = stored
    return Checkpoint(given, prefix, source, getattr(model, "generation_config", None))


def _check_buffer(name: str, ours: torch.Tensor, theirs: torch.Tensor, source: Source) -> None:
    """Where the program's configuration is not known, such buffers as `inv_freq` show it."""
    rounding = torch.finfo(torch.bfloat16).eps if ours.is_floating_point() else 0
    ours, theirs = ours.cpu(), theirs.to(ours.dtype)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rounding, rounding**3):
        raise AscirError(
            f"the config.json of {source} is not the program's, since it gives another '{name}'; "
            "compile that model"
        )
