"""Which files can be translated, and opening one."""

import codecs
from dataclasses import replace
from pathlib import PurePath

from nmt.documents.plain_text import text_document
from nmt.documents.segments import Document
from nmt.documents.subtitles import subtitle_document
from nmt.messages import InputError
from nmt.storage import decoded

SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".docx", ".srt", ".vtt", ".xlf", ".xliff")
MAX_DOCUMENT_BYTES = 100 * 10**6

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def check_document(name: str, size: int) -> None:
    """Refuses a file of another form, or one that is too large."""
    if PurePath(name).suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot translate {name}: save it as one of {', '.join(SUFFIXES)}")
    if size > MAX_DOCUMENT_BYTES:
        raise InputError(f"Cannot translate {name}: it has over {MAX_DOCUMENT_BYTES // 10**6} MB, which is the limit")


def open_document(name: str, data: bytes, encoding: str = "utf-8", language: str | None = None) -> Document:
    """Reads a file that is written in this `language`. Text is always written back in UTF-8."""
    check_document(name, len(data))
    try:
        return _open(PurePath(name).suffix.lower(), data, encoding, language)
    except InputError as error:
        raise error.within(f"Cannot translate {name}") from error


def _open(suffix: str, data: bytes, encoding: str, language: str | None) -> Document:
    # Each parser is imported only when it is needed, to keep the start quick.
    if suffix == ".docx":
        from nmt.documents.word import word_document

        return word_document(data)
    if suffix in (".xlf", ".xliff"):
        from nmt.documents.xliff import xliff_document

        return xliff_document(data)
    if suffix in (".html", ".htm"):
        from nmt.documents.hypertext import html_document, in_utf8

        document = html_document(_text(in_utf8(data) if encoding == "utf-8" else data, encoding), language)
    elif suffix in (".md", ".markdown"):
        from nmt.documents.markdown import markdown_document

        document = markdown_document(_text(data, encoding))
    elif suffix == ".txt":
        document = text_document(_text(data, encoding))
    else:
        document = subtitle_document(_text(data, encoding), is_vtt=suffix == ".vtt")
    mark = codecs.BOM_UTF8 if data.startswith(_BYTE_ORDER_MARKS) else b""
    return replace(document, write=lambda translations, to: mark + document.write(translations, to))


def _text(data: bytes, encoding: str) -> str:
    try:
        text = decoded(data, encoding)
        if "\0" in text:
            raise UnicodeError
    except (UnicodeError, LookupError) as error:
        remedy = "save it as UTF-8, or give its encoding (cp1252, say)"
        raise InputError(f"it is not {encoding} text", remedy=remedy) from error
    return text.replace("\ufeff", "")
