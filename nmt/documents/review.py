"""Writing the sheet in which a reviewer corrects a document's sentences. corpus/review.py reads it back."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt.config.schema import Reading
from nmt.corpus.formats import open_table
from nmt.corpus.review import HEADER, check_of, read_sheet
from nmt.documents.memory import Memory
from nmt.messages import InputError, extra
from nmt.text.languages import writing_direction
from nmt.text.tokenizers import Direction

_WIDTHS = (13, 46, 46, 46, 9, 24, 40, 10)  # in characters, for each of `HEADER`
_LINE_HEIGHT, _GREATEST_HEIGHT = 15, 409  # in points
_MOST_ROWS = 2**20 - 1  # that a spreadsheet has below a header


class Draft(NamedTuple):
    """One sentence to review."""

    place: str
    source: str
    translation: str
    doubt: str = ""
    correction: str = ""  # which the user has made on the page


def review_sheet(drafts: Sequence[Draft], memory: Memory, direction: Direction) -> bytes:
    """Returns a workbook with a row for each draft. Every cell is text, so that none is taken for a formula."""
    with extra("workbooks", "A review sheet"):
        from xlsxwriter import Workbook

    if len(drafts) > _MOST_ROWS:
        raise InputError(f"A review sheet holds at most {_MOST_ROWS:,} sentences: split the document")
    book = Workbook(file := io.BytesIO(), {"in_memory": True})
    sheet, text = book.add_worksheet("Review"), {"text_wrap": True, "valign": "top", "num_format": "@"}
    text |= {"border": 1, "border_color": "#D0D0D0"}
    sides = [draft.source for draft in drafts], [draft.translation for draft in drafts]
    source, target = (
        {"reading_order": 2, "align": "right"} if writing_direction(side, code) == "rtl" else {}
        for side, code in zip(sides, direction.codes, strict=True)
    )
    looks: list[dict[str, Any]] = [{}, source, target, target, {"align": "center"}, {}, {}, {}]
    usual = [book.add_format(text | look) for look in looks]
    doubtful = [book.add_format(text | look | {"bg_color": "#FFF0D0"}) for look in looks]
    doubtful[3:5] = usual[3:5]  # the two columns to write in stay white
    for column, width in enumerate(_WIDTHS):
        sheet.set_column(column, column, width, usual[column], {"hidden": HEADER[column] == "Check"})

    languages = dict(zip(("Source", "Draft"), direction.codes, strict=True))
    header = [f"{name} ({languages[name]})" if languages.get(name) else name for name in HEADER]
    sheet.write_row(0, 0, header, book.add_format({"bold": True, "bg_color": "#E4E8EE", "bottom": 1}))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(drafts), len(HEADER) - 1)
    hint = "Put yes if the draft is right as it is. Otherwise write the whole sentence under Correction."
    choices = {"validate": "list", "source": ["yes", "no"], "input_message": hint, "show_error": False}
    sheet.data_validation(1, HEADER.index("Accept"), max(len(drafts), 1), HEADER.index("Accept"), choices)

    for row, (draft, match) in enumerate(zip(drafts, memory.nearest(sides[0]), strict=True), start=1):
        near = f"{match.translation} ({match.similarity:.0f}% like: {match.source})" if match else ""
        cells = *draft[:3], draft.correction, "", draft.doubt, near, check_of(draft.translation)
        formats = doubtful if draft.doubt else usual
        for column, cell in enumerate(cells):
            if cell:
                sheet.write_string(row, column, cell, formats[column])
        if (lines := max(map(_lines_needed, cells[:-1], _WIDTHS))) > 1:  # LibreOffice would not fit the row by itself
            sheet.set_row(row, min(lines * _LINE_HEIGHT, _GREATEST_HEIGHT))
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)
    book.close()
    return file.getvalue()


def _lines_needed(text: str, width: int) -> int:
    """Estimates the lines of a wrapped cell, generously. A character of three bytes, as in Chinese, counts as two."""
    return math.ceil(1.2 * (len(text) + len(text.encode())) / 2 / width)


def check_sheet(path: Path, memory: Sequence[tuple[str, str]], has_output: bool) -> None:
    """Checks the name for a sheet. One that exists is never replaced, and the memory must have its corrections."""
    if path.suffix.lower() != ".xlsx":
        raise InputError(f"A review sheet is a workbook, so its name must end in .xlsx, unlike {path}")
    with extra("workbooks", "A review sheet"):
        import xlsxwriter  # noqa: F401  so that its absence shows before the translating

    if not path.exists():
        return
    if not (sheet := read_sheet(open_table(path, Reading()))):
        raise InputError(f"{path} exists, and is not a review sheet: name another file")
    if not {(row.source, row.translation) for row in sheet.rows if row.translation and row.source} <= {*memory}:
        remedy = f"add --memory {path} to use it, or name another file for a new sheet"
        raise InputError(f"{path} holds a reviewer's work", remedy=remedy)
    if not has_output:
        remedy = "add --output to write the document, or name another file for a new sheet"
        raise InputError(f"{path} exists already, and a sheet is never replaced", remedy=remedy)
