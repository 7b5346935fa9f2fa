"""An artifact's `tokenizer/`. Users add to it, so the manifest lists the files that are ascir's."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ascir.checkpoints.tokenizers import files_in, write_files
from ascir.errors import AscirError

_FOLDER = "tokenizer"
_MARK_OF_FORMAT_2 = ".ascir"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_tokenizer(artifact: Path, staging: Path, listing: Mapping[str, str]) -> dict[str, bytes]:
    """With the user's changes. What a killed save had yet to move is still in `staging`."""
    waiting = files_in(staging / _FOLDER).items()
    files = files_in(artifact / _FOLDER)
    files |= {name: content for name, content in waiting if listing.get(name) == _digest(content)}
    files.pop(_MARK_OF_FORMAT_2, None)
    return files


@dataclass(frozen=True)
class TokenizerUpdate:
    """What a save will do to the folder."""

    folder: Path
    listing: Mapping[str, str]
    written: Mapping[str, bytes]
    deleted: frozenset[str]

    @staticmethod
    def plan(artifact: Path, old: Mapping[str, str], files: Mapping[str, bytes]) -> TokenizerUpdate:
        folder = artifact / _FOLDER
        if files and folder.exists() and not folder.is_dir():
            raise AscirError(f"cannot save to {artifact}: its '{_FOLDER}' is no folder")
        present = files_in(folder) if files or old else {}
        ours = {name for name, content in present.items() if old.get(name) == _digest(content)}
        theirs = present.keys() - ours
        for name in sorted(theirs & files.keys()):
            if present[name] != files[name]:
                raise AscirError(
                    f"cannot save to {artifact}: it would overwrite {_FOLDER}/{name}, which ascir "
                    "has no record of writing; move that file away"
                )
        written = {name: content for name, content in files.items() if name not in theirs}
        listing = {name: _digest(content) for name, content in written.items()}
        return TokenizerUpdate(folder, listing, written, frozenset(ours - files.keys()))

    def stage(self, staging: Path) -> None:
        write_files(self.written, staging / _FOLDER)

    def finish(self, staging: Path) -> None:
        for name in self.deleted:
            (self.folder / name).unlink()
        for name in self.written:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / _FOLDER / name).replace(self.folder / name)
        if self.deleted and not any(self.folder.iterdir()):
            self.folder.rmdir()
