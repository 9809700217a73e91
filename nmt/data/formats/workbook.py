"""Workbooks: .xlsx and .ods."""

import io
import re
import zipfile
import zlib
from typing import Any

from nmt.config import limits
from nmt.data.files import File, check_size, too_long
from nmt.data.formats.table import Row, Table, cell_text
from nmt.errors import InputError, extra

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_BYTES_PER_CELL = 32  # calamine holds every cell of a sheet's rectangle, filled or not


def read_workbook(file: File, sheet_name: str | None) -> Table:
    with extra("workbooks", f"Reading {file.path}"):
        import python_calamine as calamine

    try:
        _check_unpacked_size(file)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.data))
        shown = [one.name for one in book.sheets_metadata if one.visible == calamine.SheetVisibleEnum.Visible]
        names = [sheet_name] if sheet_name and sheet_name in book.sheet_names else shown
        filled = {name: rows for name in names if (rows := _rows(file, book.get_sheet_by_name(name)))}
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read {file.path} as a workbook: {error}") from error
    if len(filled) > 1 or (sheet_name and sheet_name not in book.sheet_names):
        raise InputError(f"{file.path} has the filled sheets {', '.join(filled)}: name one, as {file.path.name}/SHEET")
    rows = next(iter(filled.values()), [])
    return Table(lambda: iter(rows), len(rows))


def _rows(file: File, sheet: Any) -> list[Row]:
    rows, size = [], 0
    for number, values in enumerate(sheet.to_python(skip_empty_area=False), start=1):
        cells = list(map(cell_text, values))
        size += sum(map(len, cells))
        check_size(file.path, size)  # a sentence that repeats is stored once
        if max(map(len, cells), default=0) > limits.MAX_LINE_CHARACTERS:
            raise too_long(file.path, number)
        rows += [Row(number, cells)] * any(map(str.strip, cells))
    return rows


def _check_unpacked_size(file: File) -> None:
    with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
        check_size(file.path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            height = width = 0
            for letters, number in _FILLED_CELL.findall(archive.read(member)):  # which also holds it to that size
                column = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
                height, width = max(height, int(number)), max(width, column)
            check_size(file.path, height * width * _BYTES_PER_CELL)
