"""Keeps an artifact's `tokenizer/`. Users add to it, so the manifest lists ascir's own files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from ascir.checkpoints.tokenizers import ModelFiles, files_in, write_files
from ascir.errors import AscirError

_FOLDER = "tokenizer"
_MARK_OF_FORMAT_2 = ".ascir"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_tokenizer(artifact: Path, staging: Path, listing: Mapping[str, str] | None) -> ModelFiles:
    """Read the files with the user's changes, and those that a killed save left in `staging`."""
    files = files_in(artifact / _FOLDER)
    files.pop(_MARK_OF_FORMAT_2, None)
    if listing is None:
        return ModelFiles(files)
    waiting = files_in(staging / _FOLDER).items()
    files |= {name: content for name, content in waiting if listing.get(name) == _digest(content)}
    added = (name for name, content in files.items() if listing.get(name) != _digest(content))
    return ModelFiles(files, frozenset(added))


class TokenizerUpdate:
    """The changes that a save will make to the folder."""

    def __init__(
        self, artifact: Path, old: Mapping[str, str], tokenizer: ModelFiles | None
    ) -> None:
        """Plan the changes. `tokenizer` is None for a program that did not come by name."""
        folder, files = artifact / _FOLDER, tokenizer.files if tokenizer else {}
        present = files_in(folder) if tokenizer or old else {}
        ours = {name for name, content in present.items() if old.get(name) == _digest(content)}
        if folder.is_symlink():  # What it leads to may be another artifact's.
            ours.clear()
        theirs = present.keys() - ours - {_MARK_OF_FORMAT_2}
        written = {name: content for name, content in files.items() if name not in theirs}
        if written and (folder.is_symlink() or (folder.exists() and not folder.is_dir())):
            raise AscirError(f"cannot save to {artifact}: its '{_FOLDER}' is a link or a file")
        # Format 2 did not list its files, so any of them may be the last model's.
        unlisted = theirs if tokenizer and _MARK_OF_FORMAT_2 in present else theirs & files.keys()
        for name in sorted(name for name in unlisted if present[name] != files.get(name)):
            raise AscirError(
                f"cannot save to {artifact}: it would replace {_FOLDER}/{name}, which ascir has "
                "no record of writing; move that file away"
            )
        added = tokenizer.added if tokenizer else frozenset()
        self.listing = {name: _digest(x) for name, x in written.items() if name not in added}
        self.folder, self.written, self.deleted = folder, written, ours - files.keys()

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
