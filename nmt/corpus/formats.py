"""One small reader for each kind of file. All give a `Table`, in which the same code finds the pairs."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from nmt.config.schema import Reading
from nmt.corpus import xliff
from nmt.corpus.files import MAX_LINE_CHARACTERS, File, check_size, decode, read_file, split_lines, too_long
from nmt.corpus.headers import meaning
from nmt.corpus.tables import Row, Table, cell_text, read_delimited, table_of_pairs, table_of_records, table_of_units
from nmt.messages import InputError, extra, one_line
from nmt.text.languages import standard

_WORKBOOKS = (".xlsx", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
STRUCTURED = (*_WORKBOOKS, *_JSON, ".parquet", ".tmx", *xliff.XLIFF_SUFFIXES)
_UNREADABLE = (".xls", ".docx", ".pdf", ".7z", ".rar", ".zst")

_TOP = 1_000_000  # characters
_NO_RECORD = "it is not a record like the others"
_HAS_ENTITY = "it uses an XML entity, and those are never expanded"
_LINE = re.compile(r"[^\r\n]*(?:\r?\n|\r|$)")

_BATCH_ROWS = 1024

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # these hold the original document's markup
# A code for one of these parts two words.
_BREAK_TYPES = ("lb", "pb", "cb", "x-lb", "x-br", "x-tab", "x-break", "x-linebreak")
_BREAK_MARKUP = re.compile(r"</?(\w+:)?(br|tab|p|li)\b|\\(line|par|tab)\b|^(\\[nt]|\s+|&nbsp;)$", re.IGNORECASE)

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_BYTES_PER_CELL = 32  # calamine holds every cell of a sheet's rectangle, filled or not


def open_table(path: Path, config: Reading) -> Table:
    """Reads a file of any kind as a table. `book.xlsx/NAME` is one sheet of a workbook."""
    if path.parent.suffix.lower() in _WORKBOOKS and not path.parent.is_dir():
        return read_workbook(read_file(path.parent), path.name)
    file = read_file(path)
    if file.suffix in _UNREADABLE:
        raise InputError(f"{path}: {file.suffix} files cannot be read; save the pairs as CSV or .xlsx")
    if file.suffix in _WORKBOOKS:
        return read_workbook(file, None)
    if file.suffix in _JSON:
        return read_json(file, config)
    if file.suffix == ".parquet":
        return read_parquet(file)
    if file.suffix == ".tmx":
        return read_tmx(file, (config.source_lang, config.target_lang))
    if file.suffix in xliff.XLIFF_SUFFIXES:
        return read_xliff(file)
    text = decode(file, config.encoding, config.key("encoding"))
    del file  # a large corpus should not be held three times over
    return read_delimited(path, split_lines(path, text), config)


def read_json(file: File, config: Reading) -> Table:
    text = decode(file, config.encoding, config.key("encoding"))
    try:
        records = list(enumerate(_records_in(file, json.loads(text)), start=1))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        # A document that is broken is refused whole. Only a file of one record a line can lose single lines.
        top = [line.strip() for line in text[:_TOP].splitlines() if line.strip()]
        if file.suffix == ".json" and 2 * sum(line[0] + line[-1] in ("{}", "[]") for line in top) <= len(top):
            raise InputError(f"{file.path} is not valid JSON or JSON Lines: {error}") from error
        if not text.lstrip().startswith("["):
            return table_of_records(file.path, _lines(text))
        records = list(_lines(text))
    if any(isinstance(record, list) for _, record in records):  # rows without keys, of which one may be a header
        rows = [
            Row(n, list(map(cell_text, record))) if isinstance(record, list) else Row(n, [], _NO_RECORD)
            for n, record in records
        ]
        return Table(lambda: iter(rows), len(rows))
    return table_of_records(
        file.path, ((n, record if isinstance(record, dict) else _NO_RECORD) for n, record in records)
    )


def _lines(text: str) -> Iterator[tuple[int, Any]]:
    nested = text.lstrip().startswith("[")
    for number, line in enumerate(_LINE.finditer(text), start=1):
        try:
            record = json.loads(line[0])
            yield number, record if isinstance(record, list if nested else dict) else _NO_RECORD
        except (ValueError, RecursionError):
            if line[0].strip():
                yield number, "it is not valid JSON"


def _records_in(file: File, document: Any) -> list[Any]:
    """Returns the records of a JSON document.

    It may be a list of records, alone or under one key; a list or numbered mapping for each column; a mapping from
    each source to its target; or a single record.
    """
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if {"columns", "data"} <= document.keys():  # pandas, with orient="split"
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    if len(tables := [key for key, value in lists.items() if isinstance(value[0], dict | list)]) > 1:
        raise InputError(f"{file.path} holds several lists ({', '.join(tables)}): save each as a file of its own")
    if tables:
        return lists[tables[0]]
    if len(lists) > 1:
        if len(set(map(len, lists.values()))) > 1:
            raise InputError(f"The lists in {file.path} ({', '.join(lists)}) differ in length, so they are not aligned")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if all(isinstance(value, str | None) for value in document.values()) and _are_sentences(list(document)):
        return [list(pair) for pair in document.items()]
    if not all(isinstance(value, dict) for value in document.values()) or "translation" in document:
        return [document]
    if all(key.isdigit() for value in document.values() for key in value):  # pandas, by default
        numbers = dict.fromkeys(key for value in document.values() for key in value)
        return [{name: column.get(number) for name, column in document.items()} for number in numbers]
    return list(document.values())


def _are_sentences(keys: list[str]) -> bool:
    """Whether these keys are sentences. A record has few keys, and two of them say what its sentences are."""
    if len(keys) > 20:
        return True
    return sum(bool(meaning(key)) for key in keys) < 2 and (len(keys) > 2 or any(" " in key for key in keys))


def read_parquet(file: File) -> Table:
    with extra("parquet", f"Reading {file.path}"):
        import pyarrow as arrow
        from pyarrow import parquet

    def without_times(kind: Any) -> Any:
        """Returns a column's type without its times, as Python has no type for nanoseconds."""
        if arrow.types.is_struct(kind):
            return arrow.struct([field.with_type(without_times(field.type)) for field in kind])
        if arrow.types.is_list(kind):
            return arrow.list_(without_times(kind.value_type))
        return arrow.int64() if getattr(kind, "unit", None) == "ns" else kind

    def records() -> Iterator[Any]:
        opened, size = parquet.ParquetFile(io.BytesIO(file.data)), 0
        check_size(file.path, sum(opened.metadata.row_group(n).total_byte_size for n in range(opened.num_row_groups)))
        for batch in opened.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # the size on record counts a repeated sentence once
            check_size(file.path, size)
            schema = arrow.schema([field.with_type(without_times(field.type)) for field in batch.schema])
            yield from batch.cast(schema).to_pylist(maps_as_pydicts="lossy")

    try:
        return table_of_records(file.path, enumerate(records(), start=1))
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {file.path} as Parquet: {one_line(error)}") from error


