"""Loads a model's tokenizer, and the files that an artifact keeps of it."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascir.checkpoints.sources import Source, library, read_settings
from ascir.errors import AscirError, whole_cause

_SETTINGS = ("tokenizer_config.json", "tokenizer.json", "vocab.json")


@dataclass(frozen=True)
class Tokenizer:
    files: Mapping[str, bytes] = field(default_factory=dict)
    added: frozenset[str] = frozenset()
    """The files that the user added or edited."""

    def replaced_by(self, files: Mapping[str, bytes]) -> Tokenizer:
        """Return a tokenizer of these files, with those of the user's that they do not replace."""
        kept = {name: self.files[name] for name in self.added - files.keys()}
        return Tokenizer({**files, **kept}, frozenset(kept)) if files else self


def load_tokenizer(source: Source) -> Any:
    """Return the model's tokenizer, or None if it comes without one."""
    if not any(map(source.file, _SETTINGS)):
        return None
    kind = library("transformers").AutoTokenizer
    try:
        return kind.from_pretrained(
            source.name, subfolder=source.subfolder, trust_remote_code=source.trust_remote_code
        )
    except Exception as error:  # The tokenizers library raises plain exceptions.
        for path in filter(None, map(source.file, _SETTINGS)):
            read_settings(path)  # It names the file that does not parse.
        raise AscirError(f"cannot load the tokenizer of {source}: {whole_cause(error)}") from error


def files_in(folder: Path) -> dict[str, bytes]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tokenizer_files(source: Source) -> dict[str, bytes]:
    """Return the files that transformers saves of the model's tokenizer, if it has one."""
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        if (tokenizer := load_tokenizer(source)) is not None:
            tokenizer.save_pretrained(folder)
        return files_in(Path(folder))
