"""Which files can be translated, and opening one."""

import codecs
from pathlib import PurePath

import regex

from nmt.documents.hypertext import html_document
from nmt.documents.lines import markdown_document, subtitle_document, text_document
from nmt.documents.markup import Document
from nmt.messages import InputError

SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".docx", ".srt", ".vtt")
MAX_DOCUMENT_BYTES = 100 * 10**6

_DECLARED_ENCODING = regex.compile(rb"""<meta[^>]+charset\s*=\s*["']?([\w-]+)""", regex.I)


def check_document(name: str, size: int) -> None:
    if PurePath(name).suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot translate {name}: save it as one of {', '.join(SUFFIXES)}")
    if size > MAX_DOCUMENT_BYTES:
        raise InputError(f"Cannot translate {name}: it has over {MAX_DOCUMENT_BYTES // 10**6} MB, which is the limit")


def open_document(name: str, data: bytes, encoding: str = "utf-8") -> Document:
    """Text comes out in UTF-8, and a web page in the encoding that it declares."""
    check_document(name, len(data))
    try:
        return _open(PurePath(name).suffix.lower(), data, encoding)
    except InputError as error:
        raise InputError(f"Cannot translate {name}: {error}") from error


def _open(suffix: str, data: bytes, encoding: str) -> Document:
    if suffix == ".docx":
        from nmt.documents.word import word_document  # only now, to keep the start quick

        return word_document(data)
    declared = _declared_encoding(data) if suffix.startswith(".htm") else None
    encoding = declared if declared and encoding == "utf-8" else encoding
    try:
        text = data.decode(encoding)
        if "\0" in text:
            raise UnicodeError
    except (UnicodeError, LookupError) as error:
        raise InputError(f"it is not {encoding} text; save it as UTF-8, or give its encoding (cp1252, say)") from error
    mark, text = codecs.BOM_UTF8 if text.startswith("\ufeff") else b"", text.replace("\ufeff", "")
    if suffix.startswith(".htm"):
        document = html_document(text, declared or "utf-8")
    elif suffix in (".srt", ".vtt"):
        document = subtitle_document(text, suffix == ".vtt")
    else:
        document = text_document(text) if suffix == ".txt" else markdown_document(text)
    return Document(document.paragraphs, lambda translations, language: mark + document.write(translations, language))


def _declared_encoding(page: bytes) -> str | None:
    """As browsers read it."""
    if page.startswith(codecs.BOM_UTF8) or not (found := _DECLARED_ENCODING.search(page[:2048])):
        return None
    try:
        name = codecs.lookup(found[1].decode()).name
    except LookupError:
        return None
    return {"iso8859-1": "cp1252", "ascii": "cp1252", "utf-16": "utf-8"}.get(name, name)
