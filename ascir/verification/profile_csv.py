"""Reads the Ascend profiler's `kernel_details.csv`."""

import collections
import csv
import os
from collections.abc import Iterator

from ascir.errors import AscirError, os_errors

Profile = dict[str, collections.Counter[str]]
"""The number of launches of each type, for each step on each device."""

_COLUMNS = {
    "name": "name",
    "op name": "name",
    "type": "type",
    "op type": "type",
    "step id": "step",
    "device_id": "device",
}
_ABSENT = ("", "N/A")


def _rows(path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location of each row, and those of its known cells that hold a value."""
    with os_errors("read the profile"), open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file, strict=True)
        try:
            columns = [_COLUMNS.get(cell.strip().lower()) for cell in next(reader, ())]
            if not {"name", "type"}.issubset(columns):
                raise AscirError(
                    f"{path}: no header with Name and Type; give kernel_details.csv as the "
                    "profiler wrote it"
                )
            for row in filter(any, reader):
                place, cells = f"{path}:{reader.line_num}", [cell.strip() for cell in row]
                if any(columns[len(cells) :]) or any(cells[len(columns) :]):
                    counts = f"{len(cells)} cells, but the header has {len(columns)}"
                    raise AscirError(f"{place}: {counts}")
                known = zip(columns, cells, strict=False)
                yield place, {key: cell for key, cell in known if key and cell not in _ABSENT}
        except (csv.Error, UnicodeDecodeError) as error:
            raise AscirError(f"{path}: not CSV in UTF-8, as the profiler writes: {error}") from None


def _label(place: str, column: str, cell: str) -> str:
    if not cell.isdecimal():
        raise AscirError(f"{place}: the {column} is {cell[:40]!r}, not a whole number")
    return f"{column} {cell}"


def _type_in(name: str) -> str:
    """Return the type that ends a launch's name, as in `aclnnCat_ConcatD_ConcatD`."""
    return name.rpartition("_")[2].removeprefix("aclnn") if name.startswith("aclnn") else name


def read_profile(path: str | os.PathLike[str]) -> Profile:
    stepped: Profile = collections.defaultdict(collections.Counter)
    loose: Profile = collections.defaultdict(collections.Counter)
    for place, row in _rows(path):
        if kind := row.get("type") or _type_in(row.get("name", "")):
            parts = (_label(place, key, row[key]) for key in ("device", "step") if key in row)
            (stepped if "step" in row else loose)[", ".join(parts) or "the profile"][kind] += 1
    if not (stepped or loose):
        raise AscirError(f"{path}: the profile lists no kernel")
    # What ran between the steps is no part of a call.
    return dict(stepped or loose)
