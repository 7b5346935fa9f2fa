"""Reads the Ascend profiler's `kernel_details.csv`, as written or as a spreadsheet saved it."""

import collections
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascir.errors import AscirError
from ascir.utils.encoding import decode

Profile = dict[str, collections.Counter[str]]
"""For each step on each device, the launches by type."""

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_MOST_DIGITS = 40
_COLUMNS = {
    "name": "name",
    "opname": "name",
    "type": "type",
    "optype": "type",
    "stepid": "step",
    "deviceid": "device",
}
_ABSENT = ("", "n/a", "#n/a", "na", "nan", "none", "null", "-")


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise AscirError(f"{path}: {error.strerror}") from None
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise AscirError(f"{path}: a workbook or an archive; save it as CSV")
    # All that is read is ASCII, so a local code page in other cells does no harm.
    return decode(content, errors="replace").replace("\0", "")


def _column(cell: str) -> str | None:
    return _COLUMNS.get(re.sub(r"[^a-z0-9]", "", cell.lower()))


def _is_header(cells: Sequence[str]) -> bool:
    return {"name", "type"} <= set(map(_column, cells))


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and those of its known cells that hold something."""
    lines = list(io.StringIO(_text(path), newline=None))
    headers = (
        (index, delimiter)
        for index, line in enumerate(lines[:_MOST_TITLE_LINES])
        for delimiter in _DELIMITERS
        if _is_header(line.split(delimiter))
    )
    if (found := next(headers, None)) is None:
        raise AscirError(f"{path}: no header with Name and Type; give a kernel_details.csv")
    start, delimiter = found
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        columns = list(map(_column, header))
        for row in reader:
            place, cells = f"{path}:{start + reader.line_num}", [cell.strip() for cell in row]
            if cells == header or sum(map(bool, cells)) < 2:  # Joined files, blank rows and notes.
                continue
            is_short = any(columns[len(cells) :])
            if is_short or any(cells[len(columns) :]):
                raise AscirError(f"{place}: {len(cells)} cells, but the header has {len(columns)}")
            if any(cell.count("\n") and cell.count(delimiter) >= len(columns) for cell in cells):
                raise AscirError(f"{place}: an unclosed quote runs on to this line")
            known = zip(columns, cells, strict=False)
            yield place, {key: cell for key, cell in known if key and cell.lower() not in _ABSENT}
    except csv.Error as error:
        raise AscirError(f"{path}:{start + reader.line_num}: {error}") from None


def _number(place: str, column: str, cell: str) -> str:
    # A spreadsheet may have given it decimals, or a separator of thousands.
    digits = re.sub(r"[.,]0{1,2}$", "", cell).strip("=\"'")
    if len(digits) > _MOST_DIGITS or not re.fullmatch(r"\d+([.,'\s]\d{3})*", digits):
        raise AscirError(f"{place}: the {column} is {cell[:_MOST_DIGITS]!r}, not a whole number")
    return f"{column} {int(''.join(filter(str.isdecimal, digits)))}"


def _type_in(name: str) -> str:
    """For a row that has no type: `aclnnCat_ConcatD_ConcatD` ends with it."""
    return name.rpartition("_")[2].removeprefix("aclnn") if name.startswith("aclnn") else name


def read_profile(path: str | os.PathLike[str]) -> Profile:
    stepped: Profile = collections.defaultdict(collections.Counter)
    loose: Profile = collections.defaultdict(collections.Counter)
    for place, row in _rows(Path(path)):
        if kind := row.get("type") or _type_in(row.get("name", "")):
            parts = (_number(place, key, row[key]) for key in ("device", "step") if key in row)
            (stepped if "step" in row else loose)[", ".join(parts) or "the profile"][kind] += 1
    if not (stepped or loose):
        raise AscirError(f"{path}: the profile lists no kernel")
    # What ran between the steps is no part of a call.
    return dict(stepped or loose)
