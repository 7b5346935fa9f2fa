"""Reads a checkpoint on disk as the state of a program."""

import collections
import contextlib
import functools
import json
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints import adapters, files, models
from ascir.checkpoints.deferred import fill
from ascir.checkpoints.origin import Origin
from ascir.checkpoints.quantized.formats import format_of
from ascir.checkpoints.quantized.loading import load_quantized
from ascir.checkpoints.quantized.meaning import Format
from ascir.checkpoints.sentence_head import SentenceHead
from ascir.checkpoints.sentence_modules import read_sentence_model
from ascir.checkpoints.sources import Source, read_settings
from ascir.errors import AscirError, listed
from ascir.runtime.weights import Weights, has_data


@dataclass(frozen=True)
class Checkpoint:
    state: Mapping[str, Any]
    prefix: str
    """The prefix that turns a name in `state` into the program's."""
    source: Source | None = None
    """The folder, if a library opened it."""
    generation_config: Any = None


def read_checkpoint(
    path: Path, weights: Weights, written: Collection[str], trust_remote_code: bool
) -> Checkpoint:
    if not path.exists():
        raise AscirError(f"there is no checkpoint at {path}")
    folder = path if path.is_dir() else path.parent
    if (folder / adapters.SETTINGS).exists() and (
        path.is_dir() or (folder / "config.json").exists()
    ):
        raise AscirError(f"{folder} holds an adapter; {adapters.HOW_TO_MERGE}")
    config = folder / "config.json"
    configuration = read_settings(config) if config.is_file() else {}
    is_of_a_library = models.is_of_a_library(configuration)
    source = Source(str(folder), trust_remote_code=trust_remote_code)
    if is_of_a_library and weights.origin and (form := format_of(source)):
        found = _quantized(source, form, weights, weights.origin)
    elif is_of_a_library and (weights.origin or not _is_complete(path, weights)):
        file = _file_of(path, configuration)
        with _as_a_folder(source, file, configuration) as opened:
            found, model = _through_the_library(opened, file, configuration, weights, written)
        settings = getattr(model, "generation_config", None)
        state = collections.ChainMap[str, Any](_sentence_weights(source, weights), found.state)  # type: ignore[arg-type]
        found = replace(found, state=state, source=source, generation_config=settings)
    else:
        found = Checkpoint(files.StoredTensors(files.plain_files(path)), weights.model_prefix)
    given = {found.prefix + name for name in found.state}
    if lacking := [x for x in weights.absent if x not in given and x not in weights.persistent]:
        raise AscirError(
            f"{listed(lacking)} is in no checkpoint, and the program has no value for it. Give it "
            "first with load_state_dict(..., strict=False), or, if transformers can work it out, "
            "put the model's config.json beside the weights"
        )
    return found


def _quantized(source: Source, form: Format, weights: Weights, origin: Origin) -> Checkpoint:
    dtype = getattr(torch, json.loads(origin.config or "{}").get("dtype") or "float32")
    keeps_fp8 = bool(origin.schemes)
    source = replace(source, dtype=dtype, takes_fp8=keeps_fp8, widens=not keeps_fp8)
    model, deferred = load_quantized(source, form, origin.kind, lambda name: True)
    origin.check(model, source)
    fill(model, deferred)
    state = {**model.state_dict(), **_sentence_weights(source, weights)}
    return Checkpoint(state, origin.prefix, source, getattr(model, "generation_config", None))


def _sentence_weights(source: Source, weights: Weights) -> dict[str, torch.Tensor]:
    """Return the weights of the folder's modules after its transformer, if the program has any."""
    ours = weights.origin and weights.origin.head
    if not ours or (sentences := read_sentence_model(source)) is None:
        return {}
    if sentences.head is None or sentences.head.summary() != ours:
        raise AscirError(
            f"the modules.json of {source} is not the program's, which has {ours}; "
            "compile that model"
        )
    return sentences.head.state_dict(prefix=f"{SentenceHead.NAME}.")


def _is_complete(path: Path, weights: Weights) -> bool:
    """Return whether the files hold all that the program needs, under its own names."""
    if path.is_dir() and not any(path.glob("*.safetensors")):
        return False
    names = files.StoredTensors(files.plain_files(path)).keys()
    return names <= weights.values.keys() and weights.persistent.issuperset(weights.absent)


