"""Rows of cells, whichever kind of file they came from."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config import limits
from nmt.data.files import too_long
from nmt.errors import InputError
from nmt.text.languages import base_language, script_of, standard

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
    listed: set[str] = set()  # the languages of records that list their own

    def add(record: dict[Any, Any], prefix: str) -> None:
        translations = record.get("translation")
        if isinstance(translations, list) and isinstance(languages := record.get("language"), list):
            listed.update(map(str, languages))
            if len(languages) != len(translations):
                faults[line] = "its lists of languages and translations differ in length"
            record = {}
            for language, translation in zip(languages, translations, strict=False):
                record.setdefault(str(language), translation)
        for key, value in record.items():
            if isinstance(translations, dict) and key != "translation" and key in translations:
                key = f"record's {key}"  # its `id`, beside the Indonesian sentence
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

    return Table(rows, len(lines), list(columns), sparse=len(listed) > 2)


def table_of_units(
    path: Path, units: list[tuple[int, dict[str, str] | str]], source: str, wanted: Iterable[str | None]
) -> Table:
    """Each unit has its sentences by language. Gives a column for each language, with the file's `source` first.

    en-GB here and en-US there are one column, unless some unit has both or one of them is `wanted` by name. Two
    scripts never are.
    """

    def written_form(tag: str) -> tuple[str, str | None]:
        return base_language(tag), script_of(tag)

    mixes = dict.fromkeys(tuple(unit) for _, unit in units if isinstance(unit, dict))
    tags = dict.fromkeys(tag for mix in mixes for tag in mix)
    apart = {form for mix in mixes for form, count in Counter(map(written_form, mix)).items() if count > 1}
    apart |= {written_form(tag) for tag in tags if "-" in tag and tag in map(standard, filter(None, wanted))}
    variants = Counter(map(written_form, tags))
    names = {}
    for tag in tags:
        base, script = form = written_form(tag)
        merged = base if script == script_of(base) else f"{base}-{script}"
        names[tag] = merged if variants[form] > 1 and form not in apart else tag
    order = sorted(
        names.values(), key=lambda name: (name != standard(source), base_language(name) != base_language(source))
    )
    blank = dict.fromkeys(order, "")
    records = (
        (line, blank | {names[tag]: text for tag, text in unit.items()} if isinstance(unit, dict) else unit)
        for line, unit in units
    )
    return replace(table_of_records(path, records), sparse=len(blank) > 2)


def cell_text(value: Any) -> str:
    """A number that stands for a sentence reads as it was typed: 3, not 3.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if value != value else f"{value:.15g}"  # NaN is pandas' empty cell
    if isinstance(value, bytes) and b"\0" not in value:  # some writers of Parquet do not mark their text as such
        with suppress(UnicodeDecodeError):
            return value.decode()
    return "" if value is None or isinstance(value, list | bytes) else str(value)
