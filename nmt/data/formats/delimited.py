"""Tab-separated text, CSV and their kin."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nmt.config.schema import DataConfig
from nmt.data.formats.table import Row, Table
from nmt.errors import InputError
from nmt.text.samples import evenly

_SAMPLE_LINES = 2000
_CSV_DELIMITERS = (";", "|", ",")


def read_delimited(path: Path, lines: list[str], config: DataConfig) -> Table:
    delimiter = "\t" if config.delimiter == "tab" else config.delimiter or _find_delimiter(path, lines)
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


def _find_delimiter(path: Path, lines: list[str]) -> str:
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
        f"{path} has no tab, ||| or CSV delimiter between its sentences: set data.delimiter, "
        "or give two aligned files as data.train=[source_file,target_file]"
    )


def _csv_fit(lines: list[str], delimiter: str) -> float:
    """The share of rows with the commonest number of cells, less a little where the mark looks like punctuation."""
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
        if not (found := cell.match(text, position)):
            return False  # no CSV writer leaves a quote here
        position = found.end()
        if found[1] is not None:
            quoted += 1
            with_comma += "," in found[1] or ";" in found[1]
            # A line break proves it only in a cell that does not look like two rows with a lone quote each.
            escapes |= '""' in found[1] or (delimiter in found[1]) != ("\n" in found[1])
        elif any(map(str.isalpha, found[2])):
            bare += 1
            bare_with_comma += "," in found[2]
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