def _float_dtypes(weights: Weights) -> list[torch.dtype]:
    """Return the parameters' dtypes, the commonest first. A few, such as norms, may be wider."""
    counts = collections.Counter[torch.dtype]()
    for tensor in (weights.values[name] for name in weights.persistent):
        if tensor.is_floating_point() and tensor.itemsize > 1:
            counts[tensor.dtype] += tensor.numel()
    return [dtype for dtype, _ in counts.most_common()] or [torch.float32]


def _file_of(path: Path, configuration: Mapping[str, Any]) -> Path:
    if not path.is_dir():
        return path
    if own := models.weights_file(path, configuration):
        return own
    first, *others = files.plain_files(path)
    if others:
        raise AscirError(f"{path} holds several .safetensors files and no index; give one of them")
    return first


@contextlib.contextmanager
def _as_a_folder(source: Source, file: Path, configuration: Mapping[str, Any]) -> Iterator[Source]:
    """Yield a folder in which the file has the name under which its library looks for weights."""
    folder = Path(source.name)
    if file == models.weights_file(folder, configuration):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="ascir-") as links:
        for path in (*folder.glob("*config.json"), *folder.glob("*.py")):
            Path(links, path.name).symlink_to(path.resolve())
        Path(links, models.usual_file(configuration)).symlink_to(file.resolve())
        try:
            yield replace(source, name=links)
        except AscirError as error:
            raise AscirError(str(error).replace(links, str(file))) from error


def _through_the_library(
    source: Source,
    file: Path,
    configuration: Mapping[str, Any],
    weights: Weights,
    written: Collection[str],
) -> tuple[Checkpoint, Any]:
    """Return the checkpoint, and the library's model of it."""
    origin, shards = weights.origin or Origin(None), files.shards_of(file)
    dtypes = _float_dtypes(weights)
    is_plain = all(x.suffix == ".safetensors" for x in shards)
    is_plain = is_plain and not configuration.get("quantization_config")
    names = list(files.StoredTensors(shards)) if is_plain else []
    # A file that needs no renaming has the names of the state_dict, or of the model inside.
    prefixes = (weights.model_prefix, origin.prefix) if names else ()
    prefix = next((x for x in prefixes if all(x + name in weights.values for name in names)), None)
    if prefix is not None:
        model = models.load_for_buffers(replace(source, dtype=dtypes[0]), origin.kind)
        origin.check(model, source)
        if not models.converts_any(model, names):
            # Read one at a time, the tensors never stand in memory twice.
            inner = origin.prefix.removeprefix(prefix)
            buffers = {inner + k: x for k, x in _buffers(model, weights, written, source).items()}
            return Checkpoint(files.StoredTensors(shards, buffers), prefix), model
    # A quantised model's dtype is part of its scheme. Otherwise, no weight may be rounded.
    dtype = dtypes[0] if weights.schemes else functools.reduce(torch.promote_types, dtypes)
    own = weights.under(origin.prefix).values.keys()
    needed = {name.rpartition(".")[0] for name in own} | own
    model = models.load_model(replace(source, dtype=dtype), origin.kind, needed.__contains__)
    origin.check(model, source)
    # The program may have been built without a head, as BERT often is without its pooler.
    heads = {name.partition(".")[0] for name in own}
    kept = {k: x for k, x in model.state_dict().items() if k.partition(".")[0] in heads}
    return Checkpoint(kept | _buffers(model, weights, written, source), origin.prefix), model


def _buffers(
    model: Any, weights: Weights, written: Collection[str], source: Source
) -> dict[str, torch.Tensor]:
    """Return the model's buffers that no file holds and that the program has no value for."""
    origin, found = weights.origin or Origin(None), {}
    for name, buffer in model.named_buffers(remove_duplicate=False):
        if (own := origin.prefix + name) not in weights.values or own in weights.persistent:
            continue
        if not has_data(weights.values[own]):
            found[name] = buffer
        elif own not in written and origin.config is None:
            _check_buffer(name, weights.values[own], buffer, source)
    return found


def _check_buffer(name: str, ours: torch.Tensor, theirs: torch.Tensor, source: Source) -> None:
    """Check an unknown configuration by a buffer that follows from it, such as `inv_freq`."""
    rounding = torch.finfo(torch.bfloat16).eps if ours.is_floating_point() else 0
    ours, theirs = ours.cpu(), theirs.to(ours.dtype)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rounding, rounding**3):
        raise AscirError(
            f"the config.json of {source} is not the program's, since it gives another '{name}'; "
            "compile that model"
        )
