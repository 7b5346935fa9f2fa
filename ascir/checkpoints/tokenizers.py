"""Loads a model's tokenizer, processor and configuration, and an artifact's copies of them."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ascir.checkpoints.sources import Source, library, read_settings
from ascir.errors import AscirError, whole_cause

_SETTINGS = ("tokenizer_config.json", "tokenizer.json", "vocab.json")
CONFIG = "config.json"
_PROCESSORS = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
)
_PROCESSOR_FILES = (*_PROCESSORS, "chat_template.json")
SENTENCE_SETTINGS = "config_sentence_transformers.json"
TRANSFORMER_SETTINGS = "sentence_bert_config.json"
_COPIED = (CONFIG, SENTENCE_SETTINGS, TRANSFORMER_SETTINGS, *_PROCESSOR_FILES)
"""These are copied as they are, since loading a processor may need what the model does not."""


def _part_of(name: str) -> str:
    return "processor" if name in _PROCESSOR_FILES else name if name in _COPIED else "tokenizer"


@dataclass(frozen=True)
class ModelFiles:
    """The files of a model's tokenizer, processor and configuration."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    added: frozenset[str] = frozenset()
    """The files that the user added or edited."""
    trust_remote_code: bool = False

    def replaced_by(self, files: Mapping[str, bytes]) -> ModelFiles:
        """Return these files, with the user's own and with the parts that they lack."""
        parts, added = set(map(_part_of, files)), self.added - files.keys()
        kept = {k: x for k, x in self.files.items() if k in added or _part_of(k) not in parts}
        return replace(self, files={**files, **kept}, added=added)

    def open(self, load: Callable[[Source], Any]) -> Any:
        """Return what `load` makes of a folder that holds the files."""
        with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
            write_files(self.files, Path(folder))
            try:
                return load(Source(folder, trust_remote_code=self.trust_remote_code))
            except AscirError as error:  # The folder's name would mean nothing to the user.
                raise AscirError(str(error).replace(folder, "the model")) from error


def load_tokenizer(source: Source) -> Any:
    """Return the model's tokenizer, or None if it comes without one."""
    if not any(map(source.file, _SETTINGS)):
        return None
    return _load("AutoTokenizer", "tokenizer", source, _SETTINGS)


def load_processor(source: Source) -> Any:
    """Return what makes the model's inputs: its processor, else its tokenizer, else None."""
    if not any(map(source.file, _PROCESSORS)):
        return load_tokenizer(source)
    return _load("AutoProcessor", "processor", source, _PROCESSORS + _SETTINGS)


def load_image_processor(source: Source) -> Any:
    """Return the part of the model's processor that takes images, or None."""
    return _load_part("AutoImageProcessor", "image_processor", source)


def load_feature_extractor(source: Source) -> Any:
    """Return the part of the model's processor that takes sound, or None."""
    return _load_part("AutoFeatureExtractor", "feature_extractor", source)


def _load_part(auto: str, name: str, source: Source) -> Any:
    whole, alone = (source.file(x) for x in _PROCESSORS[:2])
    if not (whole and name in read_settings(whole)):
        is_for_sound = alone is not None and "sampling_rate" in read_settings(alone)
        if alone is None or is_for_sound != (name == "feature_extractor"):
            return None
    return _load(auto, name.replace("_", " "), source, _PROCESSORS)


def load_config(source: Source) -> Any:
    """Return the model's configuration, or None if it comes without one."""
    if (path := source.file(CONFIG)) is None:
        return None
    if "model_type" not in (settings := read_settings(path)):  # That of diffusers is a dict.
        return settings
    return _load("AutoConfig", "configuration", source, [CONFIG])


def _load(auto: str, what: str, source: Source, settings: Sequence[str]) -> Any:
    kind = getattr(library("transformers"), auto)
    try:
        return kind.from_pretrained(
            source.name, subfolder=source.subfolder, trust_remote_code=source.trust_remote_code
        )
    except Exception as error:  # The tokenizers library raises plain exceptions.
        for path in filter(None, map(source.file, settings)):
            read_settings(path)  # It names the file that does not parse.
        raise AscirError(f"cannot load the {what} of {source}: {whole_cause(error)}") from error


def files_in(folder: Path) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def model_files(source: Source) -> dict[str, bytes]:
    """Return the files of the model's configuration, and of its tokenizer and processor if any."""
    files = saved_files(load_tokenizer(source))
    for name in _COPIED:
        if path := source.file(name):
            if (
                "auto_map" in read_settings(path)
                and name in _PROCESSORS
                and source.trust_remote_code
            ):
                files |= saved_files(load_processor(source))  # That brings its code along.
            files[name] = path.read_bytes()
    return files


def saved_files(saved: Any) -> dict[str, bytes]:
    """Return the files that `save_pretrained` writes of this, which may be None."""
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        if saved is not None:
            saved.save_pretrained(folder)
        return files_in(Path(folder))
