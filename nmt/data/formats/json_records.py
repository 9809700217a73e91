"""JSON and JSON Lines, whichever a file's name says."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nmt.data.files import File, decode
from nmt.data.formats.table import Row, Table, cell_text, table_of_records
from nmt.data.headers import meaning
from nmt.errors import InputError

_TOP = 1_000_000  # characters
_NO_RECORD = "it is not a record like the others"
_LINE = re.compile(r"[^\r\n]*(?:\r?\n|\r|$)")


def read_json(file: File, encoding: str) -> Table:
    text = decode(file, encoding)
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
            Row(n, list(map(cell_text, one))) if isinstance(one, list) else Row(n, [], _NO_RECORD) for n, one in records
        ]
        return Table(lambda: iter(rows), len(rows))
    return table_of_records(file.path, ((n, one if isinstance(one, dict) else _NO_RECORD) for n, one in records))


def _lines(text: str) -> Iterator[tuple[int, Any]]:
    nested = text.lstrip().startswith("[")
    for number, found in enumerate(_LINE.finditer(text), start=1):
        try:
            record = json.loads(found[0])
            yield number, record if isinstance(record, list if nested else dict) else _NO_RECORD
        except (ValueError, RecursionError):
            if found[0].strip():
                yield number, "it is not valid JSON"


def _records_in(file: File, document: Any) -> list[Any]:
    """A list of records, alone or under one key; a list or numbered mapping for each column; a mapping from each
    source to its target; or a single record.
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
    """A record has few keys, and two of them say what its sentences are."""
    if len(keys) > 20:
        return True
    return sum(bool(meaning(key)) for key in keys) < 2 and (len(keys) > 2 or any(" " in key for key in keys))
