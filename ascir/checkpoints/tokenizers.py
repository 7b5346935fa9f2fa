"""Loads a model's tokenizer, processor and configuration, and an artifact's copies of them."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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


def _part_of(name: str) -> str:
    return "config" if name == CONFIG else "processor" if name in _PROCESSOR_FILES else "tokenizer"


@dataclass(frozen=True)
class Tokenizer:
    """The files of a model's tokenizer, processor and configuration."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    added: frozenset[str] = frozenset()
    """The files that the user added or edited."""

    def replaced_by(self, files: Mapping[str, bytes]) -> Tokenizer:
        """Return these files, with the user's own and with the parts that they lack."""
        parts, added = set(map(_part_of, files)), self.added - files.keys()
        kept = {k: x for k, x in self.files.items() if k in added or _part_of(k) not in parts}
        return Tokenizer({**files, **kept}, added)

    def open(self, load: Callable[[Source], Any]) -> Any:
        """Return what `load` makes of a folder that holds the files."""
        with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
            write_files(self.files, Path(folder))
            return load(Source(folder))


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


def tokenizer_files(source: Source) -> dict[str, bytes]:
    """Return the files of the model's configuration, and of its tokenizer and processor if any."""
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        if (tokenizer := load_tokenizer(source)) is not None:
            tokenizer.save_pretrained(folder)
        files = files_in(Path(folder))
    # These are copied, as loading a processor may need a library that the model does not.
    for name in (CONFIG, *_PROCESSOR_FILES):
        if path := source.file(name):
            read_settings(path)
            files[name] = path.read_bytes()
    return files
