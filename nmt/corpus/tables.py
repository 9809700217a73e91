"""Rows of cells, whichever kind of file they came from, and making them from records or from delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.schema import Reading
from nmt.corpus.files import MAX_LINE_CHARACTERS, too_long
from nmt.messages import InputError
from nmt.text import evenly
from nmt.text.languages import base_language, script_of, standard

MAX_COLUMNS = 1000
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

_SAMPLE_LINES = 2000
_CSV_DELIMITERS = (";", "|", ",")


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
    columns_are_known: bool = False  # whether the format itself says which are the source and the target


def table_of_records(path: Path, records: Iterable[tuple[int, Any]]) -> Table:
    """Makes a table of records.

    Each is a dictionary, which may be nested, or the reason why its line cannot be used.
    """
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
            if len(text) > MAX_LINE_CHARACTERS:
                raise too_long(path, line)
            if not text.isprintable() and _NOT_TEXT.search(text):
                text, faults[line] = "", "it holds a NUL or half of a surrogate pair, which are not text"
            if len(column) != len(lines):  # earlier records lacked this key
                if len(columns) > MAX_COLUMNS:
                    raise InputError(f"{path} has over {MAX_COLUMNS} different keys: give each pair a record")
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


def table_of_pairs(rows: list[Row], source: str | None, target: str | None) -> Table:
    """Makes a table of rows that are known to be a source and its target, in these languages."""
    keys = [source, target] if source and target and source != target else ["source", "target"]
    return Table(lambda: iter(rows), len(rows), keys, columns_are_known=True)


def column_letter(index: int) -> str:
    """Returns a column's letter in a spreadsheet or, past Z, its number."""
    return chr(ord("A") + index) if index < 26 else str(index)


def cell_text(value: Any) -> str:
    """Returns a cell as text. A number reads as it was typed: 3, not 3.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if value != value else f"{value:.15g}"  # NaN is pandas' empty cell
    if isinstance(value, bytes) and b"\0" not in value:  # some writers of Parquet do not mark their text as such
        with suppress(UnicodeDecodeError):
            return value.decode()
    return "" if value is None or isinstance(value, list | bytes) else str(value)


def read_delimited(path: Path, lines: list[str], config: Reading) -> Table:
    delimiter = "\t" if config.delimiter == "tab" else config.delimiter or _find_delimiter(path, lines, config)
    quoted = delimiter != "|||" and config.quoted
    if quoted is None:
        quoted = delimiter in (",", ";") or _is_quoted(lines, delimiter)

    def rows() -> Iterator[Row]:
        plain = (Row(number, line.split(delimiter)) for number, line in enumerate(lines, start=1))
        every = _csv_rows(lines, delimiter) if quoted else plain
        return (row for row in every if row.fault or any(map(str.strip, row.cells)))

    return Table(rows, len(lines), delimiter=delimiter)


def holds_pairs(name: str, lines: list[str]) -> bool:
    """Whether nearly every line has several cells."""
    sample = [line.strip() for line in lines[:_SAMPLE_LINES] if line.strip()]
    if any(sum(mark in line for line in sample) > 0.9 * len(sample) for mark in ("\t", "|||")):
        return True
    return bool(sample) and ".csv" in name.lower() and any(_csv_fit(sample, mark) > 0.85 for mark in _CSV_DELIMITERS)


def _find_delimiter(path: Path, lines: list[str], config: Reading) -> str:
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty")
    sample = evenly(filled, _SAMPLE_LINES)
    shares = {mark: sum(mark in line.strip(" \r") for line in sample) / len(sample) for mark in ("\t", "|||")}
    plain = max(shares, key=shares.__getitem__)
    if shares[plain] >= 0.5:
        return plain
    fits = {mark: _csv_fit(filled[:_SAMPLE_LINES], mark) for mark in _CSV_DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    if fits[best] >= (0.3 if ".csv" in path.name.lower() else 0.7):
        return best
    if shares[plain]:
        return plain
    raise InputError(
        f"{path} has no tab, ||| or CSV delimiter between its sentences",
        key=config.key("delimiter"),
        remedy=f"set {config.key('delimiter')}, or give two aligned files as [source_file,target_file]",
    )


def _csv_fit(lines: list[str], delimiter: str) -> float:
    """Returns the share of rows with the commonest number of cells, less a little if the mark looks like prose."""
    rows = list(_csv_rows(lines, delimiter))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    spaced = sum(line.count(f"{delimiter} ") == line.count(delimiter) > 0 for line in lines) / len(lines)
    return max(widths.values(), default=0) / len(rows) - 0.2 * spaced


def _is_quoted(lines: list[str], delimiter: str) -> bool:
    """Whether a spreadsheet or pandas wrote the quotes. In most tab-separated corpora they are text."""
    if not any('"' in line for line in lines):
        return False
    mark = re.escape(delimiter)
    cell = re.compile(rf'(?:"((?:[^"]|"")*+)"|([^"{mark}\n]*+))\r?(?:{mark}|\n|\Z)')
    text, position = "\n".join(lines), 0
    quoted = with_comma = bare = bare_with_comma = 0
    escapes = False
    while position < len(text):
        if not (match := cell.match(text, position)):
            return False  # no CSV writer leaves a quote here
        position = match.end()
        if match[1] is not None:
            quoted += 1
            with_comma += "," in match[1] or ";" in match[1]
            # A line break proves it only in a cell that does not look like two rows with a lone quote each.
            escapes |= '""' in match[1] or (delimiter in match[1]) != ("\n" in match[1])
        elif any(map(str.isalpha, match[2])):
            bare += 1
            bare_with_comma += "," in match[2]
    # Some writers quote all text, and Excel quotes every cell that has a comma.
    return escapes or not bare or (with_comma == quoted and not bare_with_comma)


def _csv_rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    position = 0
    while position < len(lines):
        start = position
        rest = (lines[index].replace("\r", " ").rstrip(" ") + "\n" for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                if start + reader.line_num - position > 2 and _swallows_rows(cells, delimiter):
                    raise csv.Error("rows between two stray quotes, not a cell of several lines")
                yield Row(position + 1, cells)
                position = start + reader.line_num
        except csv.Error:  # carry on from the next line, so that one open quote swallows nothing
            position += 1
            yield Row(position, [], "its quotes are not valid CSV (data.quoted=false reads them as text)")


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether one cell alone spans lines, and those look like rows. In prose, a space follows a comma."""
    spanning = [cell for cell in cells if "\n" in cell]
    if len(spanning) != 1:
        return False
    lopsided = len(spanning[0]) > 0.8 * sum(map(len, cells))
    mark = re.compile(re.escape(delimiter) + (r" ?\S" if lopsided else r"\S"))
    lines = spanning[0].split("\n")[:-1]  # the closing quote stands before the last line's delimiter
    return sum(bool(mark.search(line)) for line in lines) > 0.8 * len(lines)
