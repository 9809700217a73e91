"""Rows of cells, whichever kind of file they came from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config import limits
from nmt.data.files import too_long
from nmt.errors import InputError

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Row(NamedTuple):
    line: int  # or the number of a sheet's row, or of a record
    cells: list[str]
    fault: str = ""


@dataclass(frozen=True)
class Table:
    rows: Callable[[], Iterator[Row]]  # every row that holds anything
    size: int  # about how many
    keys: list[str] | None = None  # the columns' names, where the format keeps them apart from the rows
    delimiter: str | None = None  # where it is text
    sparse: bool = False  # whether a row may well lack some of the languages


def table_of_records(path: Path, records: Iterable[tuple[int, Any]]) -> Table:
    """Each record is a dictionary, which may be nested, or else the reason why its line cannot be used."""
    columns: dict[str, list[str]] = {}
    lines: list[int] = []
    faults: dict[int, str] = {}

    def add(record: dict[Any, Any], prefix: str) -> None:
        for key, value in record.items():
            if isinstance(value, dict):
                add(value, prefix if key == "translation" else f"{prefix}{key}.")
                continue
            text, column = cell_text(value), columns.setdefault(f"{prefix}{key}", [])
            if len(text) > limits.MAX_LINE_CHARACTERS:
                raise too_long(path, line)
            if not text.isprintable() and _NOT_TEXT.search(text):
                text, faults[line] = "", "it holds a NUL or half of a surrogate pair, which are not text"
            if len(column) != len(lines):  # earlier records lacked this key
                if len(columns) > limits.MAX_COLUMNS:
                    raise InputError(f"{path} has over {limits.MAX_COLUMNS} different keys: give each pair a record")
                column[len(lines) :] = [""] * (len(lines) - len(column))
            column.append(text)

    for line, record in records:
        if isinstance(record, dict):
            add(record, "")
        else:
            faults[line] = record
        lines.append(line)
    for column in columns.values():
        column += [""] * (len(lines) - len(column))

    def rows() -> Iterator[Row]:
        for line, *cells in zip(lines, *columns.values(), strict=True):
            if line in faults or any(cells):
                yield Row(line, cells, faults.get(line, ""))

    return Table(rows, len(lines), list(columns))


def cell_text(value: Any) -> str:
    """A number that stands for a sentence reads as it was typed: 3, not 3.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if value != value else f"{value:.15g}"  # NaN is pandas' empty cell
    return "" if value is None or isinstance(value, list | bytes) else str(value)