def read_tmx(file: File, wanted: Iterable[str | None]) -> Table:
    """Reads a translation memory, with a column for each language and its own source language first."""
    units: list[tuple[int, dict[str, str] | str]] = []
    source = ""
    safely = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    parser = etree.iterparse(io.BytesIO(file.data.lstrip()), tag=("{*}header", "{*}tu"), **safely)
    try:
        for _, element in parser:
            source = source or element.get("srclang", "").replace("*all*", "")
            if etree.QName(element).localname == "tu":
                units.append((element.sourceline, _segments(element)))
            element.clear()
    except etree.XMLSyntaxError as error:
        faults = parser.error_log.filter_from_errors()  # the exception may only say that no element was found
        cause = f"line {faults[0].line}: {faults[0].message}" if faults else error.msg
        raise InputError(f"Cannot read {file.path} as TMX: {cause}") from error
    return table_of_units(file.path, units, source, wanted)


def _segments(unit: "etree._Element") -> dict[str, str] | str:
    for code in unit.iter(*_CODES):
        if code.get("type", "").lower() in _BREAK_TYPES or _BREAK_MARKUP.search(code.text or ""):
            code.tail = " " + (code.tail or "")
    etree.strip_elements(unit, *_CODES, with_tail=False)
    if next(unit.iter(etree.Entity), None) is not None:
        return _HAS_ENTITY
    segments: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            tag = standard(variant.get(_LANGUAGE) or variant.get("lang", ""))
            segments.setdefault(tag, "".join(segment.itertext()))
    return segments


def read_xliff(file: File) -> Table:
    """Reads the targets that a person has written or confirmed."""
    try:
        units = [unit for unit in xliff.units(xliff.parse(file.data)) if unit.is_a_persons]
    except InputError as error:
        raise error.within(f"Cannot read {file.path}") from error
    directions = {tuple(code and standard(code) for code in unit.languages) for unit in units}
    if len(directions) > 1:
        raise InputError(f"{file.path} holds several pairs of languages: save each as a file of its own")
    rows = []
    for unit in units:
        has_entity = next(unit.parent.iter(etree.Entity), None) is not None
        texts = [xliff.text_of(side) for side in (unit.source, unit.target)]
        if has_entity or all(map(str.strip, texts)):  # a unit may hold nothing but codes
            rows.append(Row(unit.source.sourceline, texts, _HAS_ENTITY * has_entity))
    return table_of_pairs(rows, *next(iter(directions), (None, None)))


def read_workbook(file: File, sheet_name: str | None) -> Table:
    with extra("workbooks", f"Reading {file.path}"):
        import python_calamine as calamine

    try:
        _check_unpacked_size(file)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.data))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        names = [sheet_name] if sheet_name and sheet_name in book.sheet_names else visible
        sheets = {name: _rows(file, book.get_sheet_by_name(name, load_merged_cells=False)) for name in names}
        filled = {name: rows for name, rows in sheets.items() if rows}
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
        if max(map(len, cells), default=0) > MAX_LINE_CHARACTERS:
            raise too_long(file.path, number)
        if any(map(str.strip, cells)):
            rows.append(Row(number, cells))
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
