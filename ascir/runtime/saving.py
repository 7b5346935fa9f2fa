"""Stores an artifact as a folder: a manifest, the emitted source and the weights.

The files are named after their content, and the manifest names them. So replacing the manifest,
which is one step, replaces the artifact, even in a folder that is a mount point.
"""

import contextlib
import fcntl
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ascir.checkpoints.deferred import Deferred
from ascir.checkpoints.origin import Origin
from ascir.errors import AscirError, first_line
from ascir.runtime.artifact import Artifact, CompiledModule, Entries, tuples
from ascir.runtime.decoding import Decoding
from ascir.runtime.devices import Machine
from ascir.runtime.encoding import Encoding
from ascir.runtime.migrations import migrate_manifest, migrated_module
from ascir.runtime.sharding import Sharding
from ascir.runtime.structures import signature_from_json, signature_to_json
from ascir.runtime.tokenizer_folder import TokenizerUpdate, read_tokenizer
from ascir.runtime.weight_file import read_weights, write_weights
from ascir.runtime.weights import Weights

FORMAT_VERSION = 4
_FORMAT = "ascir-artifact"
_MANIFEST = "manifest.json"
_STAGING = ".ascir-partial"
_PART = re.compile(r"program_[0-9a-f]{12}\.py|weights_[0-9a-f]{12}\.safetensors")


