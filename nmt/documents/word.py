"""Word's .docx: a zip of XML parts. Only the paragraphs that are translated change."""

import io
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import regex
from lxml import etree

from nmt.documents.segments import Document, Segment, plain
from nmt.documents.word_paragraph import NOT_XML, WordParagraph, local_name, set_flag
from nmt.messages import InputError, counted
from nmt.text.languages import writing_direction

MAX_UNPACKED_BYTES = 500 * 10**6
MAX_TEXT_BYTES, MAX_TAGS = 100 * 10**6, 3 * 10**6  # of the parts with text, whose trees must fit in memory

_PARTS_WITH_TEXT = regex.compile(r"word/(document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_STYLES = "word/styles.xml"
_OTHER_TEXT = {"chart": r"word/charts/chart[^/]*\.xml", "diagram": r"word/diagrams/data[^/]*\.xml"}
_CODE_STYLE = regex.compile(
    r"\bcode\b|verbatim|preformatted|source ?(?:code|text)|macro|html ?(?:code|keyboard|sample)", regex.I
)


def word_document(data: bytes) -> Document:
    with _opened(data) as archive:
        names, parts = archive.namelist(), _parsed_parts(archive)
    if not any("document" in name for name in parts):
        raise InputError("it is not a Word file")
    code_styles, left = _code_styles(parts.get(_STYLES)), Counter[str]()
    paragraphs = [
        WordParagraph(element, code_styles, left)
        for name, root in parts.items()
        for element in root.iter(f"{{{etree.QName(root).namespace}}}p")
        if name != _STYLES and next(element.iter("{*}t"), None) is not None
    ]
    pictures = [(x, Segment()) for root in parts.values() for x in root.iter("{*}docPr") if x.get("descr")]
    for picture, description in pictures:
        description.add(picture.get("descr"))
    segments = [paragraph.segment.text for paragraph in paragraphs] + [x.text for _, x in pictures]
    left.update(noun for name in names for noun, pattern in _OTHER_TEXT.items() if regex.fullmatch(pattern, name))

    def write(translations: list[str], language: str | None) -> bytes:
        changed = [plain(new) for old, new in zip(segments, translations, strict=True) if new != old]
        if not changed:
            return data
        is_right_to_left = writing_direction(changed, language) == "rtl"
        for paragraph, old, new in zip(paragraphs, segments, translations, strict=False):
            if new != old:
                paragraph.rewrite(new, is_right_to_left)
        for (picture, description), new in zip(pictures, translations[len(paragraphs) :], strict=True):
            picture.set("descr", NOT_XML.sub("", "".join(part for _, part in description.unpacked(new))))
        was_right_to_left = writing_direction(list(map(plain, segments)), None) == "rtl"
        for root in parts.values():
            _set_language(root, language, is_right_to_left, was_right_to_left)
        return _zipped(data, parts)

    notes = [counted(count, noun) for noun, count in left.items()]
    if any(next(root.iter("{*}ins", "{*}del", "{*}moveFrom"), None) is not None for root in parts.values()):
        notes.append("the text before its tracked changes, which are now accepted")
    return Document(segments, write, notes)


@contextmanager
def _opened(data: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, etree.XMLSyntaxError) as error:
        raise InputError(f"it is damaged, has a password, or is not a Word file ({error})") from error


def _parsed_parts(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Returns the tree of each part that has text, and that of the styles."""
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB, which is the limit")
    members = [x for x in archive.infolist() if _PARTS_WITH_TEXT.fullmatch(x.filename) or x.filename == _STYLES]
    too_much = InputError(
        "its text is past the limit, which is about 3,000 pages", remedy="split it into several files"
    )
    if sum(member.file_size for member in members) > MAX_TEXT_BYTES:
        raise too_much
    contents = {member.filename: archive.read(member) for member in members}
    if sum(xml.count(b"<") for xml in contents.values()) > MAX_TAGS:
        raise too_much
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    return {name: etree.fromstring(xml, parser) for name, xml in contents.items()}


def _code_styles(styles: Any) -> set[str]:
    """Returns the ids of the styles that mark computer code. A file need not define a style that it uses."""
    found = {"SourceCode", "VerbatimChar"}
    for name in [] if styles is None else styles.iterfind("{*}style/{*}name"):
        w = name.tag.removesuffix("name")
        if _CODE_STYLE.search(name.get(f"{w}val", "")):
            found.add(name.getparent().get(f"{w}styleId"))
    return found


def _set_language(root: Any, code: str | None, is_right_to_left: bool, was_right_to_left: bool) -> None:
    """Tells the spelling checker the new language, and turns the tables and sections if its direction is another."""
    w = f"{{{etree.QName(root).namespace}}}"
    if code and local_name(root) == "styles":
        for language in root.iter(f"{w}lang"):
            language.set(f"{w}bidi" if is_right_to_left else f"{w}val", code.replace("_", "-"))
    if was_right_to_left and not is_right_to_left:
        etree.strip_elements(root, f"{w}bidi", f"{w}rtl", f"{w}bidiVisual", with_tail=False)
    elif is_right_to_left and not was_right_to_left:
        for properties in root.iterfind(f".//{w}tbl/{w}tblPr"):
            set_flag(properties, "bidiVisual")


def _zipped(data: bytes, parts: dict[str, Any]) -> bytes:
    """Returns the archive with these parts replaced."""
    contents = io.BytesIO()
    with _opened(data) as old, zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as new:
        for name in dict.fromkeys(old.namelist()):
            if name in parts:
                new.writestr(name, etree.tostring(parts[name], xml_declaration=True, encoding="UTF-8", standalone=True))
            else:
                with old.open(name) as member, new.open(name, "w") as copy:
                    shutil.copyfileobj(member, copy)
    return contents.getvalue()
