"""Reading a review sheet back. Only what a person has corrected or accepted counts; documents/review.py writes it."""

import logging
import re
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nmt.corpus.tables import Row, Table, table_of_pairs
from nmt.messages import counted
from nmt.text.normalize import clean

log = logging.getLogger(__name__)

HEADER = ("Place", "Source", "Draft", "Correction", "Accept", "Doubt", "Near match", "Check")

_NAMED = re.compile(r"(.*?)(?: \(([\w-]+)\))?")  # a header, and the language in it
_YES = {"yes", "y", "x", "ok", "1", "true", "✓", "✔", "sì", "sí", "si", "oui", "ja", "sim"}
_NO = {"", "no", "n", "0", "false"}


class Reviewed(NamedTuple):
    """One row of a review sheet."""

    line: int
    source: str
    translation: str  # a person's, or nothing
    trouble: str = ""  # why it cannot be told whether there is one


class Sheet(NamedTuple):
    languages: tuple[str | None, str | None]
    rows: list[Reviewed]
    further_columns: set[str]  # their headers


def check_of(draft: str) -> str:
    """Returns a short code of a draft's letters and digits, by which an edit to it shows."""
    return f"h{zlib.crc32(''.join(filter(str.isalnum, clean(draft))).encode()):08x}"


def read_sheet(table: Table) -> Sheet | None:
    """Returns the table's rows if it is a review sheet, in whatever order its rows and columns now stand."""
    for place, header in enumerate(islice(table.rows(), 5)):
        named = [_NAMED.fullmatch(clean(cell)).groups() for cell in header.cells]  # type: ignore[union-attr]
        columns = {name.capitalize(): (index, language) for index, (name, language) in enumerate(named) if name}
        if {"Source", "Draft"} < columns.keys() & {*HEADER}:  # a reviewer may have deleted the other columns
            rows = (_reviewed(row, columns) for row in islice(table.rows(), place + 1, None))
            return Sheet((columns["Source"][1], columns["Draft"][1]), list(rows), columns.keys() - {*HEADER})
    return None


def reviewed_pairs(path: Path, table: Table, columns: Sequence[int | str] | None) -> Table | None:
    """Returns the corrected and accepted pairs, if the table is a review sheet and no other `columns` are named."""
    if not (sheet := read_sheet(table)) or sheet.further_columns & {str(name).capitalize() for name in columns or ()}:
        return None
    troubled = [row for row in sheet.rows if row.trouble]
    for row in troubled[:10]:
        log.warning(f"Warning: row {row.line} of {path} is left out, as {row.trouble}")
    rows = [Row(row.line, [row.source, row.translation]) for row in sheet.rows if row.translation]
    unclear = f", and {len(troubled):,} unclear" if troubled else ""
    log.info(f"{path}: of {counted(len(sheet.rows), 'row')}, {len(rows):,} are corrected or accepted{unclear}")
    return table_of_pairs(rows, *sheet.languages)


def _reviewed(row: Row, columns: dict[str, tuple[int, str | None]]) -> Reviewed:
    cells = {name: clean(row.cells[index]) for name, (index, _) in columns.items() if index < len(row.cells)}
    source, draft, correction, accept = (cells.get(name, "") for name in ("Source", "Draft", "Correction", "Accept"))
    if row.fault:
        return Reviewed(row.line, source, "", row.fault)
    if correction.lower() in _YES and len(source.split()) > 2:
        return Reviewed(
            row.line, source, "", f"its Correction is {correction!r}; to accept a draft, put yes under Accept"
        )
    if correction or accept.lower() in _YES:
        return Reviewed(row.line, source, correction or draft)
    if accept.lower() not in _NO:
        return Reviewed(row.line, source, "", f"its Accept is {accept!r:.30}, which is neither yes nor no")
    if cells.get("Check") not in (None, "", check_of(draft)):
        return Reviewed(row.line, source, "", "its Draft has been edited; put yes under Accept if that is right")
    return Reviewed(row.line, source, "")
