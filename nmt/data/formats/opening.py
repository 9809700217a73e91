"""Choosing a file's reader, by its name."""

from pathlib import Path

from nmt.config.schema import DataConfig
from nmt.data.editions import Edition
from nmt.data.files import decode, read_file, split_lines
from nmt.data.formats.delimited import read_delimited
from nmt.data.formats.json_records import read_json
from nmt.data.formats.parquet import read_parquet
from nmt.data.formats.table import Table
from nmt.data.formats.tmx import read_tmx
from nmt.data.formats.workbook import read_workbook
from nmt.errors import InputError

_WORKBOOKS = (".xlsx", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
STRUCTURED = (*_WORKBOOKS, *_JSON, ".parquet", ".tmx")
_UNREADABLE = (".xls", ".docx", ".pdf", ".7z", ".rar", ".zst")


def open_table(path: Path, config: DataConfig, edition: Edition) -> Table:
    """`book.xlsx/NAME` is one sheet of a workbook."""
    if path.parent.suffix.lower() in _WORKBOOKS and not path.parent.is_dir():
        return read_workbook(read_file(path.parent), path.name)
    file = read_file(path)
    if file.suffix in _UNREADABLE:
        raise InputError(f"{path}: {file.suffix} files cannot be read; save the pairs as CSV or .xlsx")
    if file.suffix in _WORKBOOKS:
        return read_workbook(file, None)
    if file.suffix in _JSON:
        return read_json(file, config.encoding)
    if file.suffix == ".parquet":
        return read_parquet(file)
    if file.suffix == ".tmx":
        return read_tmx(file, (config.source_lang, config.target_lang), edition)
    text = decode(file, config.encoding)
    del file  # a large corpus should not be held three times over
    return read_delimited(path, split_lines(path, text), config)