def save(
    artifact: Entries, destination: str | os.PathLike[str], deferred: Deferred | None = None
) -> None:
    """Save the artifact. `deferred` reads the weights for which it holds zeros."""
    folder = _path(destination)
    if artifact.sharding and artifact.sharding.rank is not None:
        raise AscirError(
            "a rank holds only its part of the weights, so it cannot save the program; "
            "write the artifact with `ascir compile -o`"
        )
    described = {name: _describe_program(program) for name, program in artifact.programs.items()}
    is_new = not os.path.lexists(folder)
    try:
        if not is_new and not folder.is_dir():
            raise AscirError(f"cannot save to {folder}: it exists and is not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, fcntl.LOCK_EX):
            _check_replaceable(folder)
            _write(artifact, described, deferred or {}, folder)
    except OSError as error:
        raise AscirError(f"cannot save to {folder}: {error.strerror or error}") from None
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


class Header(NamedTuple):
    machine: Machine
    ranks: int
    digest: str
    """A hash of the manifest, which has those of all other files."""


def read_header(source: str | os.PathLike[str]) -> Header:
    with _opened(source) as (_, manifest):
        ranks = manifest["sharding"]["ranks"] if manifest["sharding"] else 1
        return Header(Machine(**tuples(manifest["target"])), ranks, _digest_of_json(manifest))


def read(source: str | os.PathLike[str], rank: int = 0) -> Entries:
    """Read the artifact. Of split weights, it opens only the file of this rank."""
    with _opened(source) as (folder, manifest):
        entries, unread = _entries_of(manifest), Weights({}, frozenset(), frozenset())
        programs = {name: _read_program(manifest, x, unread) for name, x in entries.items()}
        joined = Entries(programs).joined
        weights = read_weights(manifest["tensors"], _checked(folder, manifest["weights"]), joined)
        if sharding := manifest["sharding"]:
            own = _checked(folder, sharding["weights"][rank])
            weights = weights.beside(read_weights(sharding["tensors"], own, joined))
            sharding = replace(Sharding.from_json(tuples(sharding)), rank=rank)
        origin = manifest["origin"] and Origin(**manifest["origin"])
        weights = replace(weights, origin=origin, schemes=manifest["schemes"])
        decoding = manifest.get("decoding") and Decoding(**tuples(manifest["decoding"]))
        encoding = manifest["encoding"] and Encoding.from_json(tuples(manifest["encoding"]))
        stored = Entries(programs, decoding, encoding=encoding, sharding=sharding).with_weights(
            weights
        )
        if not (decoding or manifest["tokenizer"]):
            return stored
        tokenizer = read_tokenizer(folder, folder / _STAGING, manifest["tokenizer"])
        return replace(stored, tokenizer=tokenizer)


def read_sources(source: str | os.PathLike[str]) -> tuple[list[str], Machine]:
    """Return each entry's source, without the weights or the libraries that signatures name."""
    with _opened(source) as (_, manifest):
        sources = [entry["source"] for entry in _entries_of(manifest).values()]
        return sources, Machine(**tuples(manifest["target"]))


@contextlib.contextmanager
def _opened(source: str | os.PathLike[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Lock the folder, and yield it with its manifest in today's format, sources included."""
    folder = _path(source)
    if not folder.is_dir():
        problem = "it is a file, not a folder" if folder.exists() else "there is no such folder"
        hint = "; ascir.compile takes a .pt2" if folder.suffix == ".pt2" else ""
        raise AscirError(f"cannot load {folder}: {problem}{hint}")
    try:
        with _locked(folder, fcntl.LOCK_SH):
            manifest = _read_manifest(folder)
            for entry in _entries_of(manifest).values():
                entry["source"] = _checked(folder, entry["source"]).read_text("utf-8")
            migrate_manifest(manifest)
            yield folder, manifest
    except OSError as error:
        raise AscirError(f"cannot load {folder}: {first_line(error)}") from None
    except AscirError as error:
        raise AscirError(f"cannot load {folder}: {error}") from None


def _entries_of(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the programs by name. A single program lies at the manifest's top level."""
    return dict(manifest.get("entries", {"": manifest}))


def _describe_program(program: Artifact) -> dict[str, Any]:
    bare = program.without_kernels and program.without_kernels().to_json()
    signature = signature_to_json(program.signature)
    return {"signature": signature, **program.compiled.to_json(), "without_kernels": bare}


def _read_program(manifest: dict[str, Any], entry: dict[str, Any], weights: Weights) -> Artifact:
    version, bare = manifest["format_version"], entry.get("without_kernels")

    def module(data: Any) -> CompiledModule:
        return CompiledModule.from_json(migrated_module(data, version))

    machine = Machine(**tuples(manifest["target"]))
    signature = signature_from_json(entry["signature"])
    return Artifact(module(entry), machine, signature, weights, bare and (lambda: module(bare)))


def _path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise AscirError(f"an artifact is a folder's path, not {given!r:.60}")
    return Path(given)


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks. The checksums still catch a mixture there.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _check_replaceable(folder: Path) -> None:
    """Raise unless the folder is empty, or holds an artifact or what a killed save left."""
    names = sorted(path.name for path in folder.iterdir())
    foreign = [n for n in names if n not in (_STAGING, "lost+found") and not _PART.fullmatch(n)]
    if foreign and not (_MANIFEST in names and _is_manifest(folder / _MANIFEST)):
        raise AscirError(
            f"cannot save to {folder}: it holds '{foreign[0]}', and is not an ascir artifact"
        )


def _is_manifest(path: Path) -> bool:
    """Recognise a manifest by its start, so that a damaged artifact can be saved over."""
    start = rb'\s*{\s*"format":\s*"%s"' % _FORMAT.encode()
    return path.is_file() and re.match(start, path.read_bytes()) is not None


def _write(
    artifact: Entries, described: Mapping[str, dict[str, Any]], deferred: Deferred, folder: Path
) -> None:
    staging, old = folder / _STAGING, _last_manifest(folder)
    new = artifact.tokenizer if artifact.decoding or artifact.tokenizer.files else None
    tokenizer = TokenizerUpdate(folder, old.get("tokenizer", {}), new)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        parts, sharding = {}, artifact.sharding
        paths = [
            staging / f"weights.{n}.safetensors"
            for n in range(1 + (sharding.ranks if sharding else 0))
        ]
        for number, entry in enumerate(described.values()):
            (code := staging / f"program.{number}.py").write_text(entry["source"], "utf-8")
            parts[code] = entry["source"] = _describe(code)
        tensors, *split = write_weights(artifact.weights, deferred, paths, sharding)
        parts |= {path: _describe(path) for path in paths}
        common, *by_rank = (parts[path] for path in paths)
        manifest = {
            "format": _FORMAT,
            "format_version": FORMAT_VERSION,
            "saved_by": {"ascir": importlib.metadata.version("ascir"), "torch": torch.__version__},
            "target": asdict(artifact.machine),
            "weights": common,
            "tensors": tensors,
            "origin": artifact.weights.origin and asdict(artifact.weights.origin),
            "schemes": artifact.weights.schemes,
            "tokenizer": tokenizer.listing,
            "sharding": sharding and {**asdict(sharding), "tensors": split[0], "weights": by_rank},
        }
        if "" in described:
            manifest |= described[""]
            manifest["encoding"] = artifact.encoding and asdict(artifact.encoding)
        else:
            manifest["entries"] = described
            manifest["decoding"] = artifact.decoding and asdict(artifact.decoding)
        manifest["sha256"] = _digest_of_json(manifest)
        (staging / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        tokenizer.stage(staging)
        names = {path: part["file"] for path, part in parts.items()}
        for path, name in {**names, staging / _MANIFEST: _MANIFEST}.items():
            _flush(path)
            path.replace(folder / name)
            _flush(folder)
        tokenizer.finish(staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    old_parts = [old["weights"], *(x["source"] for x in _entries_of(old).values())] if old else []
    old_parts += (old.get("sharding") or {}).get("weights", ())
    known = {part["file"] for part in old_parts}
    for path in folder.iterdir():
        is_old = _PART.fullmatch(path.name) and path.name not in names.values() and path.is_file()
        # One that a killed save left is in no manifest, but is named after its content.
        if is_old and (path.name in known or path.stem.endswith(_digest_of_file(path)[:12])):
            path.unlink(missing_ok=True)


def _last_manifest(folder: Path) -> dict[str, Any]:
    """Return the folder's manifest, or {} if it is unreadable, so that no file counts as ours."""
    try:
        return _read_manifest(folder)
    except AscirError:
        return {}


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _describe(path: Path) -> dict[str, str]:
    digest = _digest_of_file(path)
    return {"file": f"{path.name.partition('.')[0]}_{digest[:12]}{path.suffix}", "sha256": digest}


def _digest_of_file(path: Path) -> str:
    if path.suffix == ".py":  # A checkout on Windows changes the line ends.
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _digest_of_json(data: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / _MANIFEST).is_file():
        raise AscirError(f"it has no {_MANIFEST}, so it is not an ascir artifact")
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise AscirError(f"{_MANIFEST} is damaged: {first_line(error)}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise AscirError(f"its {_MANIFEST} is not that of an ascir artifact")
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise AscirError(
            f"it has format version {version}, which is newer than this ascir's "
            f"{FORMAT_VERSION}; upgrade ascir"
        )
    if manifest.pop("sha256", None) != _digest_of_json(manifest):
        raise AscirError(f"{_MANIFEST} is damaged or was edited: it fails its checksum")
    return manifest


def _checked(folder: Path, part: Mapping[str, str]) -> Path:
    path = folder / part["file"]
    if not path.is_file():
        raise AscirError(f"{path.name} is missing")
    if _digest_of_file(path) != part["sha256"]:
        raise AscirError(f"{path.name} is damaged or was edited: it fails its checksum")
    return path
