"""Turns what a user hands us into an ExportedProgram, or says why it is none."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from ascir.errors import AscirError, first_line, unregistered
from ascir.frontend.library_types import register_library_types
from ascir.frontend.wrapped_weights import unwrap_weights
from ascir.hosts import release_of
from ascir.text.limits import check_text
from ascir.torch_internals.tracing import DESERIALIZER_LOGGER

ProgramSource = ExportedProgram | str | os.PathLike[str]
WITHOUT_MODEL = "ascir_without_model"
"""The key in the graph module's `meta` which says that no module holds the program's weights."""
_GRAPH = re.compile(r"models/[^/]+\.json$|^serialized_exported_program\.json$")
_TABLE = re.compile(r"/model_(weights|constants)_config\.json$")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""Reading a damaged graph raises these. torch reads it too, and its error is the one reported."""
_HOW_TO_EXPORT = "export the model first: torch.export.export(model, example_inputs)"


def load_program(source: object) -> ExportedProgram:
    if isinstance(source, ExportedProgram):
        return unwrap_weights(source)
    if isinstance(source, str | os.PathLike):
        return unwrap_weights(_read(Path(source)))
    kind = "a state_dict or other mapping" if isinstance(source, Mapping) else type(source).__name__
    raise AscirError(f"expected an ExportedProgram or a .pt2 path, got {kind}; {_HOW_TO_EXPORT}")


def _read(path: Path) -> ExportedProgram:
    if (path / "manifest.json").is_file():
        raise AscirError(f"{path}: an artifact holds no graph; give the .pt2 that it came from")
    try:
        with zipfile.ZipFile(path) as archive:
            # A .pt2 holds other archives, and zipfile finds one of those if the end is missing.
            if min((entry.header_offset for entry in archive.infolist()), default=0):
                raise zipfile.BadZipFile("its directory is missing")
            names, damaged = archive.namelist(), archive.testzip()
            empty = {entry.filename for entry in archive.infolist() if not entry.file_size}
            wanted = (x for x in names if not damaged and (_GRAPH.search(x) or _TABLE.search(x)))
            files = {name: archive.read(name) for name in wanted}
    except OSError as error:
        raise AscirError(f"{path}: {error.strerror or first_line(error)}") from None
    except Exception as error:  # zipfile lets its decompressors' errors through.
        cause = _other_format(path) or f"not a .pt2 archive, or cut short ({first_line(error)})"
        raise AscirError(f"{path}: {cause}") from None
    if damaged:
        raise AscirError(f"{path}: the archive is damaged: {damaged} fails its checksum")
    if not any(map(_GRAPH.search, names)):
        raise AscirError(f"{path}: holds no exported program (torch.save?); {_HOW_TO_EXPORT}")
    try:
        register_library_types(_containers(files))
    except AscirError as error:
        raise AscirError(f"{path}: {error}") from error

    # torch logs the real cause with a traceback, then raises an error that only points to the log.
    causes: list[BaseException] = []

    def intercept(record: logging.LogRecord) -> bool:
        logged = (*(record.exc_info or ()), *(record.args or ()))  # It varies with the release.
        found = [item for item in logged if isinstance(item, BaseException)]
        causes.extend(found)
        return not found

    def is_worth_logging(record: logging.LogRecord) -> bool:
        """Drop the note that an input such as a cache needed pickle, which torch misformats."""
        return not str(record.msg).startswith("Fallback to weights_only=False succeeded")

    logger, reader = map(logging.getLogger, ("torch.export", DESERIALIZER_LOGGER))
    logger.addFilter(intercept)
    reader.addFilter(is_worth_logging)
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        cause = _explain(causes[0] if causes else error, _newer_writer(files))
        raise AscirError(f"{path}: {cause}") from error
    finally:
        logger.removeFilter(intercept)
        reader.removeFilter(is_worth_logging)
    _mark_absent(program, files, empty)
    program.graph_module.meta[WITHOUT_MODEL] = True
    return program


def _containers(files: Mapping[str, bytes]) -> Iterator[tuple[str, Any]]:
    """Yield the type's name and the context of each container among the inputs and outputs."""

    def walk(node: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(node["type"], str):
            yield node["type"], node["context"]
        for child in node["children_spec"]:
            yield from walk(child)

    with contextlib.suppress(*_UNREADABLE):
        for name in filter(_GRAPH.search, files):
            for call in json.loads(files[name])["graph_module"]["module_call_graph"]:
                for key in ("in_spec", "out_spec") if call.get("signature") else ():
                    yield from walk(json.loads(call["signature"][key])[1])


def _mark_absent(program: ExportedProgram, files: Mapping[str, bytes], empty: set[str]) -> None:
    """Move to the meta device what was saved without data, which torch reads as zeros."""
    for path in filter(_TABLE.search, files if empty else ()):
        for name, row in json.loads(files[path])["config"].items():
            if f"{path.rpartition('/')[0]}/{row['path_name']}" not in empty:
                continue
            table: Any = program.state_dict if name in program.state_dict else program.constants
            if (zeros := table[name]).numel() and not zeros.is_meta:
                table[name] = zeros.detach().to("meta")
                if isinstance(zeros, torch.nn.Parameter):
                    table[name] = torch.nn.Parameter(table[name], zeros.requires_grad)


def _other_format(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself; run git lfs pull"
    if b"func.func" in start and not start.startswith(b"PK"):
        check_text(str(path), 0, start.decode(errors="replace"))
        return "IR text holds no weights; give it to ascir-opt, or give the .pt2 that it came from"
    return None


def _newer_writer(files: Mapping[str, bytes]) -> str | None:
    """Return the release of torch that saved the archive, if that is later than this one."""
    with contextlib.suppress(*_UNREADABLE):
        models = [data for name, data in files.items() if name.endswith("models/model.json")]
        version: str = json.loads(models[0])["torch_version"]
        if release_of(version) > release_of(torch.__version__):
            return version[:40]
    return None


def _explain(error: BaseException, newer: str | None) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    if missing := re.search(r"failed to resolve (?:torch\.ops\.)?([\w.]+)", str(error)):
        if not (newer and missing[1].startswith("aten.")):
            return unregistered(missing[1])
        cause = f"it has no operator {missing[1]}"
    elif isinstance(error, KeyError):
        cause = f"{first_line(error)} is missing or unknown"
    else:
        cause = first_line(error)
    failure = f"torch {torch.__version__} cannot load it: {cause}"
    return f"saved by torch {newer}, so upgrade or export it again; {failure}" if newer else failure
